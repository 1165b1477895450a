//! What the guard protects of the user's own git configuration, and what checkpoints ask of it.

use std::path::PathBuf;

use hotcell_git::paths;
use hotcell_git::user::{SYSTEM_CONFIG, UserFiles};
use hotcell_places::Places;

use super::named_files::{LARGEST_NAMED, is_steered};
use crate::mount_map::MountMap;

pub struct UserGit {
    /// Every file that the host's git may read for any repository.
    pub files: Vec<PathBuf>,
    /// The hooks folders that those name. A relative one starts at each work tree.
    pub hooks: Vec<PathBuf>,
}

impl UserGit {
    pub fn read(places: &Places) -> Self {
        let mut files = UserFiles::find(places).all();
        if files[0].as_os_str() != SYSTEM_CONFIG {
            files.push(SYSTEM_CONFIG.into());
        }
        let reach = paths::reach(files, &places.home_as_named, |_| true);
        Self { files: reach.files, hooks: reach.hooks }
    }

    /// The content of the user's excludes file, unless work has had a say in which file that is.
    pub fn excludes(places: &Places, mounts: &MountMap) -> Option<Vec<u8>> {
        let folder = hotcell_git::layout::folder_of(&places.workspace);
        let folder = folder.unwrap_or_else(|| places.workspace.join(".git"));
        let global = UserFiles::find(places).global;
        let settings = hotcell_git::Effective::of_files(&global, places, Some(&folder));
        let (home, settings) = (&places.home_as_named, settings.unwrap_or_default().0);
        let file = match settings.iter().rfind(|setting| setting.is("core", "excludesfile")) {
            Some(setting) => setting.path(home)?,
            None => UserFiles::find(places).xdg.join("ignore"),
        };
        let file = paths::expanded(&file, home).unwrap_or(file);
        let trace = file.is_absolute().then(|| hotcell_fs::trace(&file))?;
        let is_chosen_by_work = is_steered(&trace, |path| mounts.writes(path));
        (!is_chosen_by_work).then(|| hotcell_fs::read(&trace.end, LARGEST_NAMED).ok())?
    }
}
