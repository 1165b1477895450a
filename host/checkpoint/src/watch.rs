//! Which paths may have changed since the last checkpoint.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;

use hotcell_fs::{Drained, Event, Feed};
use rustix::fs::inotify::{ReadFlags, WatchFlags};
use rustix::io::Errno;

const EVENTS: WatchFlags = Feed::CHANGES.union(WatchFlags::ONLYDIR);

/// What may have changed at a path and beneath it, so that the next survey must look there.
#[derive(Default)]
pub struct DirtyPaths {
    /// Everything beneath it.
    pub whole: bool,
    /// Its content, whatever its times say: a write through a mapping may not move them.
    pub written: bool,
    pub within: BTreeMap<OsString, DirtyPaths>,
}

impl DirtyPaths {
    pub fn at(&mut self, path: &Path) -> &mut Self {
        path.iter().fold(self, |dirty, name| dirty.within.entry(name.to_owned()).or_default())
    }

    pub fn is_empty(&self) -> bool {
        !self.whole && self.within.is_empty()
    }
}

/// Without a feed, events cannot be relied on, and every look is a scan.
pub struct Watch {
    feed: Option<Feed>,
    is_wanted: bool,
    /// The feed is opened for the first whole checkpoint, which most runs never take.
    is_opened: bool,
}

impl Watch {
    pub fn new(wanted: bool) -> Self {
        Self { feed: None, is_wanted: wanted, is_opened: false }
    }

    pub fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    /// Comes before the folder is listed, so that no change falls between the two.
    pub fn add(&mut self, folder: &OwnedFd, path: &Path) {
        let Some(feed) = &self.feed else { return };
        match feed.add(folder, path, EVENTS) {
            // One that is closed to us cannot be listed either.
            Ok(()) | Err(Errno::ACCESS) => {}
            // The user's watches ran out. The guard has more need of those that we hold.
            Err(_) => self.feed = None,
        }
    }

    /// Makes a change in `folder` end the quiet, with no path in doubt.
    pub fn wake_for(&self, folder: &Path) {
        if let Some(feed) = &self.feed {
            let _ = feed.wake_for(folder, EVENTS | WatchFlags::DONT_FOLLOW);
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.feed.as_ref().is_some_and(Feed::is_quiet)
    }

    pub fn drain(&mut self, dirty: &mut DirtyPaths) {
        if self.is_wanted && !std::mem::replace(&mut self.is_opened, true) {
            self.feed = Feed::new();
        }
        let mark = |Event { folder, name, kind }: Event| {
            let path = dirty.at(folder).at(name.as_ref());
            path.whole |= kind.contains(ReadFlags::ISDIR) && !kind.contains(ReadFlags::ATTRIB);
            path.written |= kind.intersects(ReadFlags::MODIFY | ReadFlags::CLOSE_WRITE);
        };
        let has_lost = self.feed.as_mut().is_none_or(|feed| feed.drain(mark) == Drained::Part);
        dirty.whole |= has_lost;
    }
}
