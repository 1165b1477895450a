//! A file of objects: a heading, the objects end to end, their index, and where that starts.
//! The file is named by the SHA-256 of the last two.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hotcell_protocol::message::Reserve;

use super::{Digest, create_private};

pub const HEADING: &[u8; 16] = b"hotcell pack v1\n";
const START: u64 = HEADING.len() as u64;
pub const ROW: usize = 48;
const TRAILER: u64 = 16;
const ROWS_AT_ONCE: u64 = 1024;
const BUFFERED: usize = 512 << 10;

/// A stretch of a pack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub offset: u64,
    pub size: u64,
}

pub type Index = Vec<(Digest, Span)>;

pub fn file_name(name: Digest) -> String {
    format!("{name}.pack")
}

pub fn name_of(file_name: &str) -> Option<Digest> {
    Digest::parse(file_name.strip_suffix(".pack")?)
}

/// Gathers new objects into a pack, for [`Writer::add`](crate::Writer::add). If it is dropped
/// before that, it leaves nothing behind.
pub struct PackWriter {
    staging: PathBuf,
    file: Option<File>,
    /// What follows the first `written` bytes.
    buffer: Vec<u8>,
    written: u64,
    index: Index,
    held: HashSet<Digest>,
}

impl PackWriter {
    pub(super) fn new(staging: PathBuf) -> Self {
        let (file, written, index, held) = Default::default();
        Self { staging, file, buffer: HEADING.to_vec(), written, index, held }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    pub(super) fn has(&self, digest: &Digest) -> bool {
        self.held.contains(digest)
    }

    /// Adds an object, unless this pack has it. `digest` must be that of `content`.
    pub fn add(&mut self, digest: Digest, content: &[u8]) -> io::Result<()> {
        if self.held.insert(digest) {
            self.index.push((digest, Span { offset: self.end(), size: content.len() as u64 }));
            self.append(content)?;
        }
        Ok(())
    }

    /// Adds an object that is too large to hold in memory, and returns its digest and size. The
    /// object stays only if `wanted` agrees once all of it is read.
    pub fn add_stream(
        &mut self,
        source: impl Read,
        expected_size: u64,
        wanted: impl FnOnce(&Digest) -> bool,
    ) -> io::Result<(Digest, u64)> {
        let offset = self.end();
        let read = Digest::of_stream(source, expected_size, |piece| self.append(piece));
        match read {
            Ok((digest, size)) if wanted(&digest) && self.held.insert(digest) => {
                self.index.push((digest, Span { offset, size }));
            }
            _ => self.cut_to(offset)?,
        }
        read
    }

    /// Puts it in `folder`, and returns its name.
    pub(super) fn finish(mut self, folder: &Path, durable: bool) -> io::Result<(Digest, Index)> {
        let mut tail = Vec::with_capacity(self.index.len() * ROW + TRAILER as usize);
        for &(digest, span) in &self.index {
            tail.extend_from_slice(&row_bytes(digest, span));
        }
        tail.extend_from_slice(&self.end().to_le_bytes());
        tail.extend_from_slice(&(self.index.len() as u64).to_le_bytes());
        self.buffer.extend_from_slice(&tail);
        self.flush()?;
        if let Some(file) = self.file.as_ref().filter(|_| durable) {
            file.sync_all()?;
        }
        let name = Digest::of(&tail);
        fs::rename(&self.staging, folder.join(file_name(name)))?;
        self.file = None;
        Ok((name, std::mem::take(&mut self.index)))
    }

    fn end(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= BUFFERED { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(create_private(&self.staging)?),
        };
        if self.written > 0 {
            leave_room(file, self.written, self.buffer.len() as u64)?;
        }
        file.write_all_at(&self.buffer, self.written)?;
        self.written = self.end();
        self.buffer.clear();
        Ok(())
    }

    fn cut_to(&mut self, end: u64) -> io::Result<()> {
        self.written = self.written.min(end);
        self.buffer.truncate((end - self.written) as usize);
        self.file.as_ref().map_or(Ok(()), |file| file.set_len(self.written))
    }
}

/// A job that was stopped at a disk's reserve leaves much new data, and its copy must not take the
/// rest. The reserve is there for checkpoints too, so a pack may use half, and a small one more.
fn leave_room(pack: &File, size: u64, more: u64) -> io::Result<()> {
    let disk = rustix::fs::fstatvfs(pack)?;
    let kept = size.min(Reserve::DEFAULT.on(disk.f_blocks * disk.f_frsize) / 2);
    match (disk.f_bavail * disk.f_frsize).saturating_sub(more) < kept {
        true => Err(rustix::io::Errno::NOSPC.into()),
        false => Ok(()),
    }
}

impl Drop for PackWriter {
    fn drop(&mut self) {
        if self.file.is_some() {
            let _ = fs::remove_file(&self.staging);
        }
    }
}

/// None if the index is damaged.
pub fn read_index(file: &File, name: Digest) -> io::Result<Option<Index>> {
    let Some(rows) = checked_rows(file, name)? else { return Ok(None) };
    let mut index = Vec::new();
    each_row(file, rows, |digest, span| index.push((digest, span)))?;
    Ok(Some(index))
}

/// Where the index lies, unless it is damaged. It may be too large to hold in memory.
pub fn checked_rows(file: &File, name: Digest) -> io::Result<Option<Span>> {
    let size = file.metadata()?.len();
    let [Some(start), agreed] = index_starts(file, size)? else { return Ok(None) };
    if agreed != Some(start) {
        return Ok(None);
    }
    let tail = Span { offset: start, size: size - start };
    let (digest, _) = Digest::of_stream(SpanReader(file, tail), tail.size, |_| Ok(()))?;
    let (rows, mut end) = (Span { size: tail.size - TRAILER, ..tail }, Some(START));
    each_row(file, rows, |_, span| {
        end = end.filter(|&end| end == span.offset).and_then(|end| end.checked_add(span.size));
    })?;
    Ok((digest == name && end == Some(start)).then_some(rows))
}

pub fn each_row(file: &File, mut rest: Span, mut each: impl FnMut(Digest, Span)) -> io::Result<()> {
    while let size @ 1.. = rest.size.min(ROWS_AT_ONCE * ROW as u64) {
        let bytes = read(file, Span { size, ..rest })?;
        bytes.chunks_exact(ROW).map(row).for_each(|(digest, span)| each(digest, span));
        rest = Span { offset: rest.offset + size, size: rest.size - size };
    }
    Ok(())
}

/// Where objects may lie in a pack whose index is damaged. The index says everything twice, so
/// one wrong number loses nothing.
pub fn likely_spans(file: &File) -> io::Result<Vec<Span>> {
    let size = file.metadata()?.len();
    let mut spans = Vec::new();
    for start in index_starts(file, size)?.into_iter().flatten() {
        let tail = read(file, Span { offset: start, size: size - start })?;
        let index: Index = tail.chunks_exact(ROW).map(row).collect();
        let ends = index.iter().skip(1).map(|(_, span)| span.offset).chain([start]);
        let mut summed = START;
        for ((_, span), end) in index.iter().zip(ends) {
            spans.push(Span { offset: summed, size: span.size });
            spans.push(Span { offset: span.offset, size: end.saturating_sub(span.offset) });
            summed = summed.saturating_add(span.size);
        }
    }
    spans.retain(|span| span.offset.saturating_add(span.size) <= size);
    spans.sort_unstable();
    spans.dedup();
    Ok(spans)
}

/// By the trailer's offset, and by its count.
fn index_starts(file: &File, size: u64) -> io::Result<[Option<u64>; 2]> {
    let Some(end) = size.checked_sub(TRAILER) else { return Ok([None; 2]) };
    let trailer = read(file, Span { offset: end, size: TRAILER })?;
    let rows_size = number(&trailer[8..]).checked_mul(ROW as u64);
    let starts = [Some(number(&trailer)), rows_size.and_then(|size| end.checked_sub(size))];
    let fits =
        |start: &u64| (START..=end).contains(start) && (end - start).is_multiple_of(ROW as u64);
    Ok(starts.map(|start| start.filter(fits)))
}

/// `bytes` start with a whole one.
pub fn row(bytes: &[u8]) -> (Digest, Span) {
    let span = Span { offset: number(&bytes[32..]), size: number(&bytes[40..]) };
    (Digest(bytes.first_chunk().copied().unwrap_or_default()), span)
}

pub fn row_bytes(digest: Digest, span: Span) -> [u8; ROW] {
    let mut bytes = [0; ROW];
    bytes[..32].copy_from_slice(&digest.0);
    bytes[32..40].copy_from_slice(&span.offset.to_le_bytes());
    bytes[40..].copy_from_slice(&span.size.to_le_bytes());
    bytes
}

fn number(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(bytes.first_chunk().copied().unwrap_or_default())
}

/// Reads the bytes of one object from a pack.
pub fn read(file: &File, span: Span) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; span.size as usize];
    file.read_exact_at(&mut bytes, span.offset)?;
    Ok(bytes)
}

/// Reads a stretch of a file.
pub struct SpanReader<'a>(pub &'a File, pub Span);

impl Read for SpanReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, span) = self;
        let most = span.size.min(buffer.len() as u64) as usize;
        let length = if most == 0 { 0 } else { file.read_at(&mut buffer[..most], span.offset)? };
        span.offset += length as u64;
        span.size -= length as u64;
        Ok(length)
    }
}
