//! Finds the versions that work wrote while the host did not obey their paths, so that nobody
//! judged them. A whole checkpoint holds those beside the person's own, and cannot tell them apart.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_store::{Digest, Entry, Objects, Store};

#[derive(Default)]
pub struct Planted {
    /// Where each file's content or symlink's text was written.
    paths: HashMap<Digest, HashSet<PathBuf>>,
    /// Where work has renamed folders to.
    arrivals: HashSet<PathBuf>,
}

impl Planted {
    /// Reads every change of work in the log.
    pub fn in_log(store: &Store, objects: &Objects) -> Result<Self> {
        let mut planted = Self::default();
        let by_work = store.newest_first()?.flatten().filter(|it| !it.work.is_empty());
        // An undo writes only what some other change has had.
        let by_work = by_work.filter(|it| it.target.is_none());
        for change in by_work.flat_map(|it| store.steps_of(objects, &it)) {
            planted.arrivals.extend(change.moves().map(|it| it.to.clone()));
            for edit in change.edits().filter(|it| !it.obeyed) {
                if let Some(version) = edit.after.as_ref().and_then(version_of) {
                    planted.paths.entry(version).or_default().insert(edit.path.clone());
                }
            }
        }
        Ok(planted)
    }

    /// Whether work may have put `entry` at `path`.
    pub fn has(&self, path: &Path, entry: &Entry) -> bool {
        let paths = version_of(entry).and_then(|it| self.paths.get(&it));
        paths.is_some_and(|paths| {
            paths.contains(path) || path.ancestors().any(|it| self.arrivals.contains(it))
        })
    }
}

fn version_of(entry: &Entry) -> Option<Digest> {
    match entry {
        Entry::Symlink { target } => Some(Digest::of(target.as_encoded_bytes())),
        other => other.content(),
    }
}
