//! A pack's index: a row for each object, and a trailer that says where the rows are.
//!
//! Version 2 sorts the rows by digest, so one can be found without reading the others. Version 1
//! has shorter rows in the order of the objects, which are all raw.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use super::Digest;
use super::record::{self, Checksum, ChunkList, Form, Record};

/// Where a pack's first object starts, after its heading.
pub const START: u64 = 16;
const TRAILER: u64 = 16;
const ROWS_AT_ONCE: u64 = 1024;
/// How many rows a search reads at once. They fill a page.
const WINDOW: u64 = 64;
/// Digests are spread evenly, so a search guesses where one lies. Work chooses the contents, and
/// could crowd their digests together, so after this many guesses the search halves.
const GUESSES: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    One,
    Two,
}

impl Version {
    pub fn heading(self) -> &'static [u8; START as usize] {
        match self {
            Self::One => b"hotcell pack v1\n",
            Self::Two => b"hotcell pack v2\n",
        }
    }

    fn row_size(self) -> u64 {
        match self {
            Self::One => 48,
            Self::Two => 64,
        }
    }
}

/// A stretch of a pack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub offset: u64,
    pub size: u64,
}

/// What an index says of one object.
#[derive(Debug, Clone, Copy)]
pub struct Row {
    pub digest: Digest,
    /// Where its record lies.
    pub span: Span,
    /// The length of the object itself.
    pub size: u64,
    pub checksum: Checksum,
    pub form: Form,
}

impl Row {
    fn parse(bytes: &[u8], version: Version) -> Self {
        let digest = Digest(bytes.first_chunk().copied().unwrap_or_default());
        let span = Span { offset: number(&bytes[32..]), size: number(&bytes[40..]) };
        if version == Version::One {
            let checksum = record::checksum(digest);
            return Self { digest, span, size: span.size, checksum, form: Form::Raw };
        }
        let (size, checksum) = (number(&bytes[48..]), number(&bytes[56..]).to_le_bytes());
        Self { digest, span, size, checksum, form: Form::of(size, span.size) }
    }

    /// Whether it is an object of version 1 that version 2 has in chunks. It may not fit in memory.
    pub fn is_oversized(&self) -> bool {
        self.form == Form::Raw && self.size > record::LARGEST_CHUNK as u64
    }

    /// Reads the record, unless it is damaged. That says nothing of a list's chunks.
    pub fn record(&self, file: &File) -> io::Result<Option<Record<'static>>> {
        let Self { digest, size, checksum, .. } = *self;
        let bytes = read(file, self.span)?;
        let hash = Digest::of(&bytes);
        let is_sound = record::checksum(hash) == checksum
            && match self.form {
                Form::Raw => hash == digest,
                Form::Compressed => record::decompress(&bytes)
                    .is_ok_and(|it| it.len() as u64 == size && Digest::of(&it) == digest),
                Form::Chunks => ChunkList::parse(&bytes)
                    .is_some_and(|it| (it.digest, it.size) == (digest, size)),
            };
        Ok(is_sound.then(|| Record { digest, size, bytes: bytes.into(), checksum }))
    }

    /// Whether the record can be read and is not damaged.
    pub fn is_sound(&self, file: &File) -> bool {
        if !self.is_oversized() {
            return matches!(self.record(file), Ok(Some(_)));
        }
        let read = Digest::of_stream(SpanReader(file, self.span), self.size, |_| Ok(()));
        read.is_ok_and(|found| found == (self.digest, self.size))
    }
}

/// Sorts `rows`, and returns the index and the trailer of a pack whose objects end at `end`.
pub fn tail(rows: &mut [Row], end: u64) -> Vec<u8> {
    rows.sort_unstable_by_key(|row| row.digest);
    let mut tail = Vec::with_capacity(rows.len() * Version::Two.row_size() as usize + 16);
    for row in &*rows {
        tail.extend_from_slice(&row.digest.0);
        let numbers = [row.span.offset, row.span.size, row.size].map(u64::to_le_bytes);
        tail.extend_from_slice(numbers.as_flattened());
        tail.extend_from_slice(&row.checksum);
    }
    tail.extend_from_slice([end, rows.len() as u64].map(u64::to_le_bytes).as_flattened());
    tail
}

/// Where a pack's rows lie.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    pub version: Version,
    pub start: u64,
    pub count: u64,
}

