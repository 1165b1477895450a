//! Walking a tree quickly: one listing for each folder, and no `stat` for its files.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::num::NonZero;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};
use std::{io, thread};

use hotcell_fs::Stat;
use rustix::fs::{FileType, OFlags, RawDir};
use rustix::io::Errno;

use super::watch::Watch;

/// A tree with fewer folders is done before a thread would have started.
const FOLDERS_ALONE: usize = 48;
const MOST_THREADS: usize = 4;
/// Leaves room below `PATH_MAX` for the names in a folder, and for a longer prefix in the cell.
const LONGEST_PATH: usize = 3500;

pub struct Entry<'a> {
    pub name: &'a OsStr,
    pub kind: FileType,
    pub inode: u64,
}

/// The entries of one folder. Its buffers serve again for the next.
#[derive(Default)]
pub struct Listing {
    names: Vec<u8>,
    entries: Vec<(Range<usize>, FileType, u64)>,
    folder: Option<OwnedFd>,
}

impl Listing {
    pub fn stat(&self, entry: &Entry) -> Option<Stat> {
        Stat::at(self.folder.as_ref()?, entry.name).ok()
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.entries.iter().map(|(name, kind, inode)| Entry {
            name: OsStr::from_bytes(&self.names[name.clone()]),
            kind: *kind,
            inode: *inode,
        })
    }
}

/// How folders are read.
#[derive(Clone, Copy)]
pub struct Scan<'a> {
    /// It gets each folder before that is read, so that no change falls between the two.
    pub watch: Option<&'a Watch>,
    /// Whether to get past modes that lock the owner out.
    pub force: bool,
}

/// What a walk came upon.
#[derive(Default)]
pub struct Finds {
    /// What the caller picked.
    pub picked: Vec<PathBuf>,
    /// Folders that are there but could not be read.
    pub unread: Vec<(PathBuf, io::Error)>,
}

/// Given a folder and its listing, adds to what is picked, and to the folders to enter.
pub trait Sift: Fn(&Path, &Listing, &mut Vec<PathBuf>, &mut Vec<PathBuf>) + Sync {}
impl<T: Fn(&Path, &Listing, &mut Vec<PathBuf>, &mut Vec<PathBuf>) + Sync> Sift for T {}

impl Scan<'_> {
    /// A folder that is gone, or is no folder any more, has no entries.
    pub fn list(&self, folder: &Path, listing: &mut Listing) -> io::Result<()> {
        listing.names.clear();
        listing.entries.clear();
        if folder.as_os_str().len() > LONGEST_PATH {
            return Err(Errno::NAMETOOLONG.into());
        }
        let open = || {
            let handle = hotcell_fs::open(folder, OFlags::RDONLY | OFlags::DIRECTORY)?;
            self.watch.map_or(Ok(()), |watch| watch.add(handle.as_fd(), folder))?;
            Ok(handle)
        };
        let handle = match if self.force { hotcell_fs::forced(folder, open) } else { open() } {
            Ok(handle) => handle,
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(()),
                _ => return Err(error),
            },
        };
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let mut raw = RawDir::new(&handle, &mut buffer);
        while let Some(entry) = raw.next() {
            let entry = match entry {
                Err(Errno::NOENT) => break,
                other => other?,
            };
            let name = entry.file_name().to_bytes();
            let kind = match entry.file_type() {
                _ if name == b"." || name == b".." => continue,
                FileType::Unknown => match Stat::at(&handle, OsStr::from_bytes(name)) {
                    Ok(stat) => stat.kind,
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    Err(error) => return Err(error),
                },
                kind => kind,
            };
            let start = listing.names.len();
            listing.names.extend_from_slice(name);
            listing.entries.push((start..listing.names.len(), kind, entry.ino()));
        }
        listing.folder = Some(handle);
        Ok(())
    }

    pub fn walk(&self, root: &Path, sift: impl Sift) -> Finds {
        self.walk_sparing(0, root, sift)
    }

    /// As [`Self::walk`], but its helpers leave this many `cores` to others.
    pub fn walk_sparing(&self, cores: usize, root: &Path, sift: impl Sift) -> Finds {
        let backlog =
            Backlog { state: Mutex::new((vec![root.to_owned()], 0)), more: Condvar::new() };
        let mut finds = self.work(&backlog, &sift, FOLDERS_ALONE);
        if backlog.lock().0.is_empty() {
            return finds;
        }
        let threads = thread::available_parallelism().map_or(1, NonZero::get);
        let threads = threads.saturating_sub(cores).min(MOST_THREADS);
        thread::scope(|scope| {
            let work = || self.work(&backlog, &sift, usize::MAX);
            let helpers: Vec<_> = (1..threads)
                .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
                .collect();
            let own = work();
            let joined = helpers.into_iter().map(|helper| {
                helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            for part in joined.chain([own]) {
                finds.picked.extend(part.picked);
                finds.unread.extend(part.unread);
            }
        });
        finds
    }

    fn work(&self, backlog: &Backlog, sift: &impl Sift, most: usize) -> Finds {
        let mut finds = Finds::default();
        let mut listing = Listing::default();
        let mut enter = Vec::new();
        for _ in 0..most {
            let Some(folder) = backlog.take() else { break };
            match self.list(&folder, &mut listing) {
                Ok(()) => sift(&folder, &listing, &mut finds.picked, &mut enter),
                Err(error) => finds.unread.push((folder, error)),
            }
            backlog.finish(&mut enter);
        }
        finds
    }
}

/// The folders still to read, and how many are being read.
struct Backlog {
    state: Mutex<(Vec<PathBuf>, usize)>,
    more: Condvar,
}

impl Backlog {
    fn lock(&self) -> std::sync::MutexGuard<'_, (Vec<PathBuf>, usize)> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self) -> Option<PathBuf> {
        let starved = |(folders, busy): &mut (Vec<_>, usize)| folders.is_empty() && *busy > 0;
        let state = self.more.wait_while(self.lock(), starved);
        let (folders, busy) = &mut *state.unwrap_or_else(PoisonError::into_inner);
        folders.pop().inspect(|_| *busy += 1)
    }

    fn finish(&self, found: &mut Vec<PathBuf>) {
        let (folders, busy) = &mut *self.lock();
        // Others wait only while there is nothing to take.
        if folders.is_empty() {
            self.more.notify_all();
        }
        folders.append(found);
        *busy -= 1;
    }
}
