//! The entries of git's index, read in one pass and in constant memory.
//!
//! Libraries also decode the extensions, by recursion, and expand every path, so an index that
//! work wrote could overflow the brain's stack or fill its memory. Whatever git could read in two
//! ways is refused here.

/// No longer path can be opened.
const LONGEST_PATH: usize = 4096;
pub const EXTENDED: u16 = 0x4000;
pub const PATH_LENGTH: u16 = 0x0fff;

pub struct Entry<'a> {
    pub path: &'a [u8],
    /// The hash of its blob.
    pub id: &'a [u8],
    pub mode: u32,
    pub size: u32,
    /// In seconds.
    pub mtime: u32,
    /// The ten numbers with which the entry starts: the file's stat data, and among them the mode.
    pub stat: &'a [u8; 40],
    /// The stage and the bit for assume-unchanged, at their places in the entry's flags.
    pub flags: u16,
    /// The bits for intent-to-add and skip-worktree.
    pub extended_flags: u16,
}

impl Entry<'_> {
    pub fn is_gitlink(&self) -> bool {
        self.mode & 0o170_000 == 0o160_000
    }
}

pub struct Extensions<'a> {
    /// The hash that names the other half of a split index.
    pub shared: Option<&'a [u8]>,
    bytes: &'a [u8],
}

impl<'a> Extensions<'a> {
    /// Each extension whole, with its name and its length.
    pub fn each(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut rest = self.bytes;
        std::iter::from_fn(move || rest.split_off(..(number(rest, 4)? as usize).checked_add(8)?))
    }
}

