//! The names that may have changed, from inotify.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::disk;

const EVENTS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::EXCL_UNLINK);

/// Work that makes events as fast as they are read must not hold the reader for ever.
const MOST_EVENTS: usize = 1 << 16;

pub struct Watch {
    inotify: OwnedFd,
    /// A folder that is renamed keeps its number, and gets its new path when it is added again.
    folders: HashMap<i32, PathBuf>,
}

impl Watch {
    pub fn new() -> Option<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        Some(Self { inotify, folders: HashMap::new() })
    }

    /// False when the user's share of watches has run out.
    pub fn add(&mut self, folder: &OwnedFd, path: &Path) -> bool {
        let added = inotify::add_watch(&self.inotify, disk::handle_path(folder), EVENTS);
        added.map(|number| self.folders.insert(number, path.to_owned())).is_ok()
    }

    /// Adds each name, with whether it is a folder whose content is in doubt too. False if events
    /// were lost.
    pub fn drain(&mut self, suspects: &mut BTreeMap<PathBuf, bool>) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut complete = true;
        for _ in 0..MOST_EVENTS {
            let event = match reader.next() {
                Ok(event) => event,
                Err(cause) => return complete && cause == Errno::AGAIN,
            };
            let kind = event.events();
            complete &= !kind.contains(ReadFlags::QUEUE_OVERFLOW);
            if kind.contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            } else if let Some((folder, name)) =
                self.folders.get(&event.wd()).zip(event.file_name())
            {
                let path = folder.join(OsStr::from_bytes(name.to_bytes()));
                *suspects.entry(path).or_default() |= kind.contains(ReadFlags::ISDIR);
            }
        }
        false
    }
}
