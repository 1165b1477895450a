//! The user's own git configuration: where it is, and what it says of the workspace.

use std::path::{Path, PathBuf};
use std::{env, fs};

use gix_config::file::{Metadata, includes, init};
use hotcell_places::Places;

use super::config::{self, Setting};
use super::{layout, paths};

/// The machine's configuration, unless `GIT_CONFIG_SYSTEM` names another.
pub const SYSTEM_CONFIG: &str = "/etc/gitconfig";

/// The files that the host's git reads for every repository. None of them need exist.
pub struct UserFiles {
    /// The machine's file.
    pub system: PathBuf,
    /// The user's files, in the order in which git reads them.
    pub global: Vec<PathBuf>,
    /// The folder with the default `ignore` and `attributes`.
    pub xdg: PathBuf,
}

impl UserFiles {
    /// Reads the environment as git does.
    pub fn find(places: &Places) -> Self {
        let home = &places.home_as_named;
        let variable =
            |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let xdg = variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("git");
        let global = variable("GIT_CONFIG_GLOBAL")
            .map_or_else(|| vec![xdg.join("config"), home.join(".gitconfig")], |file| vec![file]);
        Self { system: variable("GIT_CONFIG_SYSTEM").unwrap_or(SYSTEM_CONFIG.into()), global, xdg }
    }

    /// All the files, in the order in which git reads them.
    pub fn all(&self) -> Vec<PathBuf> {
        [&self.system].into_iter().chain(&self.global).cloned().collect()
    }
}

/// The user's global settings in the workspace's repository, credentials included. No setting of
/// the repository is among them. Of the conditions of includes, this knows `gitdir:`, and
/// `onbranch:` without a reftable. [`crate::outline::lines`] gives the settings under any condition.
pub fn global_settings(places: &Places) -> Vec<Setting> {
    let read = |file: &PathBuf| with_includes(fs::read(file).ok()?, file, places);
    UserFiles::find(places).global.iter().filter_map(read).flatten().collect()
}

fn with_includes(mut text: Vec<u8>, file: &Path, places: &Places) -> Option<Vec<Setting>> {
    let own = config::parse(&text)?;
    if !own.iter().any(|setting| setting.section.starts_with("include")) {
        return Some(own);
    }
    let folder = layout::folder_of(&places.workspace).unwrap_or(places.workspace.join(".git"));
    let head = hotcell_fs::read(&folder.join("HEAD"), 4096).unwrap_or_default();
    let head = String::from_utf8_lossy(&head);
    let branch_name = head.trim_end().strip_prefix("ref: ").and_then(|name| name.try_into().ok());
    let prefix = paths::git_prefix();
    let paths = gix_config::path::interpolate::Context {
        git_install_dir: prefix.as_deref(),
        home_dir: Some(&places.home_as_named),
        ..Default::default()
    };
    let conditions = includes::conditional::Context { git_dir: Some(&folder), branch_name };
    let includes = includes::Options::follow(paths, conditions);
    let options = init::Options { includes, ..Default::default() };
    let origin = Metadata::from(gix_config::Source::User).at(file);
    let whole = gix_config::File::from_bytes_owned(&mut text, origin, options).ok()?;
    let sections = whole.sections().map(|section| config::parse(&section.to_bstring()));
    Some(sections.collect::<Option<Vec<_>>>()?.concat())
}
