//! Turns the names that the guard saw change into `files` events.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::event::set_path;

/// How many names wait at once, and how many files one look at them reports.
pub const MOST_FILES: usize = 10_000;
const FILES_AN_EVENT: usize = 200;
/// How many of the names that a run made are remembered.
const MOST_CREATED: usize = 1024;
/// A file's times come from a clock that lags by up to a tick, in milliseconds.
const TICK: u64 = 10;

/// What became of a path in the workspace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    /// It was not there before.
    Made,
    /// It was there before, and was written to.
    Changed,
    /// It arrived by a rename, so it is not known whether it replaced a file.
    Written,
    /// It was there before, and is gone.
    Removed,
}

impl Change {
    /// Returns the word that events and the output have for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Made => "made",
            Self::Changed => "changed",
            Self::Written => "written",
            Self::Removed => "removed",
        }
    }
}

/// The paths that work has changed since the writer last looked at them.
#[derive(Default)]
pub struct ChangedPaths {
    /// Each with what its first event says.
    names: BTreeMap<PathBuf, Change>,
    /// Changes were missed, so the whole workspace needs a look.
    missed: bool,
    /// Whether a folder of this name counts as one entry.
    is_bulk: Option<fn(&OsStr) -> bool>,
}

impl ChangedPaths {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && !self.missed
    }

    pub fn add(
        &mut self,
        names: impl Iterator<Item = (PathBuf, Change)>,
        missed: bool,
        is_bulk: fn(&OsStr) -> bool,
    ) {
        self.missed |= missed;
        self.is_bulk = Some(is_bulk);
        for (path, change) in names {
            if self.names.len() == MOST_FILES {
                self.missed = true;
                break;
            }
            self.names.entry(path).or_insert(change);
        }
    }

    /// The fields of the events. `since` is a time before all of these changes.
    /// `created` has the names that the run made, and that were folders or were gone at a look.
    pub fn into_events(
        self,
        workspace: &Path,
        since: u64,
        created: &mut HashSet<PathBuf>,
    ) -> Vec<Value> {
        let is_bulk = self.is_bulk.unwrap_or(|_| false);
        let is_fresh = |about: &Metadata| {
            about.ctime() * 1000 + about.ctime_nsec() / 1_000_000
                >= since.saturating_sub(TICK) as i64
        };
        let mut found = BTreeMap::new();
        // Their first files came before they had a watch.
        let mut folders = Vec::new();
        if created.len() > MOST_CREATED {
            created.clear();
        }
        for (path, mut change) in self.names {
            let about = metadata_without_symlinks(&workspace.join(&path));
            if change == Change::Made && !about.as_ref().is_ok_and(|about| !about.is_dir()) {
                created.insert(path.clone());
            } else if about.is_ok() && path.ancestors().any(|above| created.contains(above)) {
                change = Change::Made;
            }
            match about {
                Ok(about) if about.is_dir() && !path.file_name().is_some_and(is_bulk) => {
                    let inherited = if change == Change::Made { change } else { Change::Written };
                    folders.push((path, inherited, false));
                }
                // It may have been opened for writing, and no more.
                Ok(about) if change == Change::Changed && !is_fresh(&about) => {}
                Ok(about) => drop(found.insert(path, (change, Some(about)))),
                Err(_) => drop(found.insert(path, (change, None))),
            }
        }
        folders.extend(self.missed.then(|| (PathBuf::new(), Change::Written, true)));
        folders.reverse();
        let mut partial = self.missed;
        while let Some((folder, change, only_fresh)) = folders.pop() {
            let Ok(handle) = handle(&workspace.join(&folder)) else { continue };
            let entries = fs::read_dir(hotcell_fs::handle_path(&handle) + "/.");
            for entry in entries.into_iter().flatten().flatten() {
                let (name, Ok(about)) = (entry.file_name(), entry.metadata()) else { continue };
                if found.len() >= MOST_FILES {
                    (partial, folders) = (true, Vec::new());
                    break;
                } else if name == ".git" {
                    continue;
                } else if about.is_dir() && !is_bulk(&name) {
                    folders.push((folder.join(name), change, only_fresh));
                } else if !only_fresh || is_fresh(&about) {
                    found.entry(folder.join(name)).or_insert((change, Some(about)));
                }
            }
        }
        let files: Vec<_> = found
            .into_iter()
            .filter_map(|(path, (change, about))| entry(&path, change, about, created))
            .collect();
        let mut events: Vec<_> =
            files.chunks(FILES_AN_EVENT).map(|files| json!({"files": files})).collect();
        events.extend(partial.then(|| json!({"files": [], "partial": true})));
        events
    }
}

/// Examines `path` without following a symlink on the way to it, since work may have put one in a
/// folder's place.
pub fn metadata_without_symlinks(path: &Path) -> io::Result<Metadata> {
    handle(path)?.metadata()
}

fn handle(path: &Path) -> io::Result<File> {
    hotcell_fs::open(path, OFlags::PATH).map(File::from)
}

fn entry(
    path: &Path,
    change: Change,
    about: Option<Metadata>,
    created: &HashSet<PathBuf>,
) -> Option<Value> {
    let mut entry = match about {
        Some(about) if about.is_dir() => json!({"change": change, "folder": true}),
        Some(about) => json!({"change": change, "size": about.len()}),
        // It came and went.
        None if change != Change::Changed => return None,
        None if path.ancestors().any(|above| created.contains(above)) => {
            json!({"change": Change::Removed, "fleeting": true})
        }
        None => json!({"change": Change::Removed}),
    };
    set_path(&mut entry, "path", path);
    Some(entry)
}
