//! Reads the files that changed into a pack, on several threads if they are many.

use std::fs::File;
use std::io;
use std::num::NonZero;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use hotcell_fs::Stat;
use hotcell_guard::is_stand_in;
use hotcell_policy::format_size;
use hotcell_store::{Digest, PackWriter, Why, Writer};
use hotcell_text::escaped_path;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::nodes::{Content, Node};
use super::stamp::Stamp;
use super::survey::Scope;

/// A workspace of data, or of sparse files, must not fill the disk with one checkpoint.
pub const MOST_READ: u64 = 8 << 30;
const TRIES: usize = 4;
/// Less is done before a thread would have started.
const FILES_A_THREAD: usize = 64;
const MOST_THREADS: usize = 4;

pub struct Unread {
    pub path: PathBuf,
    pub size: u64,
    /// If it is private by name, how it must look for its bytes to be no secret.
    pub known: Option<Stat>,
    pub included: bool,
}

pub struct Reading<'a> {
    pub root: &'a OwnedFd,
    pub scope: &'a Scope,
    pub writer: &'a Writer,
    pub pack: Mutex<&'a mut PackWriter>,
    /// A larger file is left out.
    pub largest: u64,
}

impl Reading<'_> {
    /// Each file with what is there now, if anything is.
    pub fn run(self, files: &[Unread]) -> Result<Vec<(&Unread, Option<Node>)>> {
        ensure!(
            files.iter().map(|file| file.size).fold(0, u64::saturating_add) <= MOST_READ,
            "the files that are new or changed hold over {}; add data and build folders to .gitignore",
            format_size(MOST_READ)
        );
        let next = AtomicUsize::new(0);
        let work = || -> Result<Vec<_>> {
            let (mut nodes, mut buffer) = (Vec::new(), Vec::new());
            while let Some(file) = files.get(next.fetch_add(1, Ordering::Relaxed)) {
                let node = self.file(file, &mut buffer);
                nodes.push((
                    file,
                    node.inspect_err(|_| next.store(files.len(), Ordering::Relaxed))?,
                ));
            }
            Ok(nodes)
        };
        let mut threads = (files.len() / FILES_A_THREAD).min(MOST_THREADS);
        if threads > 1 {
            threads = threads.min(thread::available_parallelism().map_or(1, NonZero::get));
        }
        thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let others: Vec<_> = (1..threads).filter_map(spawn).collect();
            let mut nodes = work()?;
            for other in others {
                nodes.extend(other.join().map_err(|_| anyhow!("a reader of files failed"))??);
            }
            Ok(nodes)
        })
    }

    pub fn file(&self, unread: &Unread, buffer: &mut Vec<u8>) -> Result<Option<Node>> {
        let left_out = |why| Ok(Some(Node::LeftOut(why)));
        let unreadable = || format!("cannot read {}", escaped_path(&unread.path));
        for _ in 0..TRIES {
            let file = match self.open(&unread.path) {
                Ok(Some(file)) => file,
                Ok(None) => continue,
                Err(error) => match Errno::from_io_error(&error) {
                    Some(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
                    Some(Errno::ACCESS | Errno::PERM) => return left_out(Why::Unreadable),
                    // A symlink or a socket has taken its place, or it is under a lease.
                    Some(Errno::LOOP | Errno::NXIO | Errno::AGAIN) => continue,
                    _ => return Err(error).with_context(unreadable),
                },
            };
            let stat = Stat::of(&file).with_context(unreadable)?;
            let stamp = Stamp::of(&stat);
            let is_racy = stamp.is_racy();
            let is_secret = match &unread.known {
                Some(known) => stat != *known,
                None => !unread.included && self.scope.privacy.was_private(&stat),
            };
            if !stat.kind.is_file() {
                continue;
            } else if is_stand_in(&stat) {
                return Ok(None);
            } else if is_secret {
                return left_out(Why::Private);
            } else if stat.size > self.largest {
                return left_out(Why::TooLarge);
            } else if let Some(digest) = self
                .store(&file, &stat, buffer)
                .with_context(|| format!("cannot store {}", escaped_path(&unread.path)))?
            {
                let mode = stat.mode & 0o777;
                return Ok(Some(Node::File(Content { mode, digest, stamp, is_racy })));
            }
        }
        left_out(Why::Unstable)
    }

    /// The survey has just seen a regular file at `path`, so this spares the calls that would ask
    /// again before opening. The caller finds out if something else has taken its place.
    fn open(&self, path: &Path) -> io::Result<Option<File>> {
        match hotcell_fs::open_beneath(self.root, path, OFlags::RDONLY) {
            Err(error) if hotcell_fs::is_refusal(&error) => {
                hotcell_fs::open_own_file(self.root, path)
            }
            file => Ok(Some(file?.into())),
        }
    }

    /// None if it changed meanwhile, and then nothing that names it is stored.
    fn store(&self, file: &File, stat: &Stat, buffer: &mut Vec<u8>) -> io::Result<Option<Digest>> {
        let is_unchanged = || Stat::of(file).is_ok_and(|now| Stamp::of(&now) == Stamp::of(stat));
        PackWriter::add_shared(
            &self.pack,
            self.writer.objects(),
            file,
            stat.size,
            buffer,
            is_unchanged,
        )
    }
}
