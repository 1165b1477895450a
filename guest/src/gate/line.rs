//! A gate's way to the brain, through PID 1, and to the files that it shares with the brain.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bincode::Decode;
use hotcell_protocol::message::{CLAIMS, Claim, NAMES_LOCK, Question, Ruling};
use hotcell_protocol::{WirePath, descriptors, encode};
use rustix::fs::{AtFlags, CWD, FlockOperation, Mode, OFlags, flock, openat};
use rustix::fs::{Statx, StatxTimestamp, statx};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::SendFlags;

use super::desk::{Board, Desk, Errand};
use super::find::{ABOUT, Handle, Spot, claim_on};
use super::interests::{Briefing, Interest, View};
use super::{Call, MOVED, errno};
use crate::ipc;

/// The clock that stamps files lags by a tick, and a change is announced a moment after its stamp.
const SLACK_NANOSECONDS: i128 = 20_000_000;
/// Of the claims, and of the refusals that were told. Forgetting them only costs questions.
const MOST_REMEMBERED: usize = 4096;

pub struct Line {
    door: OwnedFd,
    pub drafts: OwnedFd,
    board: Board,
    /// It is made for the first errand, which most commands never have.
    socket: Mutex<Option<UnixStream>>,
    /// With the edition on the board that it is at least as new as.
    view: Mutex<(u64, Arc<View>)>,
    names_lock: Mutex<Option<OwnedFd>>,
    claims: Mutex<(Option<File>, HashSet<Claim>)>,
    told: Mutex<HashSet<PathBuf>>,
}

/// No other gate of the workspace changes a name that could matter until this is dropped.
pub struct NamesLocked<'a>(MutexGuard<'a, Option<OwnedFd>>);

impl Drop for NamesLocked<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|lock| _ = flock(lock, FlockOperation::Unlock));
    }
}

impl Line {
    /// For a fork of PID 1, which has a copy of its desk.
    pub fn to(desk: &Desk) -> io::Result<Self> {
        let (socket, names_lock, claims, told) = Default::default();
        let [door, drafts] = desk.descriptors().map(|fd| fd.try_clone_to_owned());
        let (board, view) = (desk.board, Mutex::new(desk.view()));
        Ok(Self { door: door?, drafts: drafts?, board, socket, view, names_lock, claims, told })
    }

    pub fn ask(&self, question: Question) -> Result<Ruling> {
        self.send(&Errand::Ask(question))
    }

    /// Tells PID 1 that work gets to read the cover at `path`, which may be a notice.
    pub fn announce_opening(&self, path: &Path, inode: u64) {
        let _ = self.send::<()>(&Errand::Opening(WirePath::new(path), inode));
    }

    pub fn view(&self) -> Result<Arc<View>> {
        let mut view = locked(&self.view);
        let edition = self.board.edition().load(Acquire);
        if view.0 != edition {
            *view = (edition, Arc::new(View::new(&self.send::<Briefing>(&Errand::Brief)?)));
        }
        Ok(view.1.clone())
    }

    /// Whether the file at `path` may hold a secret for all that the brain has seen. `has_stayed`
    /// may vouch that a folder above it, which has changed, was judged at its path.
    pub fn must_judge(
        &self,
        path: &Path,
        file: &Statx,
        interest: Interest,
        has_stayed: impl Fn(&Path, &Statx) -> bool,
    ) -> bool {
        // An old file may have just arrived with a folder.
        let is_old = |folder: &Path| {
            let about = statx(CWD, folder, AtFlags::SYMLINK_NOFOLLOW, ABOUT);
            about.is_ok_and(|about| self.was_judged(&about) || has_stayed(folder, &about))
        };
        let is_judged = || {
            file.stx_size > 0
                && self.was_judged(file)
                && path.ancestors().take(interest.depth).skip(1).all(is_old)
        };
        let is_unjudged = || !self.has_claimed(&claim_on(file)) && !is_judged();
        interest.is_private || (interest.is_suspect && is_unjudged())
    }