impl Layout {
    /// Reads the trailer. Its two numbers agree for the rows of one version, unless it is damaged.
    pub fn of(file: &File) -> io::Result<Option<Self>> {
        let likely = Self::likely(file)?;
        Ok(likely.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0]))
    }

    /// For each version, the layout by the trailer's offset and the one by its count, if they fit.
    pub fn likely(file: &File) -> io::Result<Vec<Self>> {
        let Some(end) = file.metadata()?.len().checked_sub(TRAILER) else { return Ok(Vec::new()) };
        let mut trailer = [0; TRAILER as usize];
        file.read_exact_at(&mut trailer, end)?;
        let mut layouts = Vec::new();
        for version in [Version::Two, Version::One] {
            let row = version.row_size();
            let counted = number(&trailer[8..]).checked_mul(row).and_then(|it| end.checked_sub(it));
            for start in [Some(number(&trailer)), counted].into_iter().flatten() {
                if (START..=end).contains(&start) && (end - start).is_multiple_of(row) {
                    layouts.push(Self { version, start, count: (end - start) / row });
                }
            }
        }
        Ok(layouts)
    }

    /// Reads every row, and checks none.
    pub fn rows(&self, file: &File) -> io::Result<Vec<Row>> {
        let mut rows = Vec::with_capacity(self.count as usize);
        for first in (0..self.count).step_by(ROWS_AT_ONCE as usize) {
            rows.extend(self.some_rows(file, first, self.count.min(first + ROWS_AT_ONCE))?);
        }
        Ok(rows)
    }

    fn some_rows(&self, file: &File, first: u64, end: u64) -> io::Result<Vec<Row>> {
        let size = self.version.row_size();
        let mut bytes = vec![0; ((end - first) * size) as usize];
        file.read_exact_at(&mut bytes, self.start + first * size)?;
        Ok(bytes.chunks_exact(size as usize).map(|row| Row::parse(row, self.version)).collect())
    }

    /// Finds a row of a sorted index in the file, with two or three reads.
    pub fn search(&self, file: &File, digest: &Digest) -> io::Result<Option<Row>> {
        let key = |digest: &Digest| u128::from(u64::from_be_bytes(record::checksum(*digest)));
        let (mut low, mut high, mut low_key, mut high_key) = (0, self.count, 0, 1_u128 << 64);
        let mut guesses = 0;
        while low < high {
            let ahead = match high_key.checked_sub(low_key) {
                Some(width @ 1..) if guesses < GUESSES => {
                    (key(digest).saturating_sub(low_key) * u128::from(high - low) / width) as u64
                }
                _ => (high - low) / 2,
            };
            let first = (low + ahead.saturating_sub(WINDOW / 2)).min(high.saturating_sub(WINDOW));
            let (first, end) = (first.max(low), high.min(first.max(low) + WINDOW));
            let rows = self.some_rows(file, first, end)?;
            match rows.binary_search_by(|row| row.digest.cmp(digest)) {
                Ok(at) => return Ok(Some(rows[at])),
                Err(0) => (high, high_key) = (first, key(&rows[0].digest)),
                Err(at) if at == rows.len() => (low, low_key) = (end, key(&rows[at - 1].digest)),
                Err(_) => break,
            }
            guesses += 1;
        }
        Ok(None)
    }
}

/// Reads and checks a pack's whole index. The rows come in the order of the objects. None if the
/// index is damaged.
pub fn read_index(file: &File, name: Digest) -> io::Result<Option<(Version, Vec<Row>)>> {
    let Some(layout) = Layout::of(file)? else { return Ok(None) };
    let size = layout.count * layout.version.row_size() + TRAILER;
    let tail = SpanReader(file, Span { offset: layout.start, size });
    if Digest::of_stream(tail, size, |_| Ok(()))?.0 != name {
        return Ok(None);
    }
    let mut rows = layout.rows(file)?;
    let is_sorted = layout.version == Version::One || rows.is_sorted_by(|a, b| a.digest < b.digest);
    rows.sort_unstable_by_key(|row| row.span);
    let follow =
        |end: u64, row: &Row| end.checked_add(row.span.size).filter(|_| end == row.span.offset);
    let is_whole = is_sorted && rows.iter().try_fold(START, follow) == Some(layout.start);
    Ok(is_whole.then_some((layout.version, rows)))
}

fn number(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(bytes.first_chunk().copied().unwrap_or_default())
}

/// Reads a stretch of a pack. A damaged row may ask for any size, which takes no memory.
pub fn read(file: &File, span: Span) -> io::Result<Vec<u8>> {
    if span.size > record::LARGEST_CHUNK as u64 && span.size > file.metadata()?.len() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut bytes = vec![0; span.size as usize];
    file.read_exact_at(&mut bytes, span.offset)?;
    Ok(bytes)
}

/// Reads a stretch of a file.
pub struct SpanReader<'a>(pub &'a File, pub Span);

impl SpanReader<'_> {
    /// Hands the stretch to `sink`, a chunk's length at a time.
    pub fn each_piece(mut self, mut sink: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut buffer = vec![0; record::LARGEST_CHUNK];
        while let length @ 1.. = self.read(&mut buffer)? {
            sink(&buffer[..length])?;
        }
        Ok(())
    }
}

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
