//! Keeps one workspace's checkpoints on disk. It knows nothing of the workspace itself, or of when
//! a checkpoint is due. docs/record.md gives the formats.
//!
//! A [`Store`] has a log of [`Checkpoint`]s. Each names a [`Change`], or a tree of folder manifests
//! with an [`Entry`] for each name, or both. These and the contents of files are [`Objects`], found
//! by their [`Digest`] in pack files that never change. Objects are compressed, and a large one is a
//! list of chunks. A [`Writer`] puts a pack in place before the checkpoint that needs it, each by a
//! rename. A [`Reader`] reads objects, [`Trees`] finds each [`Difference`] between two checkpoints,
//! and a [`Patch`] shows one.
//!
//! Whoever changes the store holds its lock. Whoever reads objects without that lock holds a share
//! of the readers' lock, which a collection or a repair takes first, and whole, to remove a pack.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod change;
mod churn;
mod collect;
mod collected;
mod compare;
mod digest;
mod dropped;
mod entry;
mod export;
mod finding;
mod format;
mod index;
mod intake;
mod log;
mod lookup;
mod needed;
mod objects;
mod pack;
mod pages;
pub mod parsers;
mod patch;
mod record;
mod repack;
mod repair;
mod retention;
#[cfg(test)]
mod tests;
mod transfer;
mod tree;
mod verify;
mod writer;

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hotcell_places::Places;
use hotcell_text::escaped_path;

pub use self::change::{Change, Edit, Move, Step, is_plain_path, is_top, stored_path};
pub use self::collect::{KEPT_AGE, KEPT_SIZE};
pub use self::collected::{Collected, DroppedVersions, ForRoom};
pub use self::compare::{Difference, Trees};
pub use self::digest::Digest;
pub use self::entry::{Entry, Sealed, Totals, Why};
pub use self::finding::{Finding, Severity};
pub use self::log::{Cause, Checkpoint, Id, Work};
pub use self::objects::Objects;
pub use self::pack::PackWriter;
pub use self::patch::{LineCounts, LineKind, Patch};
pub use self::tree::{LONGEST_PATH, MOST_DEPTH, PARTS, UNSPLIT, part_of, seal_entries, seal_parts};
pub use self::writer::{Unsynced, Writer};

const VERSION: u32 = 2;
const FOLDER: &str = "checkpoints";
/// The name of the file that has the changes which are in no checkpoint yet. The holder of the
/// store's lock appends to it. Each line is a JSON object, whose `objects` lists digests that must
/// stay in the store. A last line that was cut short counts for nothing.
pub const JOURNAL: &str = "journal-v2";
/// Names the pack that small ones were last joined into, and then those.
const JOINED: &str = "joined";
const LOG: &str = "log";
const PACKS: &str = "packs";
const LOCK: &str = "lock";
const READERS: &str = "readers";

/// How long another process may keep the store before we give up.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// The folder of one workspace's checkpoints. This holds no lock and no open file.
#[derive(Clone)]
pub struct Store {
    folder: PathBuf,
    /// A bundle's store holds only some of a workspace's checkpoints, and nobody writes to it.
    bundled: bool,
}

/// A share of the readers' lock, which keeps every pack in place for as long as this lives.
pub struct Reader {
    /// The objects that the store had when the reader was made.
    pub objects: Objects,
    _share: Option<File>,
}

impl Store {
    /// Opens the store of the workspace in `places`. It creates nothing, and refuses a store that a
    /// newer hotcell wrote.
    pub fn open(places: &Places) -> Result<Self> {
        Self::at(places.workspace_state().join(FOLDER))
    }

    /// As [`Self::open`], for the store in `folder`.
    pub fn at(folder: PathBuf) -> Result<Self> {
        let store = Self { folder, bundled: false };
        store.check_version()?;
        Ok(store)
    }

