//! Where the output of jobs is kept, within fixed bounds.
//!
//! A stream stays in memory until it fills a block or ends. Blocks go to one
//! unlinked file that all streams share, so any number of jobs costs one
//! descriptor. A stream that must give up a block loses it from its middle.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hotcell_places::make_private_folder;
use hotcell_protocol::message::Reserve;

const BLOCK: usize = 32 << 10;
/// 16 MiB.
const BLOCKS_PER_STREAM: usize = 512;
/// 256 MiB.
const BLOCKS_PER_CELL: usize = 8192;
/// A head and a tail: what a stream keeps however hard the times.
const FEWEST_BLOCKS: usize = 2;
/// An ended stream keeps no more in memory, since over a thousand jobs are remembered.
const MOST_HELD: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SpoolId(u64);

/// The kept output of all of a brain's jobs, with one spool for each stream.
pub struct Spools {
    streams: HashMap<SpoolId, Spool>,
    opened: u64,
    per_stream: usize,
    disk: Disk,
}

/// In order: `head`, `dropped` blocks, `tail`, and `last` or `parked`.
/// Until a block is dropped, `head` is empty.
#[derive(Default)]
struct Spool {
    head: Vec<Block>,
    dropped: u64,
    tail: VecDeque<Block>,
    last: Vec<u8>,
    /// What `last` had when the stream ended, and its length.
    parked: Option<(Block, usize)>,
    finished: bool,
}

enum Block {
    Stored(usize),
    /// The disk refused it.
    Held(Box<[u8]>),
}

struct Disk {
    folder: Option<PathBuf>,
    reserve: Reserve,
    file: Option<File>,
    slots: usize,
    max_slots: usize,
    free: Vec<usize>,
}

impl Default for Spools {
    fn default() -> Self {
        Self::with_caps(BLOCKS_PER_STREAM, BLOCKS_PER_CELL)
    }
}

impl Spools {
    fn with_caps(per_stream: usize, max_slots: usize) -> Self {
        let disk = Disk {
            folder: None,
            reserve: Reserve::DEFAULT,
            file: None,
            slots: 0,
            max_slots,
            free: Vec::new(),
        };
        Self { streams: HashMap::new(), opened: 0, per_stream, disk }
    }

    /// Names the folder for the file, which is made only when it is needed.
    pub fn overflow_into(&mut self, folder: &Path, reserve: Reserve) {
        self.disk.reserve = reserve;
        self.disk.folder.get_or_insert_with(|| folder.to_owned());
    }

    /// Starts an empty spool.
    pub fn open(&mut self) -> SpoolId {
        self.opened += 1;
        let id = SpoolId(self.opened);
        self.streams.insert(id, Spool::default());
        id
    }

    /// The stream has ended, so it is the first to yield when the file is full.
    pub fn finish(&mut self, id: SpoolId) {
        let Some(mut spool) = self.streams.remove(&id) else { return };
        spool.finished = true;
        if spool.last.len() > MOST_HELD {
            self.free_a_slot(&mut spool);
            if let Ok(slot) = self.disk.store(&spool.last) {
                spool.parked = Some((Block::Stored(slot), std::mem::take(&mut spool.last).len()));
            }
        }
        spool.last.shrink_to_fit();
        self.streams.insert(id, spool);
    }

    /// Drops a spool and frees its room.
    pub fn remove(&mut self, id: SpoolId) {
        if let Some(spool) = self.streams.remove(&id) {
            let parked = spool.parked.map(|(block, _)| block);
            let blocks = spool.head.into_iter().chain(spool.tail).chain(parked);
            blocks.for_each(|block| self.disk.release(block));
        }
    }

    /// Adds bytes to the end of a spool.
    pub fn append(&mut self, id: SpoolId, mut bytes: &[u8]) {
        let Some(mut spool) = self.streams.remove(&id) else { return };
        while spool.last.len() + bytes.len() >= BLOCK {
            let (filling, rest) = bytes.split_at(BLOCK - spool.last.len());
            let mut last = std::mem::take(&mut spool.last);
            if last.is_empty() {
                self.push(&mut spool, filling);
            } else {
                last.extend_from_slice(filling);
                self.push(&mut spool, &last);
                last.clear();
            }
            spool.last = last;
            bytes = rest;
        }
        spool.last.extend_from_slice(bytes);
        self.streams.insert(id, spool);
    }

