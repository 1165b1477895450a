//! The settings by which the person's own git works in a repository.

use std::path::{Path, PathBuf};

use gix_config::file::{Metadata, includes, init};
use gix_config::{File, Source};
use hotcell_places::Places;
use hotcell_text::escaped_path;

use super::config::{self, Setting};
use super::user::UserFiles;
use super::{layout, paths};

/// The settings of all files that git reads, in its order, with the includes that apply.
#[derive(Debug, Clone, Default)]
pub struct Effective(pub Vec<Setting>);

impl Effective {
    /// Reads the system's and the user's files, and those of the git `folder` if there is one. An
    /// error names the file that is not valid.
    pub fn read(places: &Places, folder: Option<&Path>) -> Result<Self, String> {
        let mut files = UserFiles::find(places).all();
        files.extend(folder.into_iter().flat_map(|folder| {
            [layout::common_folder(folder).join("config"), folder.join("config.worktree")]
        }));
        Self::of_files(&files, places, folder)
    }

    /// Reads these `files` alone, as they apply in the git `folder`. With a reftable, no `onbranch:`
    /// holds.
    pub fn of_files(
        files: &[PathBuf],
        places: &Places,
        folder: Option<&Path>,
    ) -> Result<Self, String> {
        let (mut texts, mut plain) = (Vec::new(), Vec::new());
        for file in files {
            let end = hotcell_fs::trace(file).end;
            let Ok(text) = hotcell_fs::read(&end, config::LARGEST) else { continue };
            let invalid = || format!("{} is not a valid git configuration", escaped_path(file));
            plain.extend(config::parse(&text).ok_or_else(invalid)?);
            texts.push((file, text));
        }
        if !plain.iter().any(|setting| setting.section.starts_with("include")) {
            return Ok(Self(plain));
        }
        let invalid = || "a file that git's configuration includes is not valid".to_owned();
        let mut whole = File::new(Metadata::from(Source::User));
        for (file, mut text) in texts {
            let origin = Metadata::from(Source::User).at(file);
            let one = File::from_bytes_owned(&mut text, origin, Default::default());
            one.and_then(|one| whole.append(one).map(drop)).map_err(|_| invalid())?;
        }
        let (home, prefix) = (&*places.home_as_named, paths::git_prefix());
        let branch = folder.and_then(current_branch);
        let branch_name = branch.as_deref().and_then(|name| name.try_into().ok());
        let paths = gix_config::path::interpolate::Context {
            git_install_dir: prefix.as_deref(),
            home_dir: Some(home),
            ..Default::default()
        };
        let conditions = includes::conditional::Context { git_dir: folder, branch_name };
        let includes = includes::Options::follow(paths, conditions);
        let includes = includes::Options { err_on_missing_config_path: false, ..includes };
        whole
            .resolve_includes(init::Options { includes, ..Default::default() })
            .map_err(|_| invalid())?;
        let sections = whole.sections().map(|section| config::parse(&section.to_bstring()));
        Ok(Self(sections.collect::<Option<Vec<_>>>().ok_or_else(invalid)?.concat()))
    }

    /// The values of the setting with this dotted name, whose section and key are in lower case.
    pub fn all(&self, name: &str) -> impl Iterator<Item = String> {
        // A subsection that is not UTF-8 would pass for another in the dotted name.
        let is_text =
            |it: &&Setting| it.subsection.as_ref().is_none_or(|it| str::from_utf8(it).is_ok());
        self.0.iter().filter(is_text).filter(move |it| it.name() == name).map(Setting::text)
    }

    /// The value that counts, unless it is empty.
    pub fn get(&self, name: &str) -> Option<String> {
        self.all(name).last().filter(|value| !value.is_empty())
    }
}

/// The full name of the branch that the git `folder` has checked out.
pub fn current_branch(folder: &Path) -> Option<String> {
    let head = hotcell_fs::read(&folder.join("HEAD"), crate::LARGEST_REF).ok()?;
    Some(String::from_utf8(head).ok()?.trim_end().strip_prefix("ref: ")?.to_owned())
}
