//! Which pack holds each object. Nothing is handed out that does not match its hash.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hotcell_text::escaped_path;

use super::catalogue::Catalogue;
use super::pack::{self, Index, Span, SpanReader};
use super::{Checkpoint, Digest, names_in};

/// The contents of files and the manifests of folders that a store's packs hold, by digest.
pub struct Objects {
    folder: PathBuf,
    packs: Vec<Digest>,
    /// The catalogue numbers the packs as `packs` does.
    catalogue: Catalogue,
    epoch: u64,
}

impl Objects {
    pub(super) fn none(folder: &Path) -> Self {
        let catalogue = Catalogue::new(folder);
        Self { folder: folder.to_owned(), packs: Vec::new(), catalogue, epoch: 0 }
    }

    /// Reads the index of every pack, and keeps at least `room` of their rows in memory.
    pub(super) fn load(folder: &Path, room: usize) -> Result<Self> {
        let mut objects = Self::none(folder);
        objects.make_room(room);
        objects.refresh()?;
        Ok(objects)
    }

    pub(super) fn make_room(&mut self, objects: usize) {
        self.catalogue.make_room(objects);
    }

    /// Catches up with other writers. A pack whose index is damaged counts as absent.
    pub(super) fn refresh(&mut self) -> Result<()> {
        let names = names_in(&self.folder)?;
        let mut new: HashSet<_> = names.iter().filter_map(|name| pack::name_of(name)).collect();
        if !self.packs.iter().all(|known| new.contains(known)) {
            self.forget();
        }
        self.packs.iter().for_each(|known| _ = new.remove(known));
        for name in new {
            let failed = format!("cannot read {}", escaped_path(&self.path(name)));
            self.read_index(name).context(failed)?;
        }
        Ok(())
    }

    fn read_index(&mut self, name: Digest) -> io::Result<()> {
        let file = File::open(self.path(name))?;
        let Some(rows) = pack::checked_rows(&file, name)? else { return Ok(()) };
        let number = self.packs.len() as u32;
        self.packs.push(name);
        let read = pack::each_row(&file, rows, |digest, span| {
            self.catalogue.insert(digest, (number, span))
        });
        // Half a pack must not pass for a whole one.
        read.inspect_err(|_| self.forget())
    }

    fn forget(&mut self) {
        self.epoch += 1;
        self.packs.clear();
        self.catalogue.clear();
    }

    pub(super) fn learn(&mut self, name: Digest, index: Index) {
        let number = self.packs.len() as u32;
        self.packs.push(name);
        self.make_room(index.len());
        index.into_iter().for_each(|(digest, span)| self.catalogue.insert(digest, (number, span)));
    }

    pub(super) fn packs(&self) -> &[Digest] {
        &self.packs
    }

    pub(super) fn path(&self, pack: Digest) -> PathBuf {
        self.folder.join(pack::file_name(pack))
    }

    /// Returns a number that changes whenever objects may have gone from the store.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Says whether a pack's index lists the object. It does not read the object.
    pub fn has(&self, digest: &Digest) -> bool {
        self.size(digest).is_some()
    }

    /// Returns the object's length by the index, if a pack has it.
    pub(super) fn size(&self, digest: &Digest) -> Option<u64> {
        Some(self.catalogue.get(digest).ok()??.1.size)
    }

    /// Reads a whole object, and fails unless it matches its digest.
    pub fn read(&self, digest: Digest) -> Result<Vec<u8>> {
        let (file, span) = self.find(digest)?;
        let content = pack::read(&file, span).with_context(|| lost(digest, "unreadable"))?;
        ensure!(Digest::of(&content) == digest, lost(digest, "damaged"));
        Ok(content)
    }

    /// Writes an object to `sink`. The digest is checked last, so after an error the caller must
    /// throw away what `sink` got.
    pub fn copy(&self, digest: Digest, mut sink: impl Write) -> Result<()> {
        let (file, span) = self.find(digest)?;
        let (found, _) =
            Digest::of_stream(SpanReader(&file, span), span.size, |piece| sink.write_all(piece))?;
        ensure!(found == digest, lost(digest, "damaged"));
        Ok(())
    }

    pub(super) fn find(&self, digest: Digest) -> Result<(File, Span)> {
        let place = self.catalogue.get(&digest).with_context(|| lost(digest, "unreadable"))?;
        let (number, span) = place.with_context(|| lost(digest, "missing"))?;
        let file: io::Result<_> = File::open(self.path(self.packs[number as usize]));
        Ok((file.with_context(|| lost(digest, "unreadable"))?, span))
    }
}

/// How many objects to keep in memory for a workspace whose newest checkpoint this is. A scan asks
/// for each file and each folder, and must not wait for the disk each time.
pub(super) fn room_for(newest: Option<&Checkpoint>) -> usize {
    newest.map_or(0, |newest| newest.files as usize).saturating_mul(2)
}

fn lost(digest: Digest, how: &str) -> String {
    format!("the stored object {digest:.12} is {how}; `hotcell verify --repair` may mend it")
}
