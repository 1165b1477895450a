//! One workspace's checkpoints. docs/record.md gives the formats.
//!
//! A checkpoint in the `log` names a `tree` of folder manifests, which name the files' contents.
//! Manifests and contents are `objects`, found by their SHA-256 in `pack` files that never change.
//! The `writer` puts a pack in place before the checkpoint that needs it, each by a rename.
//!
//! Whoever changes the store holds its lock. Whoever reads objects without that holds a share of
//! the readers' lock, which `collect` and `verify` need whole, and take first, to remove a pack.
#![forbid(unsafe_code)]

mod catalogue;
mod collect;
mod compare;
mod digest;
mod finding;
mod log;
mod objects;
mod pack;
mod patch;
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

pub use self::collect::{Collected, KEPT_AGE, KEPT_SIZE};
pub use self::compare::{Difference, Trees};
pub use self::digest::Digest;
pub use self::finding::{Finding, Severity};
pub use self::log::{Cause, Checkpoint, Id, Work};
pub use self::objects::Objects;
pub use self::pack::PackWriter;
pub use self::patch::{Line, Lines, Patch};
pub use self::tree::{
    Entry, LONGEST_PATH, MOST_DEPTH, PARTS, Sealed, Totals, UNSPLIT, Why, part_of, seal_entries,
    seal_parts,
};
pub use self::writer::Writer;

const VERSION: u32 = 1;
const FOLDER: &str = "checkpoints";
const FORMAT: &str = "format.json";
const FORMAT_TEXT: &[u8] = br#"{"version":1}"#;
const LOG: &str = "log";
const PACKS: &str = "packs";
const LOCK: &str = "lock";
const READERS: &str = "readers";

/// How long another process may keep the store before we give up.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Store {
    folder: PathBuf,
    /// It holds only some of a workspace's checkpoints, and nobody writes to it.
    bundled: bool,
}

/// Objects that stay in place for as long as this lives.
pub struct Reader {
    pub objects: Objects,
    _share: Option<File>,
}

impl Store {
    /// It makes nothing, and refuses what a newer hotcell wrote.
    pub fn open(places: &Places) -> Result<Self> {
        Self::at(places.workspace_state().join(FOLDER))
    }

    pub fn at(folder: PathBuf) -> Result<Self> {
        let store = Self { folder, bundled: false };
        store.check_version()?;
        Ok(store)
    }

    /// What [`Self::export`] wrote.
    pub fn bundled(folder: &Path) -> Result<Self> {
        Ok(Self { bundled: true, ..Self::at(folder.to_owned())? })
    }

    /// The folder of every workspace's store, for [`Self::at`].
    pub fn folders(places: &Places) -> Vec<PathBuf> {
        stores_beside(&places.workspace_state().join(FOLDER))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Read the checkpoints first: one that is published afterwards may need a later pack.
    pub fn read(&self) -> Result<Reader> {
        let shared = !self.bundled && self.folder.exists();
        let share = shared.then(|| self.take_lock(READERS, File::try_lock_shared)).transpose()?;
        Ok(Reader { objects: Objects::load(&self.folder.join(PACKS))?, _share: share })
    }

    /// Every path that differs between two checkpoints, a folder before what is in it.
    pub fn changed(&self, from: Id, to: Id) -> Result<Vec<Difference>> {
        let (from, to) = (self.checkpoint(from)?, self.checkpoint(to)?);
        let mut differences = Trees::of(&self.read()?.objects).differences(from.tree, to.tree)?;
        differences.retain(Difference::is_kept);
        Ok(differences)
    }

    fn check_version(&self) -> Result<()> {
        let json = fs::read(self.folder.join(FORMAT)).unwrap_or_default();
        let format: serde_json::Value = serde_json::from_slice(&json).unwrap_or_default();
        refuse_newer(format["version"].as_u64().unwrap_or(0))
            .with_context(|| format!("cannot use the checkpoints in {}", self.name()))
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
