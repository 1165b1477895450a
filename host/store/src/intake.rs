//! Turns content into records. Large content is cut where its own bytes say, so that a change in
//! one place, or an insertion, leaves the other chunks as they were.

use std::io::{self, Read};
use std::sync::{Mutex, MutexGuard, PoisonError};

use fastcdc::v2020::StreamCDC;
use sha2::{Digest as _, Sha256};

use super::record::{ChunkList, LARGEST_CHUNK, Record};
use super::{Digest, Objects, PackWriter};

const SMALLEST_CHUNK: usize = 16 << 10;
/// A small change stores one chunk and the whole list, which are about as large at 100 MiB.
const USUAL_CHUNK: usize = 64 << 10;

impl PackWriter {
    /// Adds `content` unless the store has it, and returns its digest.
    pub fn add_bytes(&mut self, objects: &Objects, content: &[u8]) -> io::Result<Digest> {
        self.add_unless(&|digest| objects.lists(digest), content)
    }

    /// Adds the first `size` bytes of `source`, as far as the store lacks them, and returns their
    /// digest. Threads may share `pack`, which is locked only to append. `buffer` is scratch space.
    ///
    /// Returns None if `source` ends early, or if `is_unchanged` says no once all is read. Then
    /// nothing names the content, and `gc` removes the chunks that were added.
    pub fn add_shared(
        pack: &Mutex<&mut Self>,
        objects: &Objects,
        source: impl Read,
        size: u64,
        buffer: &mut Vec<u8>,
        is_unchanged: impl FnOnce() -> bool,
    ) -> io::Result<Option<Digest>> {
        let intake = Intake { pack, is_stored: &|digest| objects.lists(digest) };
        intake.stream(source, size, buffer, |_| is_unchanged())
    }

    /// As [`Self::add_bytes`], for a caller that knows better which objects the store will have.
    pub(super) fn add_unless(&mut self, is_stored: IsStored, content: &[u8]) -> io::Result<Digest> {
        let intake = Intake { pack: &Mutex::new(self), is_stored };
        if content.len() <= LARGEST_CHUNK {
            let digest = Digest::of(content);
            return intake.small(digest, content).map(|()| digest);
        }
        let (list, last) = intake.chunks(content)?;
        intake.list(&list, &last).map(|()| list.digest)
    }

    /// Adds `size` bytes of `source` if they have this digest, and says whether they have.
    pub(super) fn add_checked(
        &mut self,
        is_stored: IsStored,
        source: impl Read,
        size: u64,
        digest: Digest,
    ) -> io::Result<bool> {
        let intake = Intake { pack: &Mutex::new(self), is_stored };
        Ok(intake.stream(source, size, &mut Vec::new(), |found| found == digest)?.is_some())
    }
}

/// Says whether an object need not be added.
pub type IsStored<'a> = &'a dyn Fn(&Digest) -> bool;

struct Intake<'a, 'p> {
    pack: &'a Mutex<&'p mut PackWriter>,
    is_stored: IsStored<'a>,
}

impl<'p> Intake<'_, 'p> {
    fn pack(&self) -> MutexGuard<'_, &'p mut PackWriter> {
        self.pack.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stream(
        &self,
        mut source: impl Read,
        size: u64,
        buffer: &mut Vec<u8>,
        is_wanted: impl FnOnce(Digest) -> bool,
    ) -> io::Result<Option<Digest>> {
        if size > LARGEST_CHUNK as u64 {
            let (list, last) = self.chunks(source.take(size))?;
            let is_whole = list.size == size && is_wanted(list.digest);
            return is_whole.then(|| self.list(&list, &last).map(|()| list.digest)).transpose();
        }
        buffer.resize(size as usize, 0);
        match source.read_exact(buffer) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            other => other?,
        }
        let digest = Digest::of(buffer);
        is_wanted(digest).then(|| self.small(digest, buffer).map(|()| digest)).transpose()
    }

    fn small(&self, digest: Digest, content: &[u8]) -> io::Result<()> {
        if self.pack().has(&digest) || (self.is_stored)(&digest) {
            return Ok(());
        }
        let record = Record::of(digest, content)?;
        self.pack().push(&record)
    }

    /// Adds all chunks but the last, which it returns. A log that grows while it is read has another
    /// last chunk at each try.
    fn chunks(&self, source: impl Read) -> io::Result<(ChunkList, Vec<u8>)> {
        let (mut whole, mut size, mut chunks, mut last) =
            (Sha256::new(), 0, Vec::new(), Vec::new());
        for chunk in StreamCDC::new(source, SMALLEST_CHUNK, USUAL_CHUNK, LARGEST_CHUNK) {
            chunks.last().map_or(Ok(()), |digest| self.small(*digest, &last))?;
            last = chunk?.data;
            whole.update(&last);
            size += last.len() as u64;
            chunks.push(Digest::of(&last));
        }
        Ok((ChunkList { digest: Digest(whole.finalize().into()), size, chunks }, last))
    }

    /// Adds the `last` chunk, and then the list.
    fn list(&self, list: &ChunkList, last: &[u8]) -> io::Result<()> {
        list.chunks.last().map_or(Ok(()), |digest| self.small(*digest, last))?;
        if (self.is_stored)(&list.digest) {
            return Ok(());
        }
        let record = list.record();
        self.pack().push(&record)
    }
}