    /// Whether the brain has looked at the workspace since this file changed.
    pub fn was_judged(&self, file: &Statx) -> bool {
        let StatxTimestamp { tv_sec: seconds, tv_nsec: nanoseconds, .. } = file.stx_ctime;
        let changed = i128::from(seconds) * 1_000_000_000 + i128::from(nanoseconds);
        changed + SLACK_NANOSECONDS < self.board.judged_until().load(Acquire).into()
    }

    /// If this fails, a secret that work writes there is hidden from it like one of the person's.
    pub fn claim(&self, claim: Claim) {
        let (file, claimed) = &mut *locked(&self.claims);
        if file.is_none() {
            *file = self.open(CLAIMS, OFlags::WRONLY | OFlags::APPEND).ok().map(File::from);
        }
        file.iter_mut().for_each(|file| _ = file.write_all(&encode(&claim)));
        remember(claimed, claim);
    }

    fn has_claimed(&self, claim: &Claim) -> bool {
        locked(&self.claims).1.contains(claim)
    }

    /// Whether this is the first time that it is asked about `path`.
    pub fn is_news(&self, path: &Path) -> bool {
        remember(&mut locked(&self.told), path.to_owned())
    }

    fn send<T: Decode<()>>(&self, errand: &Errand) -> Result<T> {
        let mut socket = locked(&self.socket);
        let socket = match &mut *socket {
            Some(socket) => socket,
            none => {
                let (ours, theirs) = UnixStream::pair().map_err(errno)?;
                descriptors::send(&self.door, [theirs.as_fd()], &[], SendFlags::empty())?;
                none.insert(ours)
            }
        };
        ipc::send_blocking(&*socket, errand)
            .and_then(|()| ipc::receive_blocking(socket))
            .map_err(|_| Errno::IO)
    }

    fn open(&self, name: &str, flags: OFlags) -> Result<OwnedFd> {
        openat(&self.drafts, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
    }
}

impl<'a> Call<'a> {
    /// Takes the lock if it `is_needed`. The `spots` were found without it, so this fails with
    /// [`MOVED`] if one of them has another path by now.
    pub(super) fn lock_names(
        &self,
        is_needed: bool,
        spots: &[&Spot],
    ) -> Result<Option<NamesLocked<'a>>> {
        let gate = self.gate;
        let Some(line) = gate.line.as_ref().filter(|_| is_needed) else { return Ok(None) };
        let mut held = (line.names_lock.try_lock())
            .unwrap_or_else(|_| gate.waiting(|_| locked(&line.names_lock)));
        let lock = match &mut *held {
            Some(lock) => lock,
            none => none.insert(line.open(NAMES_LOCK, OFlags::RDONLY)?),
        };
        let wait = |_| retry_on_intr(|| flock(&*lock, FlockOperation::LockExclusive));
        flock(&*lock, FlockOperation::NonBlockingLockExclusive).or_else(|_| gate.waiting(wait))?;
        let held = NamesLocked(held);
        spots.iter().try_for_each(|spot| self.check_path(spot)).map(|()| Some(held))
    }

    pub(super) fn check_path(&self, spot: &Spot) -> Result<()> {
        if self.path_of(&spot.folder)?.join(&spot.name) == spot.path { Ok(()) } else { Err(MOVED) }
    }

    /// As [`Self::lock_names`], for the `file` that was found at `path`.
    pub(super) fn lock_name_of(
        &self,
        path: &Path,
        file: &Handle,
    ) -> Result<Option<NamesLocked<'a>>> {
        let held = self.lock_names(true, &[])?;
        if file.is_cover || self.path_of(&file.fd)? == path { Ok(held) } else { Err(MOVED) }
    }
}

fn remember<T: Eq + std::hash::Hash>(set: &mut HashSet<T>, item: T) -> bool {
    if set.len() >= MOST_REMEMBERED {
        set.clear();
    }
    set.insert(item)
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
