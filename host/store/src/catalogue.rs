//! Where each object lies. A store grows with its history, and a brain's memory must not, so what
//! has no room in memory goes to a hash table in an unlinked file.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::Digest;
use super::pack::{self, Span};

/// How many objects always have room. They take half a MiB.
const LEAST_ROOM: usize = 7168;
/// A pack's own row, and the pack's number plus one. That is 0 in an empty slot.
const SLOT: usize = pack::ROW + 4;
const FEWEST_SLOTS: u64 = 4096;

/// A pack's number, and a stretch of it.
pub type Place = (u32, Span);

pub struct Catalogue {
    folder: PathBuf,
    /// It overrides `table`.
    held: HashMap<Digest, Place>,
    room: usize,
    table: Option<Table>,
}

/// With linear probing, and at most half full.
struct Table {
    file: File,
    /// Work chooses the contents, so it could choose digests that crowd together.
    hasher: RandomState,
    slots: u64,
    used: u64,
}

impl Catalogue {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), held: HashMap::new(), room: LEAST_ROOM, table: None }
    }

    /// Lets at least this many stay in memory.
    pub fn make_room(&mut self, objects: usize) {
        self.room = self.room.max(objects);
    }

    pub fn clear(&mut self) {
        self.held.clear();
        self.table = None;
    }

    pub fn get(&self, digest: &Digest) -> io::Result<Option<Place>> {
        match (self.held.get(digest), &self.table) {
            (None, Some(table)) => Ok(table.find(digest)?.1),
            (held, _) => Ok(held.copied()),
        }
    }

    pub fn insert(&mut self, digest: Digest, place: Place) {
        if self.held.len() >= self.room && !self.held.contains_key(&digest) {
            if self.file_away(digest, place).is_ok() {
                return;
            }
            // `gc` must work on a full disk.
            self.room = usize::MAX;
        }
        self.held.insert(digest, place);
    }

    fn file_away(&mut self, digest: Digest, place: Place) -> io::Result<()> {
        let table = match &mut self.table {
            Some(table) => table,
            none => none.insert(Table::new(&self.folder, FEWEST_SLOTS)?),
        };
        if table.used >= table.slots / 2 {
            *table = table.grown(&self.folder)?;
        }
        table.insert(digest, place)
    }
}

impl Table {
    fn new(folder: &Path, slots: u64) -> io::Result<Self> {
        let file = tempfile::tempfile_in(folder)?;
        file.set_len(slots * SLOT as u64)?;
        Ok(Self { file, hasher: RandomState::new(), slots, used: 0 })
    }

    fn grown(&mut self, folder: &Path) -> io::Result<Self> {
        let mut grown = Self::new(folder, self.slots * 4)?;
        self.file.rewind()?;
        let (mut slots, mut slot) = (BufReader::new(&self.file), [0; SLOT]);
        for _ in 0..self.slots {
            slots.read_exact(&mut slot)?;
            if let Some((digest, place)) = entry(&slot) {
                grown.insert(digest, place)?;
            }
        }
        Ok(grown)
    }

    /// The offset of the slot that it has or would get, and what is there.
    fn find(&self, digest: &Digest) -> io::Result<(u64, Option<Place>)> {
        let (first, mut slot) = (self.hasher.hash_one(digest) % self.slots, [0; SLOT]);
        for offset in (first..self.slots).chain(0..first).map(|number| number * SLOT as u64) {
            self.file.read_exact_at(&mut slot, offset)?;
            match entry(&slot) {
                Some((other, _)) if other != *digest => {}
                found => return Ok((offset, found.map(|(_, place)| place))),
            }
        }
        Err(io::ErrorKind::StorageFull.into())
    }

    fn insert(&mut self, digest: Digest, (pack, span): Place) -> io::Result<()> {
        let (offset, old) = self.find(&digest)?;
        let slot = [&pack::row_bytes(digest, span)[..], &(pack + 1).to_le_bytes()].concat();
        self.file.write_all_at(&slot, offset)?;
        self.used += u64::from(old.is_none());
        Ok(())
    }
}

fn entry(slot: &[u8; SLOT]) -> Option<(Digest, Place)> {
    let pack = u32::from_le_bytes(*slot.last_chunk()?).checked_sub(1)?;
    let (digest, span) = pack::row(slot);
    Some((digest, (pack, span)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const COUNT: u32 = 20_000;

    fn digest(number: u32) -> Digest {
        let mut bytes = [0; 32];
        bytes[..4].copy_from_slice(&number.to_le_bytes());
        Digest(bytes)
    }

    /// Fills it, moves each third object to another pack, and finds them all.
    fn filled(folder: &Path) -> Catalogue {
        let place = |pack, number: u32| (pack, Span { offset: number.into(), size: 7 });
        let mut catalogue = Catalogue::new(folder);
        (0..COUNT).for_each(|number| catalogue.insert(digest(number), place(0, number)));
        (0..COUNT).step_by(3).for_each(|number| catalogue.insert(digest(number), place(1, number)));
        for number in 0..COUNT + 100 {
            let expected = (number < COUNT).then(|| place((number % 3 == 0).into(), number));
            assert_eq!(catalogue.get(&digest(number)).unwrap(), expected);
        }
        catalogue
    }

    #[test]
    fn a_long_history_takes_no_more_memory_and_leaves_no_file() {
        let folder = tempfile::tempdir().unwrap();
        let mut catalogue = filled(folder.path());
        assert_eq!(catalogue.held.len(), LEAST_ROOM);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        catalogue.clear();
        assert_eq!(catalogue.get(&digest(COUNT - 1)).unwrap(), None);
    }

    #[test]
    fn what_the_disk_refuses_stays_in_memory() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(filled(&folder.path().join("absent")).held.len(), COUNT as usize);
    }
}