/// Shows each entry to `each`. None if `data` is no valid index, whatever was shown until then.
pub fn read(data: &[u8], hash_size: usize, each: impl FnMut(Entry<'_>)) -> Option<Extensions<'_>> {
    let body = data.get(..data.len().checked_sub(hash_size)?)?;
    let mut cursor = Cursor::new(body, hash_size)?;
    let count = number(body, 8)?;
    cursor.pass(count, each)?;

    // Git's threads go by two tables of offsets, and find the first by its distance from the end.
    let last = body.len().checked_sub(32).filter(|&at| body[at..].starts_with(b"EOIE"));
    if last.is_some_and(|at| number(body, at + 8) != u32::try_from(cursor.at).ok()) {
        return None;
    }
    let (mut shared, mut has_blocks) = (None, false);
    let mut rest = &body[cursor.at..];
    while !rest.is_empty() {
        let (content, after) = rest.get(8..)?.split_at_checked(number(rest, 4)? as usize)?;
        if rest.starts_with(b"link") {
            shared = Some(content.get(..hash_size)?).filter(|id| id.iter().any(|&byte| byte != 0));
        } else if rest.starts_with(b"IEOT") && !std::mem::replace(&mut has_blocks, true) {
            Cursor::new(body, hash_size)?.check_blocks(content.get(4..)?, count)?;
        }
        rest = after;
    }
    Some(Extensions { shared, bytes: &body[cursor.at..] })
}

struct Cursor<'a> {
    body: &'a [u8],
    hash_size: usize,
    /// Version 4 leaves out what a path shares with the one before it.
    compressed: bool,
    at: usize,
    path: Vec<u8>,
}

impl<'a> Cursor<'a> {
    fn new(body: &'a [u8], hash_size: usize) -> Option<Self> {
        let version = number(body, 4).filter(|version| (2..=4).contains(version))?;
        let cursor = Self { body, hash_size, compressed: version == 4, at: 12, path: Vec::new() };
        body.starts_with(b"DIRC").then_some(cursor)
    }

    fn pass(&mut self, count: u32, mut each: impl FnMut(Entry<'_>)) -> Option<()> {
        (0..count).try_for_each(|_| self.entry().map(|(entry, _)| each(entry)))
    }

    /// The next entry, and how many bytes of its path come from the one before.
    fn entry(&mut self) -> Option<(Entry<'_>, usize)> {
        let bytes = &self.body[self.at..];
        let flags = u16::from_be_bytes(*bytes.get(40 + self.hash_size..)?.first_chunk()?);
        let mut start = 40 + self.hash_size + if flags & EXTENDED == 0 { 2 } else { 4 };
        let extended_flags = match flags & EXTENDED {
            0 => 0,
            _ => u16::from_be_bytes(*bytes.get(start - 2..)?.first_chunk()?),
        };
        let mut kept = 0;
        if self.compressed {
            kept = self.path.len().checked_sub(varint(bytes, &mut start)?)?;
        }
        let end = start + memchr::memchr(0, bytes.get(start..)?)?;
        let length = kept + end - start;
        let stated = usize::from(flags & PATH_LENGTH);
        if length > LONGEST_PATH || length.min(PATH_LENGTH.into()) != stated {
            return None;
        }
        self.path.truncate(kept);
        self.path.extend_from_slice(&bytes[start..end]);
        let size = if self.compressed { end + 1 } else { (end + 1).next_multiple_of(8) };
        self.at += bytes.get(..size)?.len();
        let (mtime, mode, size) = (number(bytes, 8)?, number(bytes, 24)?, number(bytes, 36)?);
        let (stat, id) = (bytes.first_chunk()?, &bytes[40..40 + self.hash_size]);
        let flags = flags & !(EXTENDED | PATH_LENGTH);
        Some((Entry { path: &self.path, id, mode, size, mtime, stat, flags, extended_flags }, kept))
    }

    /// Each block must begin where the one before it ends, and with a whole path.
    fn check_blocks(mut self, table: &[u8], mut left: u32) -> Option<()> {
        for block in table.chunks(8) {
            let (offset, count) = (number(block, 0)?, number(block, 4)?);
            left = left.checked_sub(count)?;
            if offset as usize != self.at || self.entry()?.1 != 0 {
                return None;
            }
            self.pass(count.checked_sub(1)?, |_| {})?;
        }
        (left == 0).then_some(())
    }
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *bytes.get(*at)?;
        *at += 1;
        value = value.checked_add((byte & 0x7f).into())?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An index of version 4. Each path is what to strip from the one before, what to add, and its length.
    fn index(paths: &[(u8, &str, u16)], extensions: &[u8]) -> Vec<u8> {
        let mut data = [*b"DIRC", 4_u32.to_be_bytes(), (paths.len() as u32).to_be_bytes()].concat();
        for (strip, rest, length) in paths {
            let parts = [&[0; 60], &length.to_be_bytes()[..], &[*strip], rest.as_bytes(), &[0]];
            data.extend(parts.concat());
        }
        [&data, extensions, &[0; 20]].concat()
    }

    fn paths(data: &[u8]) -> Option<Vec<String>> {
        let mut paths = Vec::new();
        read(data, 20, |entry| paths.push(String::from_utf8_lossy(entry.path).into_owned()))?;
        Some(paths)
    }

    #[test]
    fn paths_are_expanded_and_no_part_of_an_index_passes_for_one() {
        let data = index(&[(0, "a/b", 3), (1, "cd", 4)], b"");
        assert_eq!(paths(&data).unwrap(), ["a/b", "a/cd"]);
        (0..data.len()).for_each(|cut| assert_eq!(paths(&data[..cut]), None, "{cut}"));
        assert_eq!(paths(&index(&[(0, "a/b", 1)], b"")), None);
    }

    #[test]
    fn a_path_cannot_grow_without_end() {
        let part = "a".repeat(3000);
        assert!(paths(&index(&[(0, &part, 3000)], b"")).is_some());
        assert_eq!(paths(&index(&[(0, &part, 3000), (0, &part, PATH_LENGTH)], b"")), None);
    }

    #[test]
    fn a_table_of_offsets_must_agree_with_the_entries() {
        let with_block_at = |offset: u32| {
            let table = [12, 1, offset, 1].map(u32::to_be_bytes).concat();
            paths(&index(&[(0, "a", 1)], &[b"IEOT", &table[..]].concat()))
        };
        assert!(with_block_at(12).is_some());
        assert_eq!(with_block_at(16), None);
    }
}
