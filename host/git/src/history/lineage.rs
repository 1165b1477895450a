//! Which logs have been at a path, and what they hand on to a git folder that an undo makes there.
//!
//! Each path has a file in `paths-v1`, named by the SHA-256 of the path. It lists the names of the
//! logs, oldest first. Each stands between two line ends, so that a torn name spoils no other.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use gix_hash::ObjectId;
use hotcell_text::escaped_path;

use super::log::{self, Entry, Locked, Log, Side};

/// About 2,000 logs. A list that has reached this size takes no more, and so may lack some.
const FULL: u64 = 64 << 10;
/// No log could hold more.
const MOST_ENTRIES: usize = 1 << 20;

/// The list of the logs at the path of one git folder.
pub struct Lineage {
    logs: PathBuf,
    common: PathBuf,
    /// The name of the log of the folder that is at the path now.
    name: String,
    has_joined: bool,
}

/// What the earlier logs knew.
#[derive(Default)]
pub struct Legacy {
    /// The ids in the order in which they were first seen.
    order: Vec<ObjectId>,
    /// Those that any of the logs has as a cell's.
    cells: HashSet<ObjectId>,
    doubted: BTreeSet<String>,
}

impl Lineage {
    pub fn new(logs: &Path, common: &Path, name: String) -> Self {
        Self { logs: logs.to_owned(), common: common.to_owned(), name, has_joined: false }
    }

    /// Puts the present log on the list. Only the first call does any work.
    pub fn join(&mut self) -> io::Result<()> {
        if !self.has_joined {
            let (mut file, list) = self.read().map_err(|error| self.explain(&error))?;
            if list.is_some_and(|list| !list.lines().any(|name| name == self.name)) {
                let line = format!("\n{}\n", self.name);
                file.write_all(line.as_bytes()).map_err(|error| self.explain(&error))?;
            }
            self.has_joined = true;
        }
        Ok(())
    }

    /// None if some cell's tip may be in none of the logs. `with_own` says whether the present log
    /// may also have been that of an earlier folder.
    pub fn legacy(&self, with_own: bool) -> io::Result<Option<Legacy>> {
        let list = self.read().map_err(|error| self.explain(&error))?.1.unwrap_or_default();
        let is_earlier = |name: &&str| !name.is_empty() && (with_own || *name != self.name);
        let (mut legacy, mut seen) = (None::<Legacy>, HashSet::new());
        for name in list.lines().filter(is_earlier) {
            let path = self.logs.join(name);
            if name.contains('/') || !path.is_file() {
                return Ok(None);
            }
            let mut log = Log::new(path);
            let log = log.lock()?;
            if log.is_distrusted() || seen.len() > MOST_ENTRIES {
                return Ok(None);
            }
            let legacy = legacy.get_or_insert_default();
            legacy.order.extend(log.entries().iter().map(|it| it.0).filter(|id| seen.insert(*id)));
            legacy.cells.extend(cells_among(log.entries()));
            legacy.doubted.extend(log.doubted().0.iter().cloned());
        }
        Ok(legacy)
    }

    /// The list's file, and its text unless it is full.
    fn read(&self) -> io::Result<(std::fs::File, Option<String>)> {
        let mut hasher = gix_hash::hasher(gix_hash::Kind::Sha256);
        hasher.update(self.common.as_os_str().as_encoded_bytes());
        let digest = hasher.try_finalize().map_err(|error| io::Error::other(error.to_string()))?;
        let file = log::open(&self.logs.join("paths-v1").join(digest.to_string()))?;
        let mut text = Vec::new();
        let is_full = (&file).take(FULL).read_to_end(&mut text)? as u64 == FULL;
        Ok((file, (!is_full).then(|| String::from_utf8_lossy(&text).into_owned())))
    }

    fn explain(&self, error: &io::Error) -> io::Error {
        let (common, logs) = (escaped_path(&self.common), escaped_path(&self.logs));
        let text =
            format!("cannot keep the list of the git folders at {common} in {logs}: {error}");
        io::Error::new(error.kind(), text)
    }
}

impl Legacy {
    pub fn hand_to(&self, log: &mut Locked<'_>) -> io::Result<()> {
        // A tip that the log already has as the host's would claim the cell's commits beneath it.
        let has_hosts = log.entries().iter().any(|(_, side)| *side == Side::Host);
        if has_hosts && !self.cells.is_subset(&cells_among(log.entries()).collect()) {
            return log.distrust();
        }
        self.doubted.iter().try_for_each(|start| log.doubt(start))?;
        let side = |id| if self.cells.contains(id) { Side::Cell } else { Side::Host };
        log.append(self.order.iter().map(|id| (*id, side(id))))
    }
}

fn cells_among(entries: &[Entry]) -> impl Iterator<Item = ObjectId> {
    entries.iter().filter(|(_, side)| *side == Side::Cell).map(|(id, _)| *id)
}
