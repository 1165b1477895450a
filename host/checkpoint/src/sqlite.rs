//! What an undo must know of SQLite, whose databases are several files each.
//!
//! A commit goes to the write-ahead log, `NAME-wal`, and SQLite moves it into the database whenever
//! it likes, such as when a server ends. `NAME-shm` is an index of that log, which SQLite makes anew.
//! Work wrote these files, so they are read here and never by SQLite itself.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

pub const LOG: &str = "-wal";
pub const INDEX: &str = "-shm";
pub const ROLLBACK_JOURNAL: &str = "-journal";
pub const BESIDE: [&str; 3] = [LOG, INDEX, ROLLBACK_JOURNAL];

const LOG_HEADER: usize = 32;
const FRAME_HEADER: usize = 24;

/// Returns the file of `database` that has this `ending`.
pub fn beside(database: &Path, ending: &str) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(ending);
    path.into()
}

/// Returns the database that `path` would belong to, if it has this `ending`.
pub fn database_of<'a>(path: &'a Path, ending: &str) -> Option<&'a Path> {
    let name = path.as_os_str().as_bytes().strip_suffix(ending.as_bytes())?;
    Some(Path::new(OsStr::from_bytes(name))).filter(|_| !name.ends_with(b"/") && !name.is_empty())
}

/// Goes through the names of all files of the database that `path` would be, or would belong to.
pub fn files_with(path: &Path) -> impl Iterator<Item = PathBuf> {
    let database = BESIDE.iter().find_map(|it| database_of(path, it)).unwrap_or(path);
    [""].iter().chain(&BESIDE).map(move |ending| beside(database, ending))
}

/// Whether the regular file at `path` is a log or a journal that SQLite would apply.
pub fn has_pages(path: &Path) -> bool {
    matches!(start_of(path).map(u32::from_be_bytes), Some(0x377f_0682 | 0x377f_0683 | 0xd9d5_05f9))
}

pub fn is_database(path: &Path) -> bool {
    start_of(path) == Some(*b"SQLite format 3\0")
}

fn start_of<const N: usize>(path: &Path) -> Option<[u8; N]> {
    let (file, mut start) = (hotcell_fs::open(path, OFlags::PATH), [0; N]);
    file.and_then(hotcell_fs::reopen).ok()?.read_exact(&mut start).ok().map(|()| start)
}

/// Returns `database` as it is once the commits in its `log` are moved there.
pub fn with_log(mut database: Vec<u8>, log: &[u8]) -> Option<Vec<u8>> {
    let Some((header, frames)) = log.split_at_checked(LOG_HEADER) else { return Some(database) };
    let word = |bytes: &[u8], at: usize| {
        u32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]) as usize
    };
    let page = word(header, 8);
    // A log is written over from its start, each time with other salts.
    let is_current = |frame: &&[u8]| frame[8..16] == header[16..24];
    let frames = Vec::from_iter(frames.chunks_exact(FRAME_HEADER + page).take_while(is_current));
    // The last frame of a commit has the number of the database's pages.
    let Some(last) = frames.iter().rposition(|it| word(it, 4) > 0) else { return Some(database) };
    let size =
        word(frames[last], 4).checked_mul(page).filter(|it| *it <= database.len() + log.len());
    database.resize(size?, 0);
    for frame in &frames[..=last] {
        let start = word(frame, 0).checked_sub(1)?.checked_mul(page)?;
        if let Some(room) = database.get_mut(start..start + page) {
            room.copy_from_slice(&frame[FRAME_HEADER..]);
        }
    }
    Some(database)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of pages of two bytes. Each frame has its page's number, the size if it commits, and a salt.
    fn log(frames: &[(u32, u32, u32, &[u8; 2])]) -> Vec<u8> {
        let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|it| it.to_be_bytes()));
        let mut log = words(&[0x377f_0682, 3_007_000, 2, 0, 7, 7, 0, 0]);
        for &(number, size, salt, page) in frames {
            log.extend([&words(&[number, size, salt, salt, 0, 0])[..], page].concat());
        }
        log
    }

    #[test]
    fn only_the_commits_of_the_present_log_count() {
        let moved = |frames| with_log(b"aabb".to_vec(), &log(frames));
        let (first, second) = ((1, 0, 7, b"AA"), (3, 3, 7, b"CC"));
        let [whole, open, stale] = [
            [first, second, (2, 3, 7, b"BB")],
            [first, second, (2, 0, 7, b"BB")],
            [(1, 1, 6, b"AA"); 3],
        ];
        assert_eq!(moved(&whole).unwrap(), b"AABBCC");
        assert_eq!(moved(&open).unwrap(), b"AAbbCC");
        assert_eq!(moved(&stale).unwrap(), b"aabb");
        assert_eq!(moved(&[(1, u32::MAX, 7, b"AA")]), None);
    }
}
