//! Watches single paths that matter but lie where no scan goes. They are few, so all of them are
//! examined whenever one may have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use hotcell_fs::Stat;
use rustix::fs::CWD;

use super::watch::Watch;

/// Those paths, each with its last known state, and the folders that are watched for their sake.
#[derive(Default)]
pub struct ExtraWatches {
    paths: BTreeMap<PathBuf, Option<Stat>>,
    parents: BTreeSet<PathBuf>,
}

impl ExtraWatches {
    pub fn add(&mut self, path: &Path, watch: &Watch) {
        if self.paths.contains_key(path) {
            return;
        }
        path.parent().into_iter().for_each(|parent| self.listen_to(parent, watch));
        self.paths.insert(path.to_owned(), glance(path).ok().flatten());
    }

    /// Whether `path` is one of the watched paths, or lies beneath one.
    pub fn holds(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.paths.contains_key(above))
    }

    /// Makes a change in `folder` stir the watch.
    pub fn listen_to(&mut self, folder: &Path, watch: &Watch) {
        if self.parents.insert(folder.to_owned()) {
            watch.wake_for([folder]);
        }
    }

    /// The paths that appeared, vanished or changed since the last call.
    pub fn changed(&mut self, watch: &Watch) -> Vec<PathBuf> {
        // One of these folders may have come or gone.
        watch.wake_for(self.parents.iter().map(PathBuf::as_path));
        let mut changed = Vec::new();
        for (path, before) in &mut self.paths {
            let now = glance(path).unwrap_or_else(|_| hotcell_fs::stat(path));
            let same = match (&*before, &now) {
                // A folder's own watch reports on its content.
                (Some(before), Some(now)) if now.kind.is_dir() => before.identity == now.identity,
                (before, now) => before == now,
            };
            if !same {
                *before = now;
                changed.push(path.clone());
            }
        }
        changed
    }
}

/// One system call. It may follow a symlink above `path`, which the visit then does not.
fn glance(path: &Path) -> std::io::Result<Option<Stat>> {
    match Stat::at(CWD, path.as_os_str()) {
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => Err(error),
        other => Ok(other.ok()),
    }
}
