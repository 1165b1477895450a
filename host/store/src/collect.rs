//! Removes what a collection does not keep, and says when one is due.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hotcell_places::write_private_file;

use super::needed::Needed;
use super::repack::is_small;
use super::retention::{Retention, written_ms};
use super::{
    Collected, Digest, ForRoom, LOG, Objects, PACKS, READERS, Store, Writer, dropped, each_name,
    index, names_in, pack, sync,
};

/// How long `gc` keeps a checkpoint, unless it is told otherwise.
pub const KEPT_AGE: Duration = Duration::from_secs(30 * 86_400);
/// How many bytes `gc` lets a store have beyond its largest checkpoint, unless it is told
/// otherwise.
pub const KEPT_SIZE: u64 = 2 << 30;

/// A store that has grown by this much does not wait for the next `gc`.
const GROWTH: u64 = 512 << 20;
/// With more small packs than this, they are joined. Each command reads the trailer of every pack.
const MOST_SMALL_PACKS: usize = 128;
/// Holds the packs' size after the last collection.
const COLLECTED: &str = "collected";

impl Store {
    /// Removes the checkpoints that are over `age`. If the others take more than `size`, it drops
    /// the intermediate versions of what churns, and then removes the oldest checkpoints.
    pub fn gc(&self, age: Duration, size: u64) -> Result<Collected> {
        if !self.folder.exists() {
            return Ok(Collected::default());
        }
        let _readers = self.take_lock(READERS, File::try_lock)?;
        let (mut writer, retention) = self.prepare(age, size)?;
        let lock = writer.lock()?;
        writer.collect(&lock, retention)
    }

    /// Decides what to keep. That reads the whole history, so it holds only the readers' lock, and
    /// no call waits for it.
    pub(super) fn prepare(&self, age: Duration, size: u64) -> Result<(Writer, Retention)> {
        let log = self.log()?;
        let objects = Objects::load(&self.folder)?;
        let mut retention = self.choose(log, &objects, age, size);
        retention.needed.doubt = retention.needed.doubt.or(self.check_indexes(&objects).err());
        Ok((Writer::with_objects(self.clone(), objects), retention))
    }

    /// A damaged index may hide a list, whose chunks lie in other packs and seem to be garbage. A
    /// pack that a power cut left empty hides nothing.
    fn check_indexes(&self, objects: &Objects) -> Result<()> {
        for name in names_in(&self.folder.join(PACKS))?.iter().filter_map(|it| pack::name_of(it)) {
            let file = File::open(objects.path(name))?;
            let is_sound = file.metadata()?.len() == 0 || index::read_index(&file, name)?.is_some();
            ensure!(is_sound, "the index of pack {name:.12} is damaged");
        }
        Ok(())
    }

    pub(super) fn packs_size(&self) -> Result<u64> {
        let (folder, mut size) = (self.folder.join(PACKS), 0);
        each_name(&folder, |name| {
            size += fs::metadata(folder.join(name)).map_or(0, |it| it.len())
        })?;
        Ok(size)
    }
}

impl Writer {
    /// Calls `start_gc` if that is due, or joins small packs if they are many and nobody is reading.
    pub fn tidy(&mut self, start_gc: fn()) -> Result<()> {
        self.release();
        let store = self.store().clone();
        let (marker, size) = (store.folder.join(COLLECTED), store.packs_size()?);
        let size_then = fs::read_to_string(&marker).ok().and_then(|it| it.parse().ok());
        let is_due = size_then.is_some_and(|then| size.saturating_sub(then) > GROWTH);
        if is_due || size_then.is_none() {
            write_private_file(&marker, size.to_string().as_bytes())?;
            is_due.then(start_gc);
            return Ok(());
        }
        if self.objects().packs().iter().filter(|pack| is_small(pack)).count() <= MOST_SMALL_PACKS {
            return Ok(());
        }
        let readers = store.open_lock(READERS)?;
        if readers.try_lock().is_err() {
            return Ok(());
        }
        let lock = self.lock()?;
        self.join_small(&lock)
    }

    pub(super) fn collect(&mut self, lock: &File, retention: Retention) -> Result<Collected> {
        let Retention { log, kept, removed_for_room, mut needed, mut dropping, oldest } = retention;
        let store = self.store().clone();
        let (size_before, mut later) = (store.packs_size()?, Needed::default());
        later.add_journal(self.objects(), &store);
        // A listing without the lock can have a checkpoint and lack the one before it.
        let newcomers = store.log_where(|logged| log.binary_search(logged).is_err())?;
        for logged in &newcomers {
            match store.load(logged) {
                Ok(checkpoint) => _ = later.add(self.objects(), &checkpoint),
                Err(error) => later.doubt = Some(error),
            }
        }
        let is_in_doubt = needed.doubt.is_some() || later.doubt.is_some();
        needed.objects.extend(later.objects);
        dropping.retain(|content, _| !is_in_doubt && !needed.objects.contains(content));
        self.announce(lock)?;
        let removed = &log[..log.len() - kept];
        for logged in removed {
            fs::remove_file(store.path_of(logged)).with_context(|| self.unwritable())?;
        }
        // No checkpoint may outlast its objects.
        sync(&store.folder.join(LOG))?;
        if is_in_doubt {
            self.join_small(lock)?;
        } else {
            self.sweep(lock, needed, dropping.keys().copied().collect())?;
        }
        self.drop_set_aside(oldest)?;
        let kept_bytes = store.packs_size()?;
        write_private_file(&store.folder.join(COLLECTED), kept_bytes.to_string().as_bytes())?;
        let paths = dropping.into_values().collect();
        Ok(Collected {
            removed: removed.len() as u64,
            kept: (kept + newcomers.len()) as u64,
            freed_bytes: size_before.saturating_sub(kept_bytes),
            kept_bytes,
            for_room: Vec::from_iter(ForRoom::of(&store.folder, removed_for_room as u64, paths)),
        })
    }

    /// Removes every object that is not `needed`, once those that it is `dropping` are listed.
    fn sweep(
        &mut self,
        lock: &File,
        mut needed: Needed,
        mut dropping: BTreeSet<Digest>,
    ) -> Result<()> {
        let folder = self.store().folder.clone();
        let listed = dropped::read(&folder).unwrap_or_default();
        let passed_over: HashSet<_> = needed.passed_over.iter().copied().collect();
        dropping.extend(listed.iter().filter(|it| match needed.objects.contains(it) {
            true => !self.objects().has(it),
            false => passed_over.contains(it),
        }));
        let write = || if dropping == listed { Ok(()) } else { dropped::write(&folder, &dropping) };
        // On a full disk the list gets the block of the marker, which is written anew afterwards.
        let written = write().or_else(|_| {
            let _ = fs::remove_file(folder.join(COLLECTED));
            write()
        });
        if written.is_err() {
            // What goes now may make room for the list next time.
            dropping.difference(&listed).for_each(|it| needed.add_object(self.objects(), *it));
        }
        self.repack(lock, &needed.objects).and(written)
    }

    fn drop_set_aside(&self, oldest: u64) -> Result<()> {
        let folder = self.store().folder.join(PACKS);
        for name in names_in(&folder)?.iter().filter(|name| name.ends_with(super::repair::ASIDE)) {
            if written_ms(&folder.join(name)) < oldest {
                fs::remove_file(folder.join(name))?;
            }
        }
        Ok(())
    }
}