    /// Opens a store that [`Self::export`] wrote.
    pub fn bundled(folder: &Path) -> Result<Self> {
        Ok(Self { bundled: true, ..Self::at(folder.to_owned())? })
    }

    /// Lists the folder of every workspace's store, for [`Self::at`].
    pub fn folders(places: &Places) -> Vec<PathBuf> {
        stores_beside(&places.workspace_state().join(FOLDER))
    }

    /// Returns the store's folder, which may not exist yet.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Opens the objects, at a cost that follows what is then asked of them. Read the checkpoints
    /// first: one that is published afterwards may need a later pack.
    pub fn read(&self) -> Result<Reader> {
        let shared = !self.bundled && self.folder.exists();
        let share = shared.then(|| self.take_lock(READERS, File::try_lock_shared)).transpose()?;
        Ok(Reader { objects: Objects::load(&self.folder)?, _share: share })
    }

    /// Lists every path that differs between two checkpoints, a folder before what is in it.
    pub fn changed(&self, from: Id, to: Id) -> Result<Vec<Difference>> {
        let (from, to) = (self.checkpoint(from)?, self.checkpoint(to)?);
        self.read()?.changed(&from, &to)
    }

    fn name(&self) -> String {
        escaped_path(&self.folder)
    }

    fn open_lock(&self, name: &str) -> Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        let opened = options.open(self.folder.join(name));
        opened.with_context(|| format!("cannot lock the checkpoints in {}", self.name()))
    }

    fn take_lock(&self, name: &str, take: fn(&File) -> Result<(), TryLockError>) -> Result<File> {
        let file = self.open_lock(name)?;
        let (begun, mut pause) = (Instant::now(), Duration::from_micros(200));
        loop {
            match take(&file) {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) if begun.elapsed() < LONGEST_WAIT => {
                    std::thread::sleep(pause);
                    pause = (pause * 2).min(Duration::from_millis(20));
                }
                Err(TryLockError::WouldBlock) => bail!(
                    "another hotcell has kept the checkpoints in {} for over {} s",
                    self.name(),
                    LONGEST_WAIT.as_secs()
                ),
                Err(TryLockError::Error(error)) => {
                    bail!("cannot lock the checkpoints in {}: {error}", self.name())
                }
            }
        }
    }
}

impl Reader {
    /// As [`Store::changed`], for a caller that goes on to read the objects.
    pub fn changed(&self, from: &Checkpoint, to: &Checkpoint) -> Result<Vec<Difference>> {
        let mut differences = Trees::of(&self.objects).differences(from.whole()?, to.whole()?)?;
        differences.retain(Difference::is_kept);
        Ok(differences)
    }
}

fn refuse_newer(version: u64) -> Result<()> {
    ensure!(
        version <= u64::from(VERSION),
        "a newer hotcell wrote them (version {version}), so they are left untouched"
    );
    Ok(())
}

fn stores_beside(store: &Path) -> Vec<PathBuf> {
    let workspaces = store.ancestors().nth(2).and_then(|all| fs::read_dir(all).ok());
    let stores = workspaces.into_iter().flatten().flatten().map(|it| it.path().join(FOLDER));
    let mut stores: Vec<_> = stores.filter(|folder| folder.is_dir()).collect();
    stores.sort();
    stores
}

/// The names in a folder, which has none if it does not exist.
fn names_in(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    each_name(folder, |name| names.push(name.to_owned()))?;
    Ok(names)
}

fn each_name(folder: &Path, mut each: impl FnMut(&str)) -> Result<()> {
    let listed = fs::read_dir(folder).and_then(|mut entries| {
        entries.try_for_each(|entry| entry.map(|it| each(&it.file_name().to_string_lossy())))
    });
    match listed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot list {}", escaped_path(folder))),
    }
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

fn sync(path: &Path) -> Result<()> {
    match File::open(path).and_then(|file| file.sync_all()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot write {} to disk", escaped_path(path))),
    }
}
