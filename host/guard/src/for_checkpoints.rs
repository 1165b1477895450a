//! Answers the questions that checkpoints ask of the guard.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hotcell_fs::Stat;
use hotcell_places::Places;

use super::Guard;
use super::git::UserGit;
use super::pass::Pass;
use super::protected::Reason;
use super::rulings::Judge;
use super::version::Version;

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

    /// Whether only a rule protects the regular file at `path`, and work could give it this version
    /// or remove it with nobody asked.
    pub fn may_restore_file(&mut self, path: &Path, wanted: Option<&Version>) -> bool {
        let pass = &mut Pass::for_question(&mut self.state);
        Judge { enforcers: &mut self.enforcers, ledger: &mut self.ledger, pass }
            .may_restore(path, wanted)
    }

    /// Whether only a rule protects the folder at `path`. Work may make and remove an empty one.
    pub fn may_restore_folder(&self, path: &Path) -> bool {
        let search = &self.state.search;
        let holding = self.enforcers.protected.holding(path, true, search);
        search.mounts.writes(path) && matches!(holding, Some((_, Reason::Rule(_))))
    }

    /// An agent's undo has written the protected file at `path`, so it is no untracked one of the
    /// person's.
    pub fn note_restored(&mut self, path: &Path) {
        self.enforcers.protected.untracked.landed(path);
    }

    /// Whether the search leaves out `folder`, as it does those of dependencies and builds.
    pub fn skips(&self, folder: &Path) -> bool {
        self.state.search.is_skipped(folder)
    }
}
