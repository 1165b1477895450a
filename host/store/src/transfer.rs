//! Copies objects from packs of either version to a new one, and never a damaged object.

use std::fs::File;
use std::io;

use anyhow::{Result, ensure};

use super::index::{self, Layout, Row, START, Span, SpanReader};
use super::intake::IsStored;
use super::objects::lost;
use super::record::{self, ChunkList, Form};
use super::{Digest, Objects, PackWriter};

/// A stretch that no sound row covers is held in memory, if it is no longer than this.
const LARGEST_GAP: u64 = 64 << 20;

impl PackWriter {
    /// Copies the record of one row, and says whether it is sound. What is raw is taken in anew,
    /// which compresses and cuts an object of version 1. `is_stored` is asked about its chunks.
    pub(super) fn copy_row(
        &mut self,
        file: &File,
        row: &Row,
        is_stored: IsStored,
    ) -> io::Result<bool> {
        if row.form == Form::Raw {
            let is_stored = |digest: &Digest| *digest != row.digest && is_stored(digest);
            return self.add_checked(&is_stored, SpanReader(file, row.span), row.size, row.digest);
        }
        Ok(row.record(file)?.map(|record| self.push(&record)).transpose()?.is_some())
    }

    /// Copies an object with its chunks, as far as they are not stored.
    pub(super) fn copy_object(
        &mut self,
        from: &Objects,
        digest: Digest,
        is_stored: IsStored,
    ) -> Result<()> {
        let is_list = from.row(&digest).is_some_and(|row| row.form == Form::Chunks);
        let chunks = if is_list { from.chunks(digest)? } else { Vec::new() };
        for digest in chunks.into_iter().chain([digest]) {
            if !self.has(&digest) && !is_stored(&digest) {
                let (file, row) = from.find(digest)?;
                ensure!(self.copy_row(&file, &row, is_stored)?, lost(digest, "damaged"));
            }
        }
        Ok(())
    }

    /// Copies all that is whole in a damaged pack. The record of a damaged row lies between those of
    /// the sound ones, so one wrong number loses nothing.
    pub(super) fn salvage(&mut self, file: &File) -> io::Result<()> {
        let mut covered = Vec::new();
        for layout in Layout::likely(file)? {
            covered.push(Span { offset: layout.start, size: 0 });
            let mut rows = layout.rows(file)?;
            rows.sort_unstable_by_key(|row| row.span);
            for row in rows.iter().filter(|row| row.is_sound(file)) {
                self.copy_row(file, row, &|_| false)?;
                covered.push(row.span);
            }
        }
        covered.sort_unstable();
        let mut end = START;
        for span in covered {
            self.salvage_gap(file, Span { offset: end, size: span.offset.saturating_sub(end) })?;
            end = end.max(span.offset.saturating_add(span.size));
        }
        Ok(())
    }

    /// Each reading of the bytes goes under its true hash, so a wrong one is only waste.
    fn salvage_gap(&mut self, file: &File, gap: Span) -> io::Result<()> {
        if gap.size > LARGEST_GAP {
            let (digest, size) = Digest::of_stream(SpanReader(file, gap), gap.size, |_| Ok(()))?;
            return self.add_checked(&|_| false, SpanReader(file, gap), size, digest).map(drop);
        }
        let Ok(bytes) = index::read(file, gap) else { return Ok(()) };
        if let Some(list) = ChunkList::parse(&bytes) {
            self.push(&list.record())?;
        } else if let Ok(content) = record::decompress(&bytes) {
            self.add_unless(&|_| false, &content)?;
        }
        self.add_unless(&|_| false, &bytes).map(drop)
    }
}
