//! Adding to a store, beside other processes that do.
//!
//! The lock's file holds a token, which is changed before anything else is. A writer that finds
//! its own token there knows that the store is as it left it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use hotcell_places::make_private_folder;

use super::log::LogEntry;
use super::{
    Checkpoint, Digest, LOCK, LOG, Objects, PACKS, PackWriter, Store, VERSION, create_private,
    names_in, sync,
};

/// Only the lock's holder writes to these, so what a killed writer left does not pile up.
pub(super) const STAGED_PACK: &str = "staged.pack";
pub(super) const STAGED_MANIFEST: &str = "staged.json";

/// Adds packs and checkpoints to a store. It keeps the list of packs from one checkpoint to the
/// next, and opens only those that other writers have added since.
pub struct Writer {
    store: Store,
    objects: Objects,
    last: Option<LogEntry>,
    /// The checkpoint that `last` names, unless it is damaged.
    latest: Option<Checkpoint>,
    token: Option<Vec<u8>>,
    /// Whether the store is known to say that it has the current version.
    is_upgraded: bool,
    unsynced: Vec<PathBuf>,
}

/// Files that a power cut could still take.
pub struct Unsynced(Vec<PathBuf>);

impl Writer {
    /// Returns a writer that knows nothing of the store until its first [`Self::lock`].
    pub fn new(store: Store) -> Self {
        let objects = Objects::none(&store.folder);
        Self::with_objects(store, objects)
    }

    pub(super) fn with_objects(store: Store, objects: Objects) -> Self {
        Self {
            store,
            objects,
            last: None,
            latest: None,
            token: None,
            is_upgraded: false,
            unsynced: Vec::new(),
        }
    }

    /// Returns the store that it writes to.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Returns the store's objects, as of the last time that this writer held the lock.
    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    /// Returns the newest checkpoint as of that time, unless it is damaged.
    pub fn latest(&self) -> Option<&Checkpoint> {
        self.latest.as_ref()
    }

    /// Says whether nobody else has changed the store since this writer held its lock.
    pub fn is_current(&self) -> bool {
        let mut token = [0; 32];
        let read =
            File::open(self.store.folder.join(LOCK)).and_then(|it| it.read_at(&mut token, 0));
        read.is_ok_and(|length| self.token.as_deref() == Some(&token[..length]))
    }

    /// Waits for the lock, which is held until the file is closed, and catches up with others.
    pub fn lock(&mut self) -> Result<File> {
        self.release();
        let folder = self.store.folder.clone();
        if !self.is_current() {
            make_private_folder(&folder)?;
        }
        let lock = self.store.take_lock(LOCK, File::try_lock)?;
        if self.is_current() {
            return Ok(lock);
        }
        self.store.check_version()?;
        // `gc` must work on a full disk, so a failure counts only once something is added.
        self.is_upgraded = self.store.upgrade().is_ok();
        make_private_folder(&folder.join(LOG))?;
        make_private_folder(&folder.join(PACKS))?;
        for name in names_in(&folder)? {
            if [STAGED_PACK, STAGED_MANIFEST].contains(&&*name) || name.starts_with(".tmp") {
                let _ = fs::remove_file(folder.join(name));
            }
        }
        self.catch_up()?;
        self.token = Some(fs::read(folder.join(LOCK))?);
        if self.token.as_ref().is_some_and(|token| token.len() != 16) {
            lock.set_len(0)?;
            self.announce(&lock)?;
        }
        Ok(lock)
    }

    /// Starts a pack. The caller must hold the lock, as all writers stage theirs under one name.
    pub fn pack(&self) -> PackWriter {
        PackWriter::new(self.store.folder.join(STAGED_PACK))
    }

    /// Puts `pack` in the store, and returns its name unless it is empty. With `durable`, the pack
    /// is on disk when this returns.
    pub fn add(&mut self, lock: &File, pack: PackWriter, durable: bool) -> Result<Option<Digest>> {
        if pack.is_empty() {
            return Ok(None);
        }
        self.upgrade()?;
        self.announce(lock)?;
        let folder = self.store.folder.join(PACKS);
        let name = pack.finish(&folder, durable).with_context(|| self.unwritable())?;
        self.objects.learn(name)?;
        if durable {
            sync(&folder)?;
        } else {
            self.unsynced.push(self.objects.path(name));
        }
        Ok(Some(name))
    }

    /// Gives `checkpoint` its number and its parent. All that it names must have been added.
    pub fn publish(&mut self, lock: &File, checkpoint: Checkpoint) -> Result<Checkpoint> {
        let checkpoint = Checkpoint {
            id: self.last.map_or(1, |last| last.id + 1),
            parent: self.last.map(|last| last.digest),
            version: VERSION,
            ..checkpoint
        };
        let json = serde_json::to_vec(&checkpoint)?;
        let logged = LogEntry { id: checkpoint.id, digest: Digest::of(&json) };
        let (staged, path) = (self.store.folder.join(STAGED_MANIFEST), self.store.path_of(&logged));
        self.upgrade()?;
        self.announce(lock)?;
        let written = create_private(&staged).and_then(|mut file| file.write_all(&json));
        let placed = written.and_then(|()| fs::rename(&staged, &path));
        placed.inspect_err(|_| _ = fs::remove_file(&staged)).with_context(|| self.unwritable())?;
        self.unsynced.push(path);
        (self.last, self.latest) = (Some(logged), Some(checkpoint.clone()));
        Ok(checkpoint)
    }

    /// Returns the files that this writer has added since the last call.
    pub fn take_unsynced(&mut self) -> Unsynced {
        let mut paths = std::mem::take(&mut self.unsynced);
        if !paths.is_empty() {
            paths.extend([PACKS, LOG, ""].map(|name| self.store.folder.join(name)));
        }
        Unsynced(paths)
    }

    fn upgrade(&mut self) -> Result<()> {
        if !self.is_upgraded {
            self.store.upgrade()?;
            self.is_upgraded = true;
        }
        Ok(())
    }

    /// Frees the memory that the last checkpoint took for the packs' indexes.
    pub(super) fn release(&mut self) {
        self.objects.release();
    }

    /// Tells other writers that the store is about to change.
    pub(super) fn announce(&mut self, lock: &File) -> Result<()> {
        let mut token = [0; 16];
        getrandom::fill(&mut token)?;
        lock.write_all_at(&token, 0).with_context(|| self.unwritable())?;
        self.token = Some(token.into());
        Ok(())
    }

    pub(super) fn catch_up(&mut self) -> Result<()> {
        self.last = self.store.last_entry()?;
        self.latest = self.last.and_then(|last| self.store.load(&last).ok());
        self.objects.refresh()
    }

    /// Returns the words that an error in writing to the store starts with.
    pub fn unwritable(&self) -> String {
        format!("cannot write to {}", self.store.name())
    }
}

impl Unsynced {
    /// Writes the files to disk. It needs no lock, so any thread may do it.
    pub fn sync(self) -> Result<()> {
        self.0.iter().try_for_each(|path| sync(path))
    }
}
