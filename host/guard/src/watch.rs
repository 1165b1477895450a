//! A feed of the names that change in a set of folders.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use hotcell_fs::{Drained, Event, Feed};
use hotcell_record::Change;
use rustix::fs::Access;
use rustix::fs::inotify::{ReadFlags, WatchFlags};
use rustix::io::Errno;

/// No event for each write or open, so that builds stay fast.
const EVENTS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::EXCL_UNLINK);

/// What is known of a name that may have changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    /// It was in a listing, or is due another look. A folder's content is accounted for.
    Seen,
    /// It was made or removed. A file may still be being written.
    Opened,
    /// It was written and closed, or it arrived whole by a rename.
    Closed,
}

#[derive(Default)]
pub struct Batch {
    /// Each name with its latest trigger.
    pub changed: BTreeMap<PathBuf, Trigger>,
    /// Each name with what its first event says became of it, if it is still there.
    pub first: BTreeMap<PathBuf, Change>,
    /// How often each was closed after writing, or arrived by a rename.
    pub closes: HashMap<PathBuf, u32>,
    /// The files of [`Watch::add_file`] that may have gained a name.
    pub relinked: BTreeSet<PathBuf>,
    /// Events were dropped, so only a scan can tell what changed.
    pub overflowed: bool,
}

pub struct Watch {
    feed: Option<Feed>,
    incomplete: AtomicBool,
    /// A folder given to `wake_for` got no watch.
    deaf: AtomicBool,
    /// Events were drained since `take_stirred`.
    stirred: bool,
}

impl Watch {
    pub fn new() -> Self {
        let feed = Feed::new();
        Self { incomplete: feed.is_none().into(), feed, deaf: false.into(), stirred: false }
    }

    /// Readable when there is something to drain.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.feed.as_ref().map(AsFd::as_fd)
    }

    /// Whether some folder has no watch, because the user's share of them ran out.
    pub fn is_incomplete(&self) -> bool {
        self.incomplete.load(Ordering::Relaxed)
    }

    /// Reports changes in the open `folder` from now on, under `path`.
    pub fn add(&self, folder: BorrowedFd<'_>, path: &Path) -> std::io::Result<()> {
        let Some(feed) = &self.feed else { return Ok(()) };
        match feed.add(folder, path, EVENTS | WatchFlags::MASK_ADD) {
            Ok(()) => {}
            Err(Errno::ACCESS) => return Err(Errno::ACCESS.into()),
            Err(_) => self.incomplete.store(true, Ordering::Relaxed),
        }
        Ok(())
    }

    /// Reports when the file at `path` may have gained a name, which its folder does not hear of.
    pub fn add_file(&self, path: &Path) {
        let events = WatchFlags::ATTRIB | WatchFlags::DONT_FOLLOW | WatchFlags::MASK_ADD;
        if let Some(Err(error)) = self.feed.as_ref().map(|feed| feed.add_file(path, events)) {
            tracing::debug!(?path, %error, "cannot watch");
        }
    }

    /// Makes a change in any of `folders` wake the reader, without reporting it. So does the coming
    /// of one, and the going of a folder above one. Either calls for another `wake_for`.
    pub fn wake_for<'a>(&self, folders: impl IntoIterator<Item = &'a Path>) {
        let Some(feed) = &self.feed else { return };
        let itself = WatchFlags::MOVE_SELF
            | WatchFlags::DELETE_SELF
            | WatchFlags::ONLYDIR
            | WatchFlags::MASK_ADD;
        let mut done = HashSet::new();
        for folder in folders {
            let mut wanted = itself | EVENTS | WatchFlags::ATTRIB;
            for above in folder.ancestors() {
                if wanted == itself && !done.insert(above) {
                    break;
                }
                match feed.wake_for(above, wanted) {
                    Ok(()) => wanted = itself,
                    Err(Errno::NOENT | Errno::NOTDIR) => {}
                    // Root's closed folders, say. Nothing in them can be seen until their mode changes.
                    Err(Errno::ACCESS) if rustix::fs::access(above, Access::EXEC_OK).is_err() => {}
                    Err(_) => self.deaf.store(true, Ordering::Relaxed),
                }
            }
        }
    }

    /// False only if nothing can have changed in any watched folder since the last call.
    pub fn take_stirred(&mut self) -> bool {
        std::mem::take(&mut self.stirred) | self.take_woken()
            || !self.feed.as_ref().is_some_and(Feed::is_quiet)
    }

    /// The same for the folders given to `wake_for`, as of the last drain.
    pub fn take_woken(&mut self) -> bool {
        self.feed.as_mut().is_some_and(Feed::take_woken)
            || self.is_incomplete()
            || self.deaf.load(Ordering::Relaxed)
    }

    pub fn drain(&mut self) -> Batch {
        let mut batch = Batch::default();
        let Some(feed) = &mut self.feed else { return batch };
        let drained = feed.drain(|Event { folder, name, kind }| {
            let whole = kind.intersects(ReadFlags::CLOSE_WRITE | ReadFlags::MOVED_TO);
            let path = folder.join(name);
            batch.first.entry(path.clone()).or_insert(match kind {
                _ if kind.contains(ReadFlags::CREATE) => Change::Made,
                _ if kind.contains(ReadFlags::MOVED_TO) => Change::Written,
                _ => Change::Changed,
            });
            if whole {
                *batch.closes.entry(path.clone()).or_default() += 1;
            }
            batch.changed.insert(path, if whole { Trigger::Closed } else { Trigger::Opened });
        });
        batch.relinked = feed.take_files();
        self.stirred |= drained != Drained::Nothing;
        batch.overflowed = drained == Drained::Part;
        batch
    }
}
