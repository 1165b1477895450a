//! Keeps records on disk. Each kind has a folder, and each record a JSON file with a `version`.
//!
//! Writers of all cells take turns by one lock, and replace a file by rename
//! once its bytes are on the disk. So readers need no lock.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub const VERSION: u32 = 1;

/// More than any record that is within its limits.
const LARGEST_FILE: u64 = 8 << 20;
const MOST_NOTES: usize = 8;

const WRITE_LOCK: &str = "writing";
/// Only the writer whose turn it is uses this name, so killed writers leave one file at most.
const STAGED: &str = "staged";
const ASIDE: &str = "corrupt";

pub trait Record: Serialize + DeserializeOwned {
    const FOLDER: &str;
}

/// The state folder, for the length of one call.
pub struct Store<'a> {
    folder: &'a Path,
    notes: RefCell<Vec<String>>,
}

/// Where one record is or would be.
pub struct Slot<'a, T> {
    store: &'a Store<'a>,
    /// From the state folder.
    file: PathBuf,
    kind: PhantomData<T>,
}

pub enum Found<T> {
    Absent,
    Sound(T),
    /// With the reason.
    Corrupt(String),
}

/// The right to write, until it is dropped or its process dies.
pub struct WriteLock {
    _lock: File,
}

impl<'a> Store<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self { folder, notes: RefCell::default() }
    }

    pub fn note(&self, sentence: String) {
        let mut notes = self.notes.borrow_mut();
        if notes.len() < MOST_NOTES {
            notes.push(sentence);
        }
    }

    pub fn into_notes(self) -> Vec<String> {
        self.notes.into_inner()
    }

    pub fn lock_for_writing(&self) -> Result<WriteLock> {
        let lock =
            create(&self.folder.join(WRITE_LOCK)).and_then(|file| file.lock().map(|()| file));
        Ok(WriteLock { _lock: lock.context("cannot lock the state folder")? })
    }

    /// The file's name is a hint of `key` for people, and its hash. No other byte of it gets there.
    pub fn slot<T: Record>(&self, key: &str) -> Slot<'_, T> {
        let plain = key.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
        let hint = plain.take(40).collect::<String>().to_ascii_lowercase();
        self.slot_at(format!("{hint}-{}.json", digest(key.as_bytes(), 16)).as_ref())
    }

    fn slot_at<T: Record>(&self, name: &Path) -> Slot<'_, T> {
        Slot { store: self, file: Path::new(T::FOLDER).join(name), kind: PhantomData }
    }

    pub fn slots<T: Record>(&self) -> Result<Vec<Slot<'_, T>>> {
        let names = match fs::read_dir(self.folder.join(T::FOLDER)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries.and_then(|entries| {
                entries.map(|entry| Ok(PathBuf::from(entry?.file_name()))).collect()
            }),
        };
        let mut names = names.with_context(|| format!("cannot list the {}", T::FOLDER))?;
        names.retain(|name| name.extension().is_some_and(|extension| extension == "json"));
        names.sort();
        Ok(names.iter().map(|name| self.slot_at(name)).collect())
    }

    /// Every record that can be read, one at a time. The others get a note.
    pub fn all<T: Record>(&self) -> Result<impl Iterator<Item = (Slot<'_, T>, T)>> {
        Ok(self.slots()?.into_iter().filter_map(|slot| {
            match slot.load() {
                Ok(Found::Sound(record)) => return Some((slot, record)),
                Ok(Found::Absent) => {}
                Ok(Found::Corrupt(why)) => self.note(format!("A corrupt file is left out: {why}.")),
                Err(error) => {
                    let error = format!("{error:#}");
                    let cause = error.lines().next().unwrap_or_default();
                    self.note(format!("A file is left out: {cause}."));
                }
            }
            None
        }))
    }

    /// Moves `from` to `to`, and returns when that would outlast a power cut.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let to = self.folder.join(to);
        let parent = to.parent().unwrap_or(self.folder);
        match fs::DirBuilder::new().mode(0o700).create(parent) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
            made => made.and_then(|()| sync(self.folder))?,
        }
        fs::rename(self.folder.join(from), &to)?;
        sync(parent)
    }
}

impl<T: Record> Slot<'_, T> {
    /// A record of a newer version is an error, so nothing goes on to replace it.
    pub fn load(&self) -> Result<Found<T>> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }
        let file = self.file.display();
        let bytes = match self.bytes() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Found::Absent),
            bytes => bytes.with_context(|| format!("cannot read {file}"))?,
        };
        let record = match serde_json::from_slice(&bytes) {
            Ok(Header { version }) if version > VERSION.into() => bail!(
                "{file} has format version {version}, from a newer hotcell\n\
                 It is left as it is. Upgrade hotcell to use it."
            ),
            header => header.and_then(|_| serde_json::from_slice(&bytes)),
        };
        Ok(record.map_or_else(|cause| Found::Corrupt(format!("{file}: {cause}")), Found::Sound))
    }

    fn bytes(&self) -> io::Result<Vec<u8>> {
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let mut bytes = Vec::new();
        options.open(self.path())?.take(LARGEST_FILE).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn path(&self) -> PathBuf {
        self.store.folder.join(&self.file)
    }

    pub fn save(&self, record: &T, _: &WriteLock) -> Result<()> {
        let write = || {
            let mut bytes = serde_json::to_vec(record)?;
            bytes.push(b'\n');
            let mut staged = create(&self.store.folder.join(STAGED))?;
            staged.write_all(&bytes)?;
            staged.sync_all()?;
            self.store.rename(STAGED.as_ref(), &self.file)
        };
        write().with_context(|| format!("cannot write {}", self.file.display()))
    }

    pub fn remove(&self, _: &WriteLock) -> Result<()> {
        let removed = fs::remove_file(self.path());
        let synced = removed.and_then(|()| sync(&self.store.folder.join(T::FOLDER)));
        synced.with_context(|| format!("cannot remove {}", self.file.display()))
    }

    /// Keeps a corrupt file where no write reaches it, and says so.
    pub fn set_aside(&self, _: &WriteLock) -> Result<()> {
        let name = self.file.file_name().unwrap_or_default().display();
        let aside = Path::new(ASIDE).join(format!("{name}.{}", now()));
        let moved = self.store.rename(&self.file, &aside);
        moved.with_context(|| format!("cannot move {} aside", self.file.display()))?;
        self.store.note(format!(
            "The earlier content was corrupt, and is kept aside as {} in the state folder.",
            aside.display()
        ));
        Ok(())
    }
}

fn create(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create(true).truncate(true).mode(0o600);
    options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Microseconds since 1970.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |age| age.as_micros() as u64)
}

/// The first `length` bytes of a SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8], length: usize) -> String {
    Sha256::digest(bytes).iter().take(length).map(|byte| format!("{byte:02x}")).collect()
}

/// Refuses a text that is blank or has over `most` bytes.
pub fn check_length(what: &str, text: &str, most: usize) -> Result<()> {
    ensure!(!text.trim().is_empty(), "{what} is empty");
    ensure!(text.len() <= most, "{what} has {} bytes, and the limit is {most}", text.len());
    Ok(())
}

/// For the name of a document or of a lock.
pub fn check_name(name: &str) -> Result<()> {
    check_length("the name", name, 200)?;
    ensure!(!name.contains(char::is_control), "the name has a control character");
    Ok(())
}
