//! Snapshots of SQLite databases that are being written.
//!
//! The copy is made under the locks of an ordinary reader. With those held, the database file
//! stands still and its write-ahead log only grows, so the two together are what a crash would
//! have left, which SQLite recovers from. Writers to a log carry on meanwhile.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hotcell_protocol::message::Node;
use nix::fcntl::{FcntlArg, fcntl};

use crate::node::{self, alike};
use crate::scope::STAGED_PREFIX;
use crate::{Found, Staged, Tree};

const MAGIC: [u8; 16] = *b"SQLite format 3\0";
/// The start and length of the bytes that a reader locks in the database.
const SHARED: (i64, i64) = (0x4000_0002, 510);
/// In the shared memory, the first two readers' locks. One stops a checkpoint, and the other a
/// restart of the log.
const READERS: (i64, i64) = (123, 2);
const PATIENCE: Duration = Duration::from_secs(1);

/// One file of a database as it was, and its bytes.
type Snapshot = (Node, Staged);
pub type Snapshots = HashMap<PathBuf, Snapshot>;

/// The database that `path` would belong to, going by its name.
pub fn database_of(path: &Path) -> PathBuf {
    let bytes = path.as_os_str().as_bytes();
    let stem = bytes.strip_suffix(b"-wal").or_else(|| bytes.strip_suffix(b"-journal"));
    OsStr::from_bytes(stem.unwrap_or(bytes)).into()
}

/// The paths of a database, its write-ahead log and its rollback journal.
pub fn database_files(database: &Path) -> [PathBuf; 3] {
    ["", "-wal", "-journal"].map(|suffix| with_suffix(database, suffix))
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

impl Tree {
    /// Copies each database that has a file in `found`, and has `found` describe the copies.
    pub(crate) fn take_snapshots(&mut self, found: &mut Found) {
        let mut due: BTreeSet<_> = found.keys().map(|path| database_of(path)).collect();
        due.append(&mut self.busy_databases);
        for database in due {
            let paths = database_files(&database);
            paths.iter().for_each(|path| drop(self.snapshots.remove(path)));
            let Ok(file) = node::open_file(&self.root, &database) else { continue };
            if !self.scope.holds(&database) || head(&file) != Some(MAGIC) {
                continue;
            }
            let Ok(Some(copies)) = self.snapshot(&file, &paths) else {
                self.busy_databases.insert(database);
                continue;
            };
            for (path, copy) in paths.into_iter().zip(copies) {
                self.notice(&path, copy.as_ref().map(|(node, _)| node.clone()), found);
                self.snapshots.extend(copy.map(|copy| (path, copy)));
            }
        }
    }

    /// Gives `None` if the database did not stand still.
    fn snapshot(
        &self,
        file: &File,
        paths: &[PathBuf; 3],
    ) -> io::Result<Option<Vec<Option<Snapshot>>>> {
        let open = |path: &Path| match node::open_file(&self.root, path) {
            Err(cause) if hotcell_fs::is_absence(&cause) => Ok(None),
            opened => opened.map(Some),
        };
        let mut locked = share(file, SHARED);
        // After that lock, which keeps the last writer from removing it.
        let memory = open(&with_suffix(&paths[0], "-shm"))?;
        locked &= memory.as_ref().is_none_or(|memory| share(memory, READERS));

        let mut copies = Vec::new();
        for path in paths {
            copies.push(open(path)?.map(|file| self.copy(&file)).transpose()?.flatten());
        }
        // A program that keeps the database to itself leaves no lock to take, so all must stand still.
        let may_move = [false, locked && memory.is_some(), locked];
        for ((path, copy), may_move) in paths.iter().zip(&copies).zip(may_move) {
            let now = node::node_beneath(&self.root, path)?;
            if !may_move && !alike(now.as_ref(), copy.as_ref().map(|(node, _)| node)) {
                return Ok(None);
            }
        }
        // A restart that began before our locks shows in the log's header, which is written first.
        let copied = copies[1].as_ref().and_then(|(_, copy)| head::<32>(copy.file()));
        let is_one_log = copied == open(&paths[1])?.as_ref().and_then(head);
        Ok(is_one_log.then_some(copies))
    }

    fn copy(&self, file: &File) -> io::Result<Option<Snapshot>> {
        let Some(node) = node::node_of(file)? else { return Ok(None) };
        node::wait_out_tick(&node);
        let copy = Staged::new(self.root.clone(), STAGED_PREFIX, 0o600)?;
        let size = io::copy(&mut file.take(node.size), &mut copy.file())?;
        Ok(Some((Node { size, ..node }, copy)))
    }
}

fn head<const N: usize>(file: &File) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, 0).ok().map(|()| bytes)
}

/// Takes a shared lock, which lasts until `file` is closed.
fn share(file: &File, (start, length): (i64, i64)) -> bool {
    let lock = libc::flock {
        l_type: libc::F_RDLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start,
        l_len: length,
        l_pid: 0,
    };
    let begun = Instant::now();
    while fcntl(file, FcntlArg::F_OFD_SETLK(&lock)).is_err() {
        if begun.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    true
}
