//! Keeps a foreground command from hearing that the person saves a private file.
//!
//! The gate does not see what such a command opens, and the mask on a new file comes a moment after
//! the file. An inotify event would wake a watcher within that moment. So its inotify descriptor is
//! a socket, and a thread passes the events on: a little late if they are of a host's tree, and not
//! at all if they are of a private file, or of the temporary one that became it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Question, Ruling};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType, send, socketpair};

use super::caller::Named;
use super::line::locked;
use super::{Answer, Call, DONE, Gate, STACK, errno};

/// Longer than most saves take from their first step to their last.
const HELD: Duration = Duration::from_millis(25);
/// Further events wait in the kernel, which tells of an overflow.
const MOST_HELD: usize = 16_384;
/// The size of an event without its name.
const HEADER: usize = size_of::<libc::inotify_event>();

/// The watchers of one lease, by the inode of work's socket.
#[derive(Default)]
pub struct Watchers(Mutex<HashMap<u64, Arc<Watcher>>>);

struct Watcher {
    inotify: OwnedFd,
    /// The paths of those watches that lie in a host's tree.
    paths: Mutex<HashMap<i32, PathBuf>>,
}

struct Event {
    bytes: Vec<u8>,
    /// What it tells of, if that lies in a host's tree.
    path: Option<PathBuf>,
    due: Instant,
}

impl Event {
    fn word(&self, index: usize) -> u32 {
        word(&self.bytes, index)
    }
}

impl Call<'_> {
    pub(super) fn make_watcher(&self, flags: u64) -> Result<Answer> {
        let flags = CreateFlags::from_bits(flags as u32).ok_or(Errno::INVAL)?;
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        // It keeps the events apart, as a read must return whole ones.
        let (ours, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        rustix::io::ioctl_fionbio(&theirs, flags.contains(CreateFlags::NONBLOCK))?;
        let (gate, inode) = (self.gate.clone(), rustix::fs::fstat(&theirs)?.st_ino);
        let watcher = Arc::new(Watcher { inotify, paths: Mutex::default() });
        let listed = watcher.clone();
        let relay = move || {
            let _ = watcher.relay(&gate, &ours);
            locked(&gate.watchers.0).remove(&inode);
        };
        thread::Builder::new().stack_size(STACK).spawn(relay).map_err(errno)?;
        locked(&self.gate.watchers.0).insert(inode, listed);
        Ok(Answer::Gets(theirs, flags.contains(CreateFlags::CLOEXEC)))
    }

    pub(super) fn add_watch(&self, descriptor: u64, named: &Named, mask: u64) -> Result<Answer> {
        let Some(watcher) = self.watcher(descriptor)? else { return Ok(Answer::Proceeds) };
        let mask = WatchFlags::from_bits_retain(mask as u32);
        let (path, file) = self.find(named, !mask.contains(WatchFlags::DONT_FOLLOW))?.existing()?;
        let path = if file.kind().is_dir() { self.path_of(&file.fd)? } else { path };
        let mut paths = locked(&watcher.paths);
        let mask = mask.difference(WatchFlags::DONT_FOLLOW);
        let watch = inotify::add_watch(&watcher.inotify, hotcell_fs::handle_path(&file.fd), mask)?;
        if self.view.interest(&path).is_hosts {
            paths.insert(watch, path);
        }
        Ok(Answer::Returns(watch.into()))
    }

    pub(super) fn remove_watch(&self, descriptor: u64, watch: u64) -> Result<Answer> {
        let Some(watcher) = self.watcher(descriptor)? else { return Ok(Answer::Proceeds) };
        inotify::remove_watch(&watcher.inotify, watch as i32).map(|()| DONE)
    }

    fn watcher(&self, descriptor: u64) -> Result<Option<Arc<Watcher>>> {
        let inode = self.descriptor(descriptor)?.1.about.stx_ino;
        Ok(locked(&self.gate.watchers.0).get(&inode).cloned())
    }
}

impl Watcher {
    /// Passes events on until work closes its end.
    fn relay(&self, gate: &Gate, work: &OwnedFd) -> Result<()> {
        let mut held = VecDeque::<Event>::new();
        loop {
            let wait = held.front().map(|next| next.due.saturating_duration_since(Instant::now()));
            let wait = wait.and_then(|wait| Timespec::try_from(wait).ok());
            let wanted = if held.len() < MOST_HELD { PollFlags::IN } else { PollFlags::empty() };
            let mut ends =
                [PollFd::new(work, PollFlags::empty()), PollFd::new(&self.inotify, wanted)];
            rustix::io::retry_on_intr(|| poll(&mut ends, wait.as_ref()))?;
            if !ends[0].revents().is_empty() {
                return Ok(());
            }
            if ends[1].revents().contains(PollFlags::IN) {
                let known = held.len();
                self.read(&mut held)?;
                withhold(gate, &mut held, known)?;
            }
            while let Some(event) = held.pop_front_if(|event| event.due <= Instant::now()) {
                // A new file is judged once it is closed, which was after its first events.
                if !is_private(gate, &event)? {
                    send(work, &event.bytes, SendFlags::NOSIGNAL)?;
                }
            }
        }
    }

    fn read(&self, held: &mut VecDeque<Event>) -> Result<()> {
        let mut room = [0; 16 << 10];
        let length = rustix::io::read(&self.inotify, &mut room)?;
        let (mut rest, mut paths) = (&room[..length], locked(&self.paths));
        while rest.len() >= HEADER {
            let bytes;
            (bytes, rest) = rest.split_at(HEADER + word(rest, 3) as usize);
            let name = bytes[HEADER..].split(|&byte| byte == 0).next().unwrap_or_default();
            let watch = word(bytes, 0) as i32;
            let path =
                paths.get(&watch).map(|it| it.join(OsStr::from_bytes(name)).components().collect());
            if word(bytes, 1) & libc::IN_IGNORED != 0 {
                paths.remove(&watch);
            }
            let due = Instant::now() + if path.is_some() { HELD } else { Duration::ZERO };
            held.push_back(Event { bytes: bytes.to_vec(), path, due });
        }
        Ok(())
    }
}

/// Drops the events of each file that a new event, from `first` on, renames to a private name.
fn withhold(gate: &Gate, held: &mut VecDeque<Event>, first: usize) -> Result<()> {
    let mut cookies = HashSet::new();
    for event in held.range(first..).filter(|event| event.word(1) & libc::IN_MOVED_TO != 0) {
        if is_private(gate, event)? {
            cookies.insert(event.word(2));
        }
    }
    if !cookies.is_empty() {
        let renamed = held.iter().filter(|event| cookies.contains(&event.word(2)));
        let paths: HashSet<_> = renamed.filter_map(|event| event.path.clone()).collect();
        held.retain(|event| event.path.as_ref().is_none_or(|path| !paths.contains(path)));
    }
    Ok(())
}

fn is_private(gate: &Gate, event: &Event) -> Result<bool> {
    let Some((line, path)) = gate.line.as_ref().zip(event.path.as_ref()) else { return Ok(false) };
    let interest = line.view()?.interest(path);
    let is_file = event.word(1) & (libc::IN_ISDIR | libc::IN_IGNORED) == 0;
    Ok(is_file
        && (interest.is_private || interest.is_suspect)
        && line.ask(Question::Watch(WirePath::new(path)))? != Ruling::Go)
}

/// An event starts with four numbers: its watch, its kind, its cookie and the length of its name.
fn word(event: &[u8], index: usize) -> u32 {
    event[4 * index..].first_chunk().copied().map_or(0, u32::from_ne_bytes)
}
