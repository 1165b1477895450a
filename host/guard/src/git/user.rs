//! The user's own git configuration.

use std::path::{Path, PathBuf};
use std::{env, fs};

use gix_config::file::{Metadata, includes, init};
use hotcell_git::config::Setting;
use hotcell_git::{allowed, config, layout, paths};
use hotcell_places::Places;
use hotcell_text::escaped_path;

use crate::mount_map::MountMap;

pub const SYSTEM_CONFIG: &str = "/etc/gitconfig";
const LARGEST_EXCLUDES: u64 = 256 << 10;

pub struct UserGit {
    /// What the cell's git takes over.
    pub settings: Vec<Setting>,
    /// The content of the user's excludes file.
    pub excludes: Vec<u8>,
    /// Every file that the host's git may read for any repository.
    pub files: Vec<PathBuf>,
    /// The hooks folders that those name. A relative one starts at each work tree.
    pub hooks: Vec<PathBuf>,
}

impl UserGit {
    pub fn read(places: &Places, mounts: &MountMap, notes: &mut Vec<String>) -> Self {
        let home = &places.home_as_named;
        let variable =
            |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let xdg = variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("git");
        let global = variable("GIT_CONFIG_GLOBAL")
            .map_or_else(|| vec![xdg.join("config"), home.join(".gitconfig")], |file| vec![file]);

        let mut settings = Vec::new();
        for file in &global {
            let Ok(text) = fs::read(file) else { continue };
            match with_includes(text, file, places) {
                Some(more) => settings.extend(more),
                None => notes.push(format!(
                    "{} or a file that it includes is not valid, so the cell's git lacks its settings.",
                    escaped_path(file)
                )),
            }
        }
        let excludes = settings.iter().rfind(|setting| setting.is("core", "excludesfile"));
        let excludes = excludes.map_or(Some(xdg.join("ignore")), |setting| setting.path(home));
        let excludes = excludes.map(|file| paths::expanded(&file, home).unwrap_or(file));
        settings.retain(allowed::from_the_user);

        let reach =
            paths::reach(global.into_iter().chain([SYSTEM_CONFIG.into()]).collect(), home, |_| {
                true
            });
        let excludes = excludes.and_then(|file| read_excludes(&file, mounts)).unwrap_or_default();
        Self { settings, excludes, files: reach.files, hooks: reach.hooks }
    }
}

/// The settings of `text` as they apply in the workspace's repository.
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

/// The cell gets to read it, so work must not have had a say in which file that is.
fn read_excludes(file: &Path, mounts: &MountMap) -> Option<Vec<u8>> {
    let trace = hotcell_fs::trace(file);
    let chosen_by_work = !file.is_absolute() || trace.links.iter().any(|link| mounts.writes(link));
    let is_alias = mounts.writes(&trace.end) && hotcell_fs::stat(&trace.end)?.has_other_names();
    (!chosen_by_work && !is_alias).then(|| hotcell_fs::read(&trace.end, LARGEST_EXCLUDES).ok())?
}
