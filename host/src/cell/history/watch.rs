//! Which paths may have changed since the last checkpoint.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::disk;

/// Unlike the guard, we must hear of modes, and of writes to a file that stays open.
const EVENTS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::EXCL_UNLINK)
    .union(WatchFlags::ONLYDIR);

/// Work that makes events as fast as they are read must not hold the reader for ever.
const MOST_EVENTS: usize = 1 << 16;

/// What is in doubt at a path and beneath it.
#[derive(Default)]
pub struct Doubts {
    /// Everything beneath it.
    pub whole: bool,
    /// Its content, whatever its times say: a write through a mapping may not move them.
    pub written: bool,
    pub within: BTreeMap<OsString, Doubts>,
}

impl Doubts {
    pub fn at(&mut self, path: &Path) -> &mut Self {
        path.iter().fold(self, |doubts, name| doubts.within.entry(name.to_owned()).or_default())
    }

    pub fn is_empty(&self) -> bool {
        !self.whole && self.within.is_empty()
    }
}

pub struct Watch {
    /// None if events cannot be relied on, so that every look is a scan.
    inotify: Option<OwnedFd>,
    /// A folder that is renamed keeps its number, and gets its new path when it is added again.
    folders: HashMap<i32, PathBuf>,
}

impl Watch {
    pub fn new(wanted: bool) -> Self {
        let init = || inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Self { inotify: wanted.then(init).flatten(), folders: HashMap::new() }
    }

    /// Comes before the folder is listed, so that no change falls between the two.
    pub fn add(&mut self, folder: &OwnedFd, path: &Path) {
        let Some(inotify) = &self.inotify else { return };
        match inotify::add_watch(inotify, disk::handle_path(folder), EVENTS) {
            Ok(number) => _ = self.folders.insert(number, path.to_owned()),
            // It cannot be listed either.
            Err(Errno::ACCESS) => {}
            // The user's watches ran out. The guard has more need of those that we hold.
            Err(_) => *self = Self::new(false),
        }
    }

    /// Makes a change in `folder` end the quiet, with no path in doubt.
    pub fn wake_for(&self, folder: &Path) {
        if let Some(inotify) = &self.inotify {
            let _ = inotify::add_watch(inotify, folder, EVENTS | WatchFlags::DONT_FOLLOW);
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.inotify.as_ref().is_some_and(|it| rustix::io::ioctl_fionread(it) == Ok(0))
    }

    pub fn drain(&mut self, doubts: &mut Doubts) {
        let Some(inotify) = &self.inotify else {
            doubts.whole = true;
            return;
        };
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        for _ in 0..MOST_EVENTS {
            let event = match reader.next() {
                Ok(event) => event,
                Err(Errno::AGAIN) => return,
                Err(_) => break,
            };
            let kind = event.events();
            doubts.whole |= kind.contains(ReadFlags::QUEUE_OVERFLOW);
            if kind.contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            } else if let Some((folder, name)) =
                self.folders.get(&event.wd()).zip(event.file_name())
            {
                let doubt = doubts.at(folder).at(OsStr::from_bytes(name.to_bytes()).as_ref());
                doubt.whole |= kind.contains(ReadFlags::ISDIR) && !kind.contains(ReadFlags::ATTRIB);
                doubt.written |= kind.intersects(ReadFlags::MODIFY | ReadFlags::CLOSE_WRITE);
            }
        }
        doubts.whole = true;
    }
}
