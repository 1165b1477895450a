//! Removes old checkpoints and the objects that only they need, and joins small packs.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use hotcell_places::write_private_file;
use jiff::Timestamp;
use serde::Serialize;

use super::log::LogEntry;
use super::needed::Needed;
use super::pack::{self, SpanReader};
use super::{Digest, LOG, Objects, PACKS, READERS, Store, Writer, each_name, names_in, sync};

/// How long `gc` keeps a checkpoint, unless it is told otherwise.
pub const KEPT_AGE: Duration = Duration::from_secs(30 * 86_400);
/// How many bytes `gc` lets a store have beyond its largest checkpoint, unless it is told
/// otherwise.
pub const KEPT_SIZE: u64 = 2 << 30;
/// The newest checkpoint and the one before it stay, whatever their age and size.
const ALWAYS_KEPT: usize = 2;

/// A store that has grown by this much does not wait for the next `gc`.
const GROWTH: u64 = 512 << 20;
/// With more packs than this, the small ones are joined.
const MOST_PACKS: usize = 1024;
const SMALL_PACK: u64 = 4 << 20;
/// Holds the packs' size after the last collection.
const COLLECTED: &str = "collected";

/// What `gc` reports of the checkpoints, or of the runs.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Collected {
    /// How many were removed.
    pub removed: u64,
    /// How many remain.
    pub kept: u64,
    /// How many bytes the removal freed.
    pub freed_bytes: u64,
    /// How many bytes the remaining ones take.
    pub kept_bytes: u64,
}

/// What a collection keeps of the checkpoints that there were when it began.
struct Retention {
    log: Vec<LogEntry>,
    /// How many of the newest checkpoints stay.
    kept: usize,
    /// None if a manifest is damaged: what that names is not known, and a repair may need it.
    needed: Option<HashSet<Digest>>,
    /// What is older than this has expired. It is in milliseconds since 1970.
    oldest: u64,
}

impl Store {
    /// Removes the oldest checkpoints, as far as they are over `age` or take more than `size`.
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
    fn prepare(&self, age: Duration, size: u64) -> Result<(Writer, Retention)> {
        let log = self.log()?;
        let objects = Objects::load(&self.folder.join(PACKS), usize::MAX)?;
        let retention = self.choose(log, &objects, age, size);
        Ok((Writer::with_objects(self.clone(), objects), retention))
    }

    /// `objects` were listed after `log`.
    fn choose(&self, log: Vec<LogEntry>, objects: &Objects, age: Duration, size: u64) -> Retention {
        let now = Timestamp::now().as_millisecond().unsigned_abs();
        let oldest = now.saturating_sub(age.as_millis().try_into().unwrap_or(u64::MAX));
        let (mut needed, mut total, mut largest, mut kept) = (Needed::default(), 0, 0, 0);
        let (mut in_doubt, mut ends_change) = (false, false);
        for logged in log.iter().rev() {
            let checkpoint = self.load(logged);
            let time = checkpoint
                .as_ref()
                .map_or_else(|_| written_ms(&self.path_of(logged)), |it| it.time_ms);
            let (known, must_stay) = (needed.order.len(), kept < ALWAYS_KEPT);
            // A change that is young enough needs the checkpoint before it, however old that is.
            if !must_stay && time < oldest && !ends_change {
                break;
            }
            let added = checkpoint.as_ref().map_or(0, |it| needed.add(objects, it.tree));
            total += added;
            // Not only the newest: after `rm -rf`, that is empty, and the workspace is an older one.
            let own = if kept == 0 { added } else { checkpoint.as_ref().map_or(0, |it| it.size) };
            largest = own.max(largest);
            if !must_stay && total.saturating_sub(largest) > size {
                needed.order.drain(known..).for_each(|(it, _)| _ = needed.objects.remove(&it));
                break;
            }
            in_doubt |= checkpoint.is_err() || needed.doubt.is_some();
            ends_change = time >= oldest && checkpoint.is_ok_and(|it| it.changed > 0);
            kept += 1;
        }
        Retention { log, kept, needed: (!in_doubt).then_some(needed.objects), oldest }
    }

