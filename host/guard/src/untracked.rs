//! Tells the person's untracked protected files from those that git or a cell put there.
//!
//! Git has no copy of such a file, so work may neither replace nor remove it, and the cell's git
//! passes over it.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::git::Repositories;
use crate::version::Version;

/// Of a file that is added to an index, no more than this is kept in mind.
const LARGEST_ADDED: usize = 256 << 10;

/// A file that an index has named stays tracked when work takes it out.
#[derive(PartialEq, Eq)]
pub enum Tracking {
    Unknown,
    Untracked,
    /// An index named it when it was first seen.
    Tracked,
    /// It was untracked, and held this when an index came to name it.
    Added(Option<Version>),
    /// It is there at a cell's request.
    Landed,
}

impl Tracking {
    fn is_tracked(&self) -> bool {
        !matches!(self, Self::Unknown | Self::Untracked)
    }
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
        let before = self.files.insert(path.to_owned(), Tracking::Landed);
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
        self.files.get(path).is_some_and(Tracking::is_tracked)
    }

    pub fn tracking(&self, path: &Path) -> Option<&Tracking> {
        self.files.get(path)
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
        for (path, _) in self.files.iter().filter(|(_, it)| !it.is_tracked()) {
            let top = repositories.tops_around(path).next();
            let Some(top) = top.filter(|_| !repositories.is_within_one(path)) else { continue };
            let relative = path.strip_prefix(top).unwrap_or(path).as_os_str().as_bytes();
            by_top.entry(top.to_owned()).or_default().insert(relative.to_vec());
        }
        for (top, paths) in by_top {
            let tracked = repositories.tracked_among(&top, &paths);
            for relative in paths {
                let path = top.join(std::ffi::OsStr::from_bytes(&relative));
                let was_untracked = self.files[&path] == Tracking::Untracked;
                let present = || Version::at(&path).ok().flatten();
                let now = match (tracked.contains(&relative), was_untracked) {
                    (false, _) => Tracking::Untracked,
                    (true, false) => Tracking::Tracked,
                    (true, true) => {
                        Tracking::Added(present().filter(|it| it.bytes.len() <= LARGEST_ADDED))
                    }
                };
                self.changed |= was_untracked != (now == Tracking::Untracked);
                self.files.insert(path, now);
            }
        }
    }
}
