//! A whole index in memory, read from its bytes alone and written back.

use gix_hash::{Kind, ObjectId};

use crate::entries::{self, EXTENDED, PATH_LENGTH};

/// About 1.5 million entries. A few bytes of a compressed index can stand for a long path.
const MOST_BYTES: usize = 256 << 20;
const MOST_EXTENSIONS: usize = 64;
const STAGE: u16 = 0x3000;
/// The kind of a submodule, in the upper bits of a mode.
const GITLINK: u32 = 0o16;

pub struct IndexFile<'a> {
    pub version: u8,
    pub hash: Kind,
    pub entries: Vec<Entry>,
    /// The extensions without which the entries cannot be understood: those of a split or a sparse
    /// index.
    pub required: Vec<&'a [u8]>,
    /// The extension that remembers resolved conflicts, or nothing. All others are caches.
    pub resolved: &'a [u8],
}

/// Two entries are equal whatever their stat data.
#[derive(Clone)]
pub struct Entry {
    pub path: Vec<u8>,
    id: ObjectId,
    mode: u32,
    flags: u16,
    extended_flags: u16,
    stat: [u8; 40],
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        let key = |it: &Self| (it.id, it.mode, it.flags, it.extended_flags);
        self.path == other.path && key(self) == key(other)
    }
}

impl Entry {
    /// The id of its content, if it is a file or a symlink that the work tree is to have. A partial
    /// clone lacks the others.
    pub fn blob(&self) -> Option<ObjectId> {
        (self.mode >> 12 != GITLINK && self.extended_flags == 0).then_some(self.id)
    }

    /// The seconds of the file's ctime and mtime.
    pub fn times(&self) -> [u32; 2] {
        [0, 2].map(|number| u32::from_be_bytes(self.stat.as_chunks().0[number]))
    }

    /// The same entry as `git read-tree` would make it, so that git looks at the file's content.
    pub fn without_stat_data(&self) -> Self {
        let mut stat = [0; 40];
        stat[24..28].copy_from_slice(&self.mode.to_be_bytes());
        Self { stat, ..self.clone() }
    }
}

impl<'a> IndexFile<'a> {
    /// An index does not name its hash, and may lack its checksum. So it has the one hash with
    /// which it can be read.
    pub fn read(data: &'a [u8]) -> Option<Self> {
        Self::read_with(data, Kind::Sha1).xor(Self::read_with(data, Kind::Sha256))
    }

    fn read_with(data: &'a [u8], hash: Kind) -> Option<Self> {
        let (mut entries, mut bytes) = (Vec::new(), 0_usize);
        let extensions = entries::read(data, hash.len_in_bytes(), |entry| {
            bytes = bytes.saturating_add(size_of::<Entry>() + entry.path.len());
            if bytes <= MOST_BYTES {
                entries.push(Entry {
                    path: entry.path.to_vec(),
                    id: ObjectId::from_bytes_or_panic(entry.id),
                    mode: entry.mode,
                    flags: entry.flags,
                    extended_flags: entry.extended_flags,
                    stat: *entry.stat,
                });
            }
        })?;
        if bytes > MOST_BYTES || extensions.each().nth(MOST_EXTENSIONS).is_some() {
            return None;
        }
        let required = extensions.each().filter(|it| !it[0].is_ascii_uppercase()).collect();
        let resolved = extensions.each().find(|it| it.starts_with(b"REUC")).unwrap_or_default();
        Some(Self { version: *data.get(7)?, hash, entries, required, resolved })
    }

    /// Whether the entries tell all, and are in git's order.
    pub fn is_plain(&self) -> bool {
        let stage = |entry: &Entry| entry.flags & STAGE;
        self.required.is_empty()
            && self.entries.first().is_none_or(|first| !first.path.is_empty())
            && self.entries.is_sorted_by(|a, b| {
                a.path < b.path || (a.path == b.path && (1..stage(b)).contains(&stage(a)))
            })
    }

    /// The bytes of a plain index.
    pub fn write(&self) -> Option<Vec<u8>> {
        let is_extended = self.entries.iter().any(|entry| entry.extended_flags != 0);
        let version = self.version.max(if is_extended { 3 } else { 2 });
        let count = u32::try_from(self.entries.len()).ok()?;
        let mut data = [*b"DIRC", [0, 0, 0, version], count.to_be_bytes()].concat();
        let mut last: &[u8] = &[];
        for Entry { path, id, flags, extended_flags, stat, .. } in &self.entries {
            let start = data.len();
            data.extend(stat);
            data.extend(id.as_bytes());
            let flags = flags | path.len().min(PATH_LENGTH.into()) as u16;
            match extended_flags {
                0 => data.extend(flags.to_be_bytes()),
                _ => {
                    data.extend([flags | EXTENDED, *extended_flags].map(u16::to_be_bytes).concat())
                }
            }
            if version == 4 {
                let shared = last.iter().zip(path).take_while(|(a, b)| a == b).count();
                data.extend(varint(last.len() - shared));
                data.extend(&path[shared..]);
                data.push(0);
                last = path;
            } else {
                data.extend(path);
                data.resize(start + (data.len() - start + 1).next_multiple_of(8), 0);
            }
        }
        data.extend(self.resolved);
        let mut hasher = gix_hash::hasher(self.hash);
        hasher.update(&data);
        data.extend(hasher.try_finalize().ok()?.as_bytes());
        Some(data)
    }
}

fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = vec![(value & 0x7f) as u8];
    while value >= 0x80 {
        value = (value >> 7) - 1;
        bytes.insert(0, 0x80 | (value & 0x7f) as u8);
    }
    bytes
}