    /// `spool` is out of `streams` meanwhile.
    fn free_a_slot(&mut self, spool: &mut Spool) {
        if self.disk.is_full() {
            let all = self.streams.values_mut().chain([spool]);
            let able = all.filter(|spool| spool.blocks() > FEWEST_BLOCKS);
            if let Some(victim) = able.max_by_key(|spool| (spool.finished, spool.blocks())) {
                victim.shed(&mut self.disk);
            }
        }
    }

    fn push(&mut self, spool: &mut Spool, block: &[u8]) {
        if spool.blocks() >= self.per_stream {
            spool.shed(&mut self.disk);
        } else {
            self.free_a_slot(spool);
        }
        match self.disk.store(block) {
            Ok(slot) => spool.tail.push_back(Block::Stored(slot)),
            Err(error) => {
                tracing::debug!(%error, "cannot spool output");
                spool.tail.push_back(Block::Held(block.into()));
                while spool.blocks() > FEWEST_BLOCKS {
                    spool.shed(&mut self.disk);
                }
            }
        }
    }

    /// What is kept of a spool now.
    pub fn view(&self, id: SpoolId) -> View<'_> {
        static NOTHING: Spool = Spool {
            head: Vec::new(),
            dropped: 0,
            tail: VecDeque::new(),
            last: Vec::new(),
            parked: None,
            finished: true,
        };
        View { spool: self.streams.get(&id).unwrap_or(&NOTHING), disk: &self.disk }
    }
}

impl Spool {
    fn blocks(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    fn shed(&mut self, disk: &mut Disk) {
        if self.dropped == 0 {
            self.head = self.tail.drain(..self.tail.len() / 2).collect();
        }
        let longer_head = self.head.len() > self.tail.len();
        if let Some(block) = if longer_head { self.head.pop() } else { self.tail.pop_front() } {
            self.dropped += 1;
            disk.release(block);
        }
    }
}

impl Disk {
    fn is_full(&self) -> bool {
        self.free.is_empty() && self.slots == self.max_slots
    }

    fn store(&mut self, block: &[u8]) -> io::Result<usize> {
        if self.is_full() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                let folder = self.folder.as_ref().ok_or(io::ErrorKind::NotFound)?;
                make_private_folder(folder).map_err(io::Error::other)?;
                none.insert(tempfile::tempfile_in(folder)?)
            }
        };
        let slot = self.free.last().copied().unwrap_or(self.slots);
        if self.free.is_empty() {
            let disk = rustix::fs::fstatvfs(&*file)?;
            let (size, free) = (disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize);
            // The whole file counts as one piece, or it could take the reserve block by block.
            let held = (slot * BLOCK) as u64;
            if !self.reserve.allows(held + BLOCK as u64, free + held, size) {
                return Err(io::ErrorKind::StorageFull.into());
            }
        }
        file.write_all_at(block, (slot * BLOCK) as u64)?;
        if self.free.pop().is_none() {
            self.slots += 1;
        }
        Ok(slot)
    }

    fn release(&mut self, block: Block) {
        if let Block::Stored(slot) = block {
            self.free.push(slot);
        }
        if self.free.len() == self.slots {
            (self.file, self.slots, self.free) = (None, 0, Vec::new());
        }
    }
}

/// One stream, by the offsets at which its command wrote it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    spool: &'a Spool,
    disk: &'a Disk,
}

