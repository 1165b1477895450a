//! Finding the objects that checkpoints need: to drop the others, or to export these.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hotcell_places::{make_private_folder, write_private_file};
use jiff::Timestamp;
use serde::Serialize;

use super::log::Logged;
use super::pack::{self, Stretch};
use super::tree::Manifest;
use super::writer::STAGED_PACK;
use super::{
    Digest, Entry, FORMAT, FORMAT_TEXT, Id, LOG, Objects, PACKS, PackWriter, READERS, Store, Trees,
    Why, Writer, each_name, names_in, sync,
};

pub const KEPT_AGE: Duration = Duration::from_secs(30 * 86_400);
/// Beyond the size of the largest checkpoint.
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

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Collected {
    pub removed: u64,
    pub kept: u64,
    pub freed_bytes: u64,
    pub kept_bytes: u64,
}

/// What a collection keeps of the checkpoints that there were when it began.
struct Choice {
    log: Vec<Logged>,
    /// How many of the newest.
    kept: usize,
    /// None if a manifest is damaged: what that names is not known, and a repair may need it.
    needed: Option<HashSet<Digest>>,
    /// In milliseconds since 1970.
    oldest: u64,
}

#[derive(Default)]
struct Needed {
    objects: HashSet<Digest>,
    /// A file may have the bytes of a manifest, so these are kept apart.
    manifests: HashSet<Digest>,
    /// Each object with its size, in the order in which they were found.
    order: Vec<(Digest, u64)>,
    /// Why some that are needed may not be listed.
    doubt: Option<anyhow::Error>,
}

impl Needed {
    /// Returns the size of what `tree` adds.
    fn add(&mut self, objects: &Objects, tree: Digest) -> u64 {
        let (known, mut manifests) = (self.order.len(), vec![tree]);
        while let Some(manifest) = manifests.pop() {
            if !self.manifests.insert(manifest) {
                continue;
            }
            self.note(objects, manifest);
            match Manifest::read(objects, manifest) {
                Ok(Manifest::Parts(parts)) => manifests.extend(parts),
                Ok(Manifest::Entries(entries)) => {
                    for (_, entry) in entries {
                        match entry {
                            Entry::File { content, .. } => self.note(objects, content),
                            Entry::Folder { sealed, .. } => manifests.push(sealed.manifest),
                            Entry::Symlink { .. } | Entry::LeftOut(_) => {}
                        }
                    }
                }
                Err(error) => self.doubt = Some(error),
            }
        }
        self.order[known..].iter().map(|(_, size)| size).sum()
    }

    fn note(&mut self, objects: &Objects, digest: Digest) {
        if self.objects.insert(digest) {
            self.order.push((digest, objects.size(&digest).unwrap_or(0)));
        }
    }
}

impl Store {
    /// Removes the oldest checkpoints, as far as they are over `age` or take more than `size`.
    pub fn gc(&self, age: Duration, size: u64) -> Result<Collected> {
        if !self.folder.exists() {
            return Ok(Collected::default());
        }
        let _readers = self.take_lock(READERS, File::try_lock)?;
        let (mut writer, choice) = self.prepare(age, size)?;
        let lock = writer.lock()?;
        writer.collect(&lock, choice)
    }

    /// It reads the whole history, so calls must not wait for it. It needs only the readers' lock.
    fn prepare(&self, age: Duration, size: u64) -> Result<(Writer, Choice)> {
        let log = self.log()?;
        let objects = Objects::load(&self.folder.join(PACKS))?;
        let choice = self.choose(log, &objects, age, size);
        Ok((Writer::knowing(self.clone(), objects), choice))
    }

    /// Writes these changes, with the checkpoint before each, as a store of their own.
    pub fn export(&self, ids: &[Id], folder: &Path) -> Result<()> {
        let log = self.ends_of(ids)?;
        let (reader, mut needed) = (self.read()?, Needed::default());
        write_private_file(&folder.join(FORMAT), FORMAT_TEXT)?;
        for logged in &log {
            needed.add(&reader.objects, self.load(logged)?.tree);
            let copy = folder.join(LOG).join(logged.file_name());
            write_private_file(&copy, &fs::read(self.path_of(logged))?)?;
        }
        needed.doubt.map_or(Ok(()), Err)?;
        let mut pack = PackWriter::new(folder.join(STAGED_PACK));
        for (digest, size) in needed.order {
            let (file, span) = reader.objects.find(digest)?;
            let (found, _) = pack.add_stream(Stretch(&file, span), size, |_| true)?;
            ensure!(found == digest, "the stored object {digest:.12} is damaged");
        }
        if !pack.is_empty() {
            make_private_folder(&folder.join(PACKS))?;
            pack.finish(&folder.join(PACKS), false)?;
        }
        Ok(())
    }

    /// What an export of these changes would hold, and the newest checkpoint leaves out as private.
    pub fn private_by_now(&self, ids: &[Id]) -> Result<BTreeSet<PathBuf>> {
        let (log, mut found) = (self.ends_of(ids)?, BTreeSet::new());
        let Some(newest) = self.newest_first()?.flatten().next() else { return Ok(found) };
        let reader = self.read()?;
        let trees = Trees::of(&reader.objects);
        let mut private = trees.left_out(newest.tree)?;
        private.retain(|(_, why)| *why == Why::Private);
        for logged in &log {
            let tree = self.load(logged)?.tree;
            for (path, _) in &private {
                if trees.entry(tree, path)?.is_some_and(|entry| entry.totals().size > 0) {
                    found.insert(path.clone());
                }
            }
        }
        Ok(found)
    }

    /// `objects` were listed after `log`.
    fn choose(&self, log: Vec<Logged>, objects: &Objects, age: Duration, size: u64) -> Choice {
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
        Choice { log, kept, needed: (!in_doubt).then_some(needed.objects), oldest }
    }

    fn ends_of(&self, changes: &[Id]) -> Result<Vec<Logged>> {
        let mut log = self.log()?;
        log.retain(|logged| changes.contains(&logged.id) || changes.contains(&(logged.id + 1)));
        Ok(log)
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

    fn collect(&mut self, lock: &File, choice: Choice) -> Result<Collected> {
        let Choice { log, kept, mut needed, oldest } = choice;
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
                let added = pack.add_stream(Stretch(&file, span), span.size, |it| *it == digest);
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
        for name in names_in(&folder)?.iter().filter(|name| name.ends_with(super::verify::ASIDE)) {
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
    let since = written.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    since.unwrap_or_default().as_millis() as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cause, Checkpoint, seal_entries};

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
        let (mut collector, choice) = store.prepare(Duration::ZERO, 0).unwrap();
        publish(&mut brain, b"back");
        publish(&mut brain, b"new");
        let lock = collector.lock().unwrap();
        let Collected { removed, kept, .. } = collector.collect(&lock, choice).unwrap();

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
        let objects = Objects::load(&store.folder.join(PACKS)).unwrap();
        let mut log = store.log().unwrap();
        log.remove(2);
        let choice = store.choose(log, &objects, Duration::ZERO, 0);
        let mut collector = Writer::knowing(store.clone(), objects);
        let lock = collector.lock().unwrap();
        collector.collect(&lock, choice).unwrap();

        let objects = store.read().unwrap().objects;
        let has = |content: &str| objects.has(&Digest::of(content.as_bytes()));
        assert_eq!(["missed", "gone"].map(has), [true, false]);
    }
}
