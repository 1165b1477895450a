//! The commits that branches, remote-tracking refs and stashes point at.
//!
//! To miss one of the host's tips is safe: it vouches later, or never. To miss a cell's is not. So
//! the host's are read strictly, and a cell's as liberally as git might.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Instant;

use gix_hash::ObjectId;
use hotcell_fs::{Identity, Stat};
use rustix::fs::{Dir, FileType, OFlags};

use super::remotes::Doubted;

const LARGEST_REF: u64 = 4 << 10;
const LARGEST_LIST: u64 = 64 << 20;
const MOST_LOOSE: usize = 50_000;
const DEEPEST: usize = 32;
/// Up to this many loose refs are read before each write of a new id.
const FEW: usize = 64;
/// More are left alone for this many times as long as it took to read them.
const REST: u32 = 10;

/// Reads the refs of one repository again and again.
#[derive(Default)]
pub struct Tips {
    /// `packed-refs` as it was last read.
    packed: Option<Stat>,
    rests_until: Option<Instant>,
}

impl Tips {
    /// False for a while after many refs were read, so that a large fetch is not quadratic.
    pub fn are_due(&self) -> bool {
        self.rests_until.is_none_or(|end| Instant::now() >= end)
    }

    /// The present tips of the folder with this `identity`, without packed ones given before.
    pub fn read(&mut self, common: &Path, identity: Identity, doubted: &Doubted) -> Vec<ObjectId> {
        let start = Instant::now();
        let is_same = |root: &OwnedFd| Stat::of(root).is_ok_and(|stat| stat.identity == identity);
        let Some(root) = hotcell_fs::open(common, OFlags::PATH).ok().filter(is_same) else {
            return Vec::new();
        };
        // Git packs a ref before it removes the loose file, so the loose ones go first.
        let (mut ids, mut seen) = (Vec::new(), 0);
        for folder in ["refs/heads", "refs/remotes"] {
            read_loose(&root, (folder.as_ref(), folder.as_ref()), doubted, &mut seen, &mut ids);
        }
        self.rests_until = (seen > FEW).then(|| Instant::now() + start.elapsed() * REST);
        if !doubted.has(b"refs/stash") {
            ids.extend(loose(&root, "refs/stash".as_ref()));
            ids.extend(surely_in(
                &content(&root, "logs/refs/stash".as_ref(), LARGEST_LIST),
                doubted,
            ));
        }
        let packed = Stat::at(&root, "packed-refs".as_ref()).ok();
        if std::mem::replace(&mut self.packed, packed) != packed {
            ids.extend(surely_in(&content(&root, "packed-refs".as_ref(), LARGEST_LIST), doubted));
        }
        ids
    }
}

/// The folder has this `name` in its `parent`, and this `whole` one.
fn read_loose(
    parent: &OwnedFd,
    (name, whole): (&Path, &Path),
    doubted: &Doubted,
    seen: &mut usize,
    ids: &mut Vec<ObjectId>,
) -> Option<()> {
    let folder = hotcell_fs::open_beneath(parent, name, OFlags::RDONLY | OFlags::DIRECTORY).ok()?;
    for entry in Dir::read_from(&folder).ok()?.map_while(Result::ok) {
        let name = entry.file_name().to_bytes();
        if name.starts_with(b".") || name.ends_with(b".lock") {
            continue;
        }
        *seen = Some(*seen + 1).filter(|seen| *seen <= MOST_LOOSE)?;
        let name = Path::new(std::ffi::OsStr::from_bytes(name));
        let whole = whole.join(name);
        if doubted.has(whole.as_os_str().as_bytes()) {
            continue;
        }
        if entry.file_type() != FileType::Directory {
            ids.extend(loose(&folder, name));
        }
        if entry.file_type() != FileType::RegularFile && whole.iter().count() < DEEPEST {
            read_loose(&folder, (name, &whole), doubted, seen, ids);
        }
    }
    Some(())
}

fn loose(folder: &OwnedFd, name: &Path) -> Option<ObjectId> {
    ObjectId::from_hex(content(folder, name, LARGEST_REF).trim_ascii_end()).ok()
}

fn content(folder: &OwnedFd, name: &Path, limit: u64) -> Vec<u8> {
    let file = hotcell_fs::open_file(folder.as_fd(), name).ok().flatten();
    file.and_then(|file| hotcell_fs::read_whole(&file, limit).ok()).unwrap_or_default()
}

/// The tips in a loose ref, a reflog or `packed-refs`. Tags are left out, as a cell may write them
/// unannounced.
pub fn surely_in(text: &[u8], doubted: &Doubted) -> Vec<ObjectId> {
    let counts = |line: &&[u8]| !is_other_ref(line) && !doubted.has(split_digits(line).1);
    lines(text).filter(counts).flat_map(leading_ids).collect()
}

/// As [`surely_in`], but git takes the start of a loose ref for its id, whatever follows.
pub fn possibly_in(text: &[u8]) -> Vec<ObjectId> {
    let first = lines(text).take(1).filter(|line| is_other_ref(line));
    first.flat_map(leading_ids).chain(surely_in(text, &Doubted::default())).collect()
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
}

/// Whether this is a line of `packed-refs` for a ref that vouches for nothing.
fn is_other_ref(line: &[u8]) -> bool {
    let name = split_digits(line).1.strip_prefix(b"refs/");
    let starts: [&[u8]; 3] = [b"heads/", b"remotes/", b"stash"];
    name.is_some_and(|name| !starts.iter().any(|start| name.starts_with(start)))
}

/// A line of a reflog starts with two ids.
fn leading_ids(line: &[u8]) -> impl Iterator<Item = ObjectId> {
    let id = |digits: &[u8]| ObjectId::from_hex(&digits.to_ascii_lowercase()).ok();
    let (first, rest) = split_digits(line);
    let ids = [id(first), id(first).and_then(|_| id(split_digits(rest).0))];
    ids.into_iter().flatten().filter(|id| !id.is_null())
}

/// The hexadecimal digits at the start of `text`, and what follows the byte after them.
fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    let count = text.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
    (&text[..count], text.get(count + 1..).unwrap_or_default())
}
