//! Reports inotify's events by path, for the guard, checkpoints and copied workspaces.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::{Errno, Result};

use crate::handle_path;

/// Work that makes events as fast as they are read must not hold the reader for ever. This is
/// more than the kernel queues by default.
const MOST_EVENTS: usize = 1 << 16;

/// The changes in a set of folders. Its descriptor is readable when there is something to drain.
pub struct Feed {
    inotify: OwnedFd,
    /// A folder that is renamed keeps its number, and gets its new path when it is added again.
    folders: Mutex<HashMap<i32, PathBuf>>,
    /// The watches of [`Self::wake_for`], and whether one of them had an event.
    waking: Mutex<HashSet<i32>>,
    was_woken: bool,
    /// The watches of [`Self::add_file`], and the files that had an event.
    files: Mutex<HashMap<i32, PathBuf>>,
    changed_files: BTreeSet<PathBuf>,
}

/// Something happened to `name` in `folder`.
pub struct Event<'a> {
    /// The path under which the folder was last added.
    pub folder: &'a Path,
    /// The name in the folder, which may be gone by now.
    pub name: &'a OsStr,
    /// What happened.
    pub kind: ReadFlags,
}

/// How much of what happened [`Feed::drain`] has reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Drained {
    /// There was no event, not even one that only wakes.
    Nothing,
    /// There were events, and none was lost.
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

    /// Gives `None` when the user's share of inotify instances has run out.
    pub fn new() -> Option<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        Some(Self {
            inotify,
            folders: Mutex::default(),
            waking: Mutex::default(),
            was_woken: false,
            files: Mutex::default(),
            changed_files: BTreeSet::new(),
        })
    }

    /// Reports `events` in the open `folder` from now on, under `path`.
    pub fn add(&self, folder: impl AsFd, path: &Path, events: WatchFlags) -> Result<()> {
        let number = inotify::add_watch(&self.inotify, handle_path(&folder), events)?;
        self.folders.lock().unwrap_or_else(PoisonError::into_inner).insert(number, path.to_owned());
        Ok(())
    }

    /// Makes `events` at `path` end the quiet, without being reported.
    pub fn wake_for(&self, path: &Path, events: WatchFlags) -> Result<()> {
        let number = inotify::add_watch(&self.inotify, path, events)?;
        self.waking.lock().unwrap_or_else(PoisonError::into_inner).insert(number);
        Ok(())
    }

    /// Whether such an event was drained since the last call.
    pub fn take_woken(&mut self) -> bool {
        std::mem::take(&mut self.was_woken)
    }

    /// Listens for `events` of the file at `path` itself, under whichever name they happen.
    pub fn add_file(&self, path: &Path, events: WatchFlags) -> Result<()> {
        let number = inotify::add_watch(&self.inotify, path, events)?;
        self.files.lock().unwrap_or_else(PoisonError::into_inner).insert(number, path.to_owned());
        Ok(())
    }

    /// The files for which such an event was drained since the last call.
    pub fn take_files(&mut self) -> BTreeSet<PathBuf> {
        std::mem::take(&mut self.changed_files)
    }

    /// Whether no event has come since the last [`Self::drain`].
    pub fn is_quiet(&self) -> bool {
        rustix::io::ioctl_fionread(&self.inotify) == Ok(0)
    }

    /// Gives `report` the events that are queued, in order, and waits for no more.
    pub fn drain(&mut self, mut report: impl FnMut(Event<'_>)) -> Drained {
        let folders = self.folders.get_mut().unwrap_or_else(PoisonError::into_inner);
        let waking = self.waking.get_mut().unwrap_or_else(PoisonError::into_inner);
        let files = self.files.get_mut().unwrap_or_else(PoisonError::into_inner);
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
            self.was_woken |= waking.contains(&event.wd());
            if kind.contains(ReadFlags::IGNORED) {
                waking.remove(&event.wd());
                folders.remove(&event.wd());
                files.remove(&event.wd());
            } else if let Some((folder, name)) = folders.get(&event.wd()).zip(event.file_name()) {
                report(Event { folder, name: OsStr::from_bytes(name.to_bytes()), kind });
            } else {
                self.changed_files.extend(files.get(&event.wd()).cloned());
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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::testing::Scratch;

    fn drained(feed: &mut Feed) -> (Drained, Vec<PathBuf>) {
        let mut paths = Vec::new();
        (feed.drain(|event| paths.push(event.folder.join(event.name))), paths)
    }

    #[test]
    fn the_open_folder_is_watched_and_not_what_has_taken_its_name() {
        let scratch = Scratch::with(&["watched/old", "other/old"]);
        let folder = crate::open_folder(&scratch.root, "watched".as_ref()).unwrap();
        fs::rename(scratch.at("watched"), scratch.at("moved")).unwrap();
        scratch.link("watched", "other");
        let mut feed = Feed::new().unwrap();
        feed.add(&folder, "watched".as_ref(), WatchFlags::CREATE).unwrap();
        fs::write(scratch.at("other/new"), "").unwrap();
        assert_eq!(drained(&mut feed), (Drained::Nothing, vec![]));
        fs::write(scratch.at("moved/new"), "").unwrap();
        assert_eq!(drained(&mut feed), (Drained::All, vec!["watched/new".into()]));
    }

    #[test]
    fn an_event_that_only_wakes_is_not_reported() {
        let scratch = Scratch::with(&[]);
        let mut feed = Feed::new().unwrap();
        feed.wake_for(&scratch.top, WatchFlags::CREATE).unwrap();
        assert!(feed.is_quiet());
        fs::write(scratch.at("new"), "").unwrap();
        assert!(!feed.is_quiet());
        assert_eq!(drained(&mut feed), (Drained::All, vec![]));
        assert!(feed.take_woken() && !feed.take_woken());
    }

    #[test]
    fn a_flood_of_events_is_reported_as_a_loss() {
        let scratch = Scratch::with(&["a", "b"]);
        let mut feed = Feed::new().unwrap();
        feed.add(&scratch.root, "".as_ref(), Feed::CHANGES).unwrap();
        let files = ["a", "b"].map(|name| fs::File::create(scratch.at(name)).unwrap());
        assert_eq!(drained(&mut feed).0, Drained::All);
        // By turns, since the kernel merges an event with an equal one before it.
        for file in files.iter().cycle().take(MOST_EVENTS + 2) {
            rustix::io::pwrite(file, b"x", 0).unwrap();
        }
        assert_eq!(drained(&mut feed).0, Drained::Part);
    }
}
