//! Tells the person's untracked protected files from those that git or a cell put there.
//!
//! Git has no copy of such a file, so work may neither replace nor remove it, and the cell's git
//! passes over it.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::git::Repositories;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tracking {
    Unknown,
    Untracked,
    /// It stays so when work takes it out of the index.
    Tracked,
}

#[derive(Default)]
pub struct Untracked {
    files: BTreeMap<PathBuf, Tracking>,
    is_due: bool,
    /// Whether [`Self::all`] may have changed since this was last cleared.
    pub changed: bool,
}

impl Untracked {
    /// A protected file or symlink is at `path`.
    pub fn found(&mut self, path: &Path) {
        if !self.files.contains_key(path) {
            self.files.insert(path.to_owned(), Tracking::Unknown);
            self.is_due = true;
        }
    }

    /// What is at `path` is there at a cell's request.
    pub fn landed(&mut self, path: &Path) {
        let before = self.files.insert(path.to_owned(), Tracking::Tracked);
        self.changed |= before == Some(Tracking::Untracked);
    }

    pub fn forget(&mut self, path: &Path) {
        self.changed |= !hotcell_fs::remove_beneath(&mut self.files, path).is_empty();
    }

    pub fn index_changed(&mut self) {
        self.is_due = true;
    }

    /// Every protected file that is known within `folder`.
    pub fn files_beneath<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        hotcell_fs::beneath(&self.files, folder)
    }

    pub fn is_tracked(&self, path: &Path) -> bool {
        self.files.get(path) == Some(&Tracking::Tracked)
    }

    pub fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().filter(|(_, it)| **it == Tracking::Untracked).map(|(path, _)| path)
    }

    /// Asks each index once about the files that it was not known to track.
    pub fn review(&mut self, repositories: &mut Repositories) {
        if !std::mem::take(&mut self.is_due) {
            return;
        }
        let mut by_top = BTreeMap::<PathBuf, HashSet<Vec<u8>>>::new();
        for (path, tracking) in self.files.iter_mut().filter(|(_, it)| **it != Tracking::Tracked) {
            let top = repositories.tops_around(path).next();
            let Some(top) = top.filter(|_| !repositories.is_within_one(path)) else { continue };
            self.changed |= std::mem::replace(tracking, Tracking::Untracked) == Tracking::Unknown;
            let relative = path.strip_prefix(top).unwrap_or(path).as_os_str().as_bytes();
            by_top.entry(top.to_owned()).or_default().insert(relative.to_vec());
        }
        for (top, paths) in by_top {
            for relative in repositories.tracked_among(&top, &paths) {
                self.landed(&top.join(std::ffi::OsStr::from_bytes(&relative)));
            }
        }
    }
}
