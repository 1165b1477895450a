//! Answers the questions that checkpoints ask of the guard.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hotcell_fs::Stat;
use hotcell_places::Places;

use super::Guard;
use super::git::UserGit;

impl Guard {
    /// The private files of the workspace that the guard has judged, by their paths from its top. A
    /// file whose bytes the cell knows comes with its state at that time.
    pub fn judged(&self) -> BTreeMap<PathBuf, Option<Stat>> {
        let (masks, mounts) = (&self.enforcers.masks, &self.state.search.mounts);
        let hidden = masks.hidden().keys();
        let hidden = hidden.map(|path| (path, None));
        let all = masks.readable().iter().map(|(path, stat)| (path, Some(*stat))).chain(hidden);
        all.filter_map(|(path, stat)| Some((mounts.relative(path)?.to_owned(), stat))).collect()
    }

    /// The content of the user's global excludes file for git, read anew.
    pub fn user_excludes(&self, places: &Places) -> Vec<u8> {
        UserGit::read(places, &self.state.search.mounts, &mut Vec::new()).excludes
    }

    /// Whether the search leaves out `folder`, as it does those of dependencies and builds.
    pub fn skips(&self, folder: &Path) -> bool {
        self.state.search.is_skipped(folder)
    }
}