    fn packs_size(&self) -> Result<u64> {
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
        let store = self.store().clone();
        let (marker, size) = (store.folder.join(COLLECTED), store.packs_size()?);
        let size_then = fs::read_to_string(&marker).ok().and_then(|it| it.parse().ok());
        let is_due = size_then.is_some_and(|then| size.saturating_sub(then) > GROWTH);
        if is_due || size_then.is_none() {
            write_private_file(&marker, size.to_string().as_bytes())?;
            is_due.then(start_gc);
            return Ok(());
        }
        if self.objects().packs().len() <= MOST_PACKS {
            return Ok(());
        }
        let readers = store.open_lock(READERS)?;
        if readers.try_lock().is_err() {
            return Ok(());
        }
        let lock = self.lock()?;
        self.repack(&lock, None)
    }

    fn collect(&mut self, lock: &File, retention: Retention) -> Result<Collected> {
        let Retention { log, kept, mut needed, oldest } = retention;
        let store = self.store().clone();
        let (size_before, mut later) = (store.packs_size()?, Needed::default());
        // A listing without the lock can have a checkpoint and lack the one before it.
        let newcomers = store.log_where(|logged| log.binary_search(logged).is_err())?;
        for logged in &newcomers {
            match store.load(logged) {
                Ok(checkpoint) => _ = later.add(self.objects(), checkpoint.tree),
                Err(error) => later.doubt = Some(error),
            }
        }
        needed = needed.filter(|_| later.doubt.is_none());
        if let Some(needed) = &mut needed {
            needed.extend(later.objects);
        }
        self.announce(lock)?;
        let removed = &log[..log.len() - kept];
        for logged in removed {
            fs::remove_file(store.path_of(logged)).with_context(|| self.unwritable())?;
        }
        // No checkpoint may outlast its objects.
        sync(&store.folder.join(LOG))?;
        self.repack(lock, needed.as_ref())?;
        self.drop_set_aside(oldest)?;
        let kept_bytes = store.packs_size()?;
        write_private_file(&store.folder.join(COLLECTED), kept_bytes.to_string().as_bytes())?;
        let freed_bytes = size_before.saturating_sub(kept_bytes);
        let kept = (kept + newcomers.len()) as u64;
        Ok(Collected { removed: removed.len() as u64, kept, freed_bytes, kept_bytes })
    }

    /// Joins small packs, and those with objects that are not `needed`, if that is known.
    fn repack(&mut self, lock: &File, needed: Option<&HashSet<Digest>>) -> Result<()> {
        self.announce(lock)?;
        let mut chosen = Vec::new();
        for &name in self.objects().packs() {
            let path = self.objects().path(name);
            let file = File::open(&path)?;
            if needed.is_none() && file.metadata()?.len() >= SMALL_PACK {
                continue;
            }
            let Some(mut index) = pack::read_index(&file, name)? else { continue };
            let size = |index: &pack::Index| index.iter().map(|(_, span)| span.size).sum::<u64>();
            let all = size(&index);
            index.retain(|(digest, _)| needed.is_none_or(|needed| needed.contains(digest)));
            let waste = all - size(&index);
            if index.is_empty() {
                // At once, which makes room on a full disk.
                fs::remove_file(&path)?;
            } else if all < SMALL_PACK || waste > 0 {
                chosen.push((name, path, index));
            }
        }
        let joined = self.join(lock, chosen);
        self.catch_up()?;
        joined
    }

