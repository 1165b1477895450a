//! An object as a pack holds it: its own bytes, a zstd frame, or the list of its chunks.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io;

use zstd::bulk::{Compressor, Decompressor};

use super::Digest;

/// No chunk is larger, and every larger object is in chunks.
pub const LARGEST_CHUNK: usize = 256 << 10;
/// A call waits for its checkpoint, so speed counts for more than size.
const LEVEL: i32 = 1;
/// A frame's own headers would take up what a smaller object could save.
const SMALLEST_COMPRESSED: usize = 64;

thread_local! {
    // Making a context takes longer than a small object does.
    static COMPRESSOR: RefCell<Option<Compressor<'static>>> = const { RefCell::new(None) };
    static DECOMPRESSOR: RefCell<Option<Decompressor<'static>>> = const { RefCell::new(None) };
}

/// How an object is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Raw,
    Compressed,
    Chunks,
}

impl Form {
    /// The form of an object of `size` bytes that takes `stored` bytes in a pack of version 2.
    pub fn of(size: u64, stored: u64) -> Self {
        if size > LARGEST_CHUNK as u64 {
            Self::Chunks
        } else if size == stored {
            Self::Raw
        } else {
            Self::Compressed
        }
    }
}

/// The start of the hash of a record's bytes. A frame has bits that its content does not depend on,
/// so the object's digest alone would miss some damage.
pub type Checksum = [u8; 8];

pub fn checksum(digest: Digest) -> Checksum {
    digest.0.first_chunk().copied().unwrap_or_default()
}

/// An object that is ready to be appended to a pack.
pub struct Record<'a> {
    pub digest: Digest,
    /// The length of the object itself.
    pub size: u64,
    pub bytes: Cow<'a, [u8]>,
    pub checksum: Checksum,
}

impl<'a> Record<'a> {
    /// `content` has this digest, and at most [`LARGEST_CHUNK`] bytes.
    pub fn of(digest: Digest, content: &'a [u8]) -> io::Result<Self> {
        let size = content.len() as u64;
        let frame = (content.len() >= SMALLEST_COMPRESSED).then(|| compress(content));
        Ok(match frame.transpose()?.filter(|frame| frame.len() < content.len()) {
            Some(frame) => Self::encoded(digest, size, frame),
            None => Self { digest, size, bytes: content.into(), checksum: checksum(digest) },
        })
    }

    pub fn encoded(digest: Digest, size: u64, bytes: Vec<u8>) -> Self {
        Self { digest, size, checksum: checksum(Digest::of(&bytes)), bytes: bytes.into() }
    }
}

fn compress(content: &[u8]) -> io::Result<Vec<u8>> {
    COMPRESSOR.with_borrow_mut(|context| match context {
        Some(context) => context.compress(content),
        none => none.insert(Compressor::new(LEVEL)?).compress(content),
    })
}

/// Fails if the frame is damaged, or holds more than a chunk may.
pub fn decompress(frame: &[u8]) -> io::Result<Vec<u8>> {
    DECOMPRESSOR.with_borrow_mut(|context| match context {
        Some(context) => context.decompress(frame, LARGEST_CHUNK),
        none => none.insert(Decompressor::new()?).decompress(frame, LARGEST_CHUNK),
    })
}

/// The chunks of a large object, in order. Its record names the object and ends with its own hash,
/// so that a repair can recognise it without an index.
#[derive(Debug, PartialEq, Eq)]
pub struct ChunkList {
    /// The hash of the whole object.
    pub digest: Digest,
    /// The length of the whole object.
    pub size: u64,
    /// Each is an object of its own.
    pub chunks: Vec<Digest>,
}

impl ChunkList {
    /// Reads the record of a list, unless it is damaged.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (digest, rest) = unsealed(bytes)?.split_first_chunk()?;
        let (size, rest) = rest.split_first_chunk()?;
        let (size, chunks) = (u64::from_le_bytes(*size), digests(rest)?);
        (size > LARGEST_CHUNK as u64).then_some(Self { digest: Digest(*digest), size, chunks })
    }

    pub(super) fn record(&self) -> Record<'static> {
        let mut bytes = [&self.digest.0[..], &self.size.to_le_bytes()].concat();
        bytes.extend(self.chunks.iter().flat_map(|chunk| chunk.0));
        Record::encoded(self.digest, self.size, sealed(bytes))
    }
}

/// Appends the hash of `bytes` to them.
pub fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(Digest::of(&bytes).0);
    bytes
}

/// What was given to [`sealed`], unless it is damaged.
pub fn unsealed(bytes: &[u8]) -> Option<&[u8]> {
    let (body, seal) = bytes.split_last_chunk()?;
    (Digest::of(body).0 == *seal).then_some(body)
}

/// Reads digests that lie end to end.
pub fn digests(bytes: &[u8]) -> Option<Vec<Digest>> {
    let (whole, rest) = bytes.as_chunks();
    rest.is_empty().then(|| whole.iter().copied().map(Digest).collect())
}