impl View<'_> {
    pub fn end(&self) -> u64 {
        let last = self.spool.parked.as_ref().map_or(self.spool.last.len(), |&(_, length)| length);
        self.gap().end + (self.spool.tail.len() * BLOCK + last) as u64
    }

    /// What was dropped.
    pub fn gap(&self) -> Range<u64> {
        let start = (self.spool.head.len() * BLOCK) as u64;
        start..start + self.spool.dropped * BLOCK as u64
    }

    /// Up to `count` bytes from `offset`. It stops at the gap and at the end.
    pub fn read(&self, offset: u64, count: usize) -> Vec<u8> {
        let gap = self.gap();
        let stop = if offset < gap.end { gap.start } else { self.end() };
        let mut bytes = vec![0; stop.saturating_sub(offset).min(count as u64) as usize];
        let mut done = 0;
        while done < bytes.len() {
            let at = offset + done as u64;
            let within = (at % BLOCK as u64) as usize;
            let step = (BLOCK - within).min(bytes.len() - done);
            let target = &mut bytes[done..done + step];
            let block = match at.checked_sub(gap.end) {
                None => self.spool.head.get(at as usize / BLOCK),
                Some(past) => self.spool.tail.get(past as usize / BLOCK),
            };
            match block.or(self.spool.parked.as_ref().map(|(block, _)| block)) {
                None => target.copy_from_slice(&self.spool.last[within..within + step]),
                Some(Block::Held(held)) => target.copy_from_slice(&held[within..within + step]),
                Some(Block::Stored(slot)) => {
                    let place = (slot * BLOCK + within) as u64;
                    let read =
                        self.disk.file.as_ref().map(|file| file.read_exact_at(target, place));
                    if !matches!(read, Some(Ok(()))) {
                        // No UTF-8 has this byte, so the loss shows as replacement characters.
                        target.fill(0xff);
                    }
                }
            }
            done += step;
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn sample(stream: usize, length: usize) -> Vec<u8> {
        let period: Vec<u8> = (0..251).map(|byte| byte ^ stream as u8).collect();
        let mut bytes = period.repeat(length / 251 + 1);
        bytes.truncate(length);
        bytes
    }

    #[test]
    fn little_output_makes_no_file_and_the_last_stream_takes_the_file_along() {
        let folder = tempfile::tempdir().unwrap();
        let mut spools = Spools::default();
        spools.overflow_into(folder.path(), Reserve::DEFAULT);
        let id = spools.open();
        spools.append(id, &sample(0, BLOCK - 1));
        assert!(spools.disk.file.is_none());
        spools.append(id, b"x");
        assert!(spools.disk.file.is_some());
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        spools.remove(id);
        assert!(spools.disk.file.is_none());
    }

    #[test]
    fn an_ended_stream_keeps_little_in_memory() {
        let folder = tempfile::tempdir().unwrap();
        let mut spools = Spools::default();
        spools.overflow_into(folder.path(), Reserve::DEFAULT);
        for length in [MOST_HELD, MOST_HELD + 1, BLOCK - 1, BLOCK, 3 * BLOCK - 1] {
            let (id, bytes) = (spools.open(), sample(0, length));
            spools.append(id, &bytes);
            spools.finish(id);
            assert!(spools.streams[&id].last.capacity() <= MOST_HELD);
            assert!(spools.view(id).read(0, usize::MAX) == bytes);
            assert_eq!(spools.disk.file.is_some(), length > MOST_HELD);
            spools.remove(id);
            assert!(spools.disk.file.is_none());
        }
    }

    #[test]
    fn an_ended_stream_yields_to_a_live_one() {
        let folder = tempfile::tempdir().unwrap();
        let mut spools = Spools::with_caps(8, 10);
        spools.overflow_into(folder.path(), Reserve::DEFAULT);
        let (old, new) = (spools.open(), spools.open());
        spools.append(old, &sample(0, 8 * BLOCK));
        spools.finish(old);
        spools.append(new, &sample(1, 8 * BLOCK));
        assert!(spools.view(new).gap().is_empty());
        assert_eq!(spools.view(old).gap(), BLOCK as u64..7 * BLOCK as u64);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(3), ..Default::default() })]

        #[test]
        fn heads_and_tails_survive_within_the_caps(
            writes in proptest::collection::vec((0..3usize, 0..3 * BLOCK), 0..30),
            has_disk: bool,
            has_ended: bool,
        ) {
            let folder = tempfile::tempdir().unwrap();
            let mut spools = Spools::with_caps(6, 11);
            if has_disk {
                spools.overflow_into(folder.path(), Reserve::DEFAULT);
            }
            let ids = [spools.open(), spools.open(), spools.open()];
            let samples = [0, 1, 2].map(|stream| sample(stream, 90 * BLOCK));
            let mut ends = [0; 3];
            for (stream, count) in writes {
                spools.append(ids[stream], &samples[stream][ends[stream]..][..count]);
                ends[stream] += count;
            }
            ids.iter().filter(|_| has_ended).for_each(|&id| spools.finish(id));
            let size = spools.disk.file.as_ref().map_or(0, |file| file.metadata().unwrap().len());
            prop_assert!(size <= 11 * BLOCK as u64);
            for stream in 0..3 {
                let (view, whole) = (spools.view(ids[stream]), &samples[stream][..ends[stream]]);
                let gap = view.gap();
                prop_assert_eq!(view.end(), whole.len() as u64);
                prop_assert!(view.end() - (gap.end - gap.start) < 7 * BLOCK as u64);
                prop_assert!(view.read(gap.end, usize::MAX) == whole[gap.end as usize..]);
                if !gap.is_empty() {
                    prop_assert!(gap.start > 0 && view.end() - gap.end >= BLOCK as u64);
                    prop_assert!(view.read(7, usize::MAX) == whole[7..gap.start as usize]);
                }
            }
        }
    }
}
