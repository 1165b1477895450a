//! Answers the questions that checkpoints ask of the guard.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_fs::Stat;
use hotcell_git::History;
use hotcell_git::layout::Tops;
use hotcell_places::Places;

use super::git::UserGit;
use super::pass::Pass;
use super::protected::Reason;
use super::rulings::{Class, Classifier, Judge, history_logs};
use super::version::Version;
use super::{Activity, Changes, Guard};

/// Who has an undo write a version, and where that comes from.
#[derive(Clone, Copy)]
pub struct Restorer {
    /// Whether a person asked for the undo.
    pub is_person: bool,
    /// Whether the host obeyed the path when it had that version, so that it was judged then.
    pub was_obeyed: bool,
}

/// An undo has made the git `folder` anew. The commits that were a cell's in the old one stay so.
pub fn inherit_history(places: &Places, folder: &Path) -> std::io::Result<()> {
    History::inherit(&history_logs(places), folder)
}

impl Guard {
    /// The private files of the workspace that the guard has judged, by their paths from its top. A
    /// file whose bytes the cell knows comes with its state at that time.
    pub fn judged(&self) -> BTreeMap<PathBuf, Option<Stat>> {
        let (masks, mounts) = (&self.enforcers.masks, &self.state.search.mounts);
        let hidden = masks.hidden().keys();
        let hidden = hidden.map(|path| (path, None));
        let all = masks.readable().iter().map(|(path, stat)| (path, Some(*stat))).chain(hidden);
        let tops = Tops { workspace: mounts.workspace.clone(), outer: mounts.outer_git.clone() };
        all.filter_map(|(path, stat)| Some((tops.name_of(path)?, stat))).collect()
    }

    /// The content of the user's global excludes file for git, read anew.
    pub fn user_excludes(&self, places: &Places) -> Vec<u8> {
        UserGit::excludes(places, &self.state.search.mounts).unwrap_or_default()
    }

    /// Whether only a rule protects the regular file at `path`, and work could give it this version
    /// or remove it with nobody asked.
    pub fn may_restore_file(&mut self, path: &Path, wanted: Option<&Version>) -> bool {
        let pass = &mut Pass::for_question(&mut self.state);
        Judge { enforcers: &mut self.enforcers, ledger: &mut self.ledger, pass }
            .may_restore(path, wanted)
    }

    /// Whether the host would obey a file at `path`, or with `is_symlink` a symlink.
    pub fn would_obey(&self, path: &Path, is_symlink: bool) -> bool {
        let classifier = Classifier { enforcers: &self.enforcers, search: &self.state.search };
        !matches!(classifier.of(path, is_symlink), Class::Free | Class::Private)
    }

    /// Whether an undo may give `path` this version now, or remove it. If so, it must.
    pub fn admit_restore(
        &mut self,
        path: &Path,
        wanted: Option<&Version>,
        by: Restorer,
    ) -> Result<(bool, Changes)> {
        self.refresh_and(Activity::Working, |judge| {
            judge.admit_restore(path, wanted, by).unwrap_or(false)
        })
    }

    /// Whether work could make a folder at `path`.
    pub fn admit_folder(&mut self, path: &Path) -> Result<(bool, Changes)> {
        self.refresh_and(Activity::Working, |judge| judge.make_folder(path).is_ok())
    }

    /// Whether work could make this rename, with no file judged anew.
    pub fn admit_rename(&mut self, from: &Path, to: &Path) -> Result<(bool, Changes)> {
        self.refresh_and(Activity::Working, |judge| judge.moves_freely(from, to).unwrap_or(false))
    }

    /// The folder that the cell's gates write their notes in, if it has any.
    pub fn draft_folder(&self) -> Option<PathBuf> {
        self.state.drafts.folder.as_ref().map(|it| it.path().to_owned())
    }

    /// Whether only a rule protects the folder at `path`. Work may make and remove an empty one.
    pub fn may_restore_folder(&self, path: &Path) -> bool {
        let search = &self.state.search;
        let holding = self.enforcers.protected.holding(path, true, search);
        search.mounts.writes(path) && matches!(holding, Some((_, Reason::Rule(_))))
    }

    /// An agent's undo has written the file at `path`. If that is protected, it is no untracked one
    /// of the person's.
    pub fn note_restored(&mut self, path: &Path) {
        let classifier = Classifier { enforcers: &self.enforcers, search: &self.state.search };
        if matches!(classifier.of(path, false), Class::Protected(_)) {
            self.enforcers.protected.untracked.landed(path);
        }
    }

    /// Whether the search leaves out `folder`, as it does those of dependencies and builds.
    pub fn skips(&self, folder: &Path) -> bool {
        self.state.search.is_skipped(folder)
    }
}
