//! inotify's events, by path. The brain's guard and checkpoints read theirs through this too.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::{Errno, Result};

use crate::disk;

/// Work that makes events as fast as they are read must not hold the reader for ever. This is
/// more than the kernel queues by default.
const MOST_EVENTS: usize = 1 << 16;

/// Its descriptor is readable when there is something to drain.
pub struct Feed {
    inotify: OwnedFd,
    /// A folder that is renamed keeps its number, and gets its new path when it is added again.
    folders: Mutex<HashMap<i32, PathBuf>>,
}

/// Something happened to `name` in `folder`.
pub struct Event<'a> {
    pub folder: &'a Path,
    pub name: &'a OsStr,
    pub kind: ReadFlags,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Drained {
    /// There was no event, not even one that only wakes.
    Nothing,
    All,
    /// Events were dropped, so only a scan can tell what changed.
    Part,
}

impl Feed {
    /// Every change, with those of modes and the writes to a file that stays open.
    pub const CHANGES: WatchFlags = WatchFlags::CREATE
        .union(WatchFlags::MODIFY)
        .union(WatchFlags::ATTRIB)
        .union(WatchFlags::CLOSE_WRITE)
        .union(WatchFlags::MOVE)
        .union(WatchFlags::DELETE)
        .union(WatchFlags::EXCL_UNLINK);

    /// None when the user's share of them has run out.
    pub fn new() -> Option<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        Some(Self { inotify, folders: Mutex::default() })
    }

    /// Reports `events` in the open `folder` from now on, under `path`.
    pub fn add(&self, folder: impl AsFd, path: &Path, events: WatchFlags) -> Result<()> {
        let number = inotify::add_watch(&self.inotify, disk::handle_path(&folder), events)?;
        self.folders.lock().unwrap_or_else(PoisonError::into_inner).insert(number, path.to_owned());
        Ok(())
    }

    /// Makes `events` at `path` end the quiet, without being reported.
    pub fn wake_for(&self, path: &Path, events: WatchFlags) -> Result<()> {
        inotify::add_watch(&self.inotify, path, events).map(drop)
    }

    pub fn is_quiet(&self) -> bool {
        rustix::io::ioctl_fionread(&self.inotify) == Ok(0)
    }

    pub fn drain(&mut self, mut report: impl FnMut(Event<'_>)) -> Drained {
        let folders = self.folders.get_mut().unwrap_or_else(PoisonError::into_inner);
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut drained = Drained::Nothing;
        for _ in 0..MOST_EVENTS {
            let event = match reader.next() {
                Ok(event) => event,
                Err(Errno::AGAIN) => return drained,
                Err(_) => break,
            };
            let kind = event.events();
            let has_lost = drained == Drained::Part || kind.contains(ReadFlags::QUEUE_OVERFLOW);
            drained = if has_lost { Drained::Part } else { Drained::All };
            if kind.contains(ReadFlags::IGNORED) {
                folders.remove(&event.wd());
            } else if let Some((folder, name)) = folders.get(&event.wd()).zip(event.file_name()) {
                report(Event { folder, name: OsStr::from_bytes(name.to_bytes()), kind });
            }
        }
        Drained::Part
    }
}

impl AsFd for Feed {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