    fn join(&mut self, lock: &File, chosen: Vec<(Digest, PathBuf, pack::Index)>) -> Result<()> {
        let (mut pack, mut copied) = (self.pack(), Vec::new());
        for (name, path, index) in chosen {
            let (file, mut is_sound) = (File::open(&path)?, true);
            for (digest, span) in index {
                let added = pack.add_stream(SpanReader(&file, span), span.size, |it| *it == digest);
                is_sound &= added.with_context(|| self.unwritable())?.0 == digest;
            }
            // A damaged pack stays for `verify` to find.
            copied.extend(is_sound.then_some((name, path)));
        }
        let new = self.add(lock, pack, true)?;
        for (_, path) in copied.iter().filter(|(name, _)| Some(*name) != new) {
            fs::remove_file(path)?;
        }
        Ok(())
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

/// When the file was written, in milliseconds since 1970.
fn written_ms(path: &Path) -> u64 {
    let written = fs::metadata(path).and_then(|about| about.modified()).ok();
    let written = written.and_then(|time| Timestamp::try_from(time).ok());
    written.map_or(0, |time| time.as_millisecond().try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cause, Checkpoint, Entry, seal_entries};

    /// Publishes a workspace of one file.
    fn publish(writer: &mut Writer, content: &[u8]) {
        let (lock, mut pack, digest) = (writer.lock().unwrap(), writer.pack(), Digest::of(content));
        if !writer.objects().has(&digest) {
            pack.add(digest, content).unwrap();
        }
        let file = Entry::File { mode: 0o644, size: content.len() as u64, content: digest };
        let tree =
            seal_entries(vec![("file".as_ref(), file)], writer.objects(), &mut pack).unwrap();
        writer.add(&lock, pack, false).unwrap();
        let checkpoint = Checkpoint {
            cause: Cause::Auto,
            changed: 1,
            files: 1,
            git: None,
            id: 0,
            label: None,
            left_out: 0,
            parent: None,
            partial: false,
            run: None,
            size: tree.totals.size,
            target: None,
            time_ms: 0,
            tree: tree.manifest,
            version: 0,
            work: Vec::new(),
        };
        writer.publish(&lock, checkpoint).unwrap();
    }

    #[test]
    fn a_checkpoint_that_is_taken_during_a_collection_keeps_its_old_objects() {
        let scratch = tempfile::tempdir().unwrap();
        let store = Store::at(scratch.path().join("checkpoints")).unwrap();
        let mut brain = Writer::new(store.clone());
        for content in ["back", "gone", "third", "fourth"] {
            publish(&mut brain, content.as_bytes());
        }
        let (mut collector, retention) = store.prepare(Duration::ZERO, 0).unwrap();
        publish(&mut brain, b"back");
        publish(&mut brain, b"new");
        let lock = collector.lock().unwrap();
        let Collected { removed, kept, .. } = collector.collect(&lock, retention).unwrap();

        assert_eq!((removed, kept), (2, 4));
        let objects = store.read().unwrap().objects;
        let has = |content: &str| objects.has(&Digest::of(content.as_bytes()));
        assert_eq!(["back", "new", "gone"].map(has), [true, true, false]);
        assert!(store.verify(None).unwrap().is_empty());
    }

    #[test]
    fn a_checkpoint_that_the_listing_missed_keeps_its_objects() {
        let scratch = tempfile::tempdir().unwrap();
        let store = Store::at(scratch.path().join("checkpoints")).unwrap();
        let mut brain = Writer::new(store.clone());
        for content in ["gone", "second", "missed", "fourth"] {
            publish(&mut brain, content.as_bytes());
        }
        let objects = Objects::load(&store.folder.join(PACKS), usize::MAX).unwrap();
        let mut log = store.log().unwrap();
        log.remove(2);
        let retention = store.choose(log, &objects, Duration::ZERO, 0);
        let mut collector = Writer::with_objects(store.clone(), objects);
        let lock = collector.lock().unwrap();
        collector.collect(&lock, retention).unwrap();

        let objects = store.read().unwrap().objects;
        let has = |content: &str| objects.has(&Digest::of(content.as_bytes()));
        assert_eq!(["missed", "gone"].map(has), [true, false]);
    }
}
