//! The gate makes the system calls by which work could change what the host obeys.
//!
//! Seccomp holds such a call and tells the gate, which is a thread or a few in the reaper above the
//! caller. The gate reads the arguments once, finds what they name, and makes the call itself. It
//! never lets one go on where safety rests on the answer, since another thread could change the
//! path meanwhile. It has no more rights than its job: no capability over files, and a Landlock
//! domain of the same rules, within which the job's lies.
//!
//! If the path is among the brain's [`interests`], the gate first asks over its [`line`], which PID
//! 1 serves at its [`Desk`]. `caller` reads the arguments and `find` resolves them. `open`, `names`
//! and `modes` make the calls. `substitutes` and `watchers` see to it that work finds its own
//! version of a file, and does not hear of the person's private one. The [`journal`] notes what the
//! calls change in the workspace, and `elsewhere` what they write beside it. `put_back` lets a copy
//! of the workspace be unpacked over its covers. `fence` holds work to the bounds that its client
//! asked for.

mod caller;
mod desk;
mod devices;
mod elsewhere;
mod fence;
mod fifo;
mod find;
mod interests;
mod journal;
mod keeper;
mod line;
mod modes;
mod names;
mod open;
mod put_back;
mod reserve;
mod sizes;
mod substitutes;
mod watchers;

use std::cell::Cell;
use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::{io, thread};

use hotcell_protocol::message::{Question, Remark, Reserve, Ruling, Surroundings};
use libc::{AT_FDCWD, seccomp_notif};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, Signal, kill_process};

use self::caller::Caller;
pub use self::desk::Desk;
use self::elsewhere::Remarks;
use self::fence::Bounds;
use self::find::Spot;
use self::interests::View;
use self::journal::{Byline, Journal};
pub use self::keeper::{Entry, Walls};
use self::line::Line;
use self::watchers::Watchers;
use crate::confine::OWN_ARCHITECTURE;
use crate::limits::Sizes;
use crate::sys;

/// After so many calls, a thread looks whether others are waiting for it.
const BETWEEN_LOOKS: u32 = 61;
/// More threads than this would only get in each other's way.
const MOST_WORKING: usize = 8;
/// How many calls of one lease may wait at once, for the brain or for a FIFO.
const MOST_THREADS: usize = 256;
const STACK: usize = 256 << 10;
/// A path changed under a call before anything was done, so the call is begun anew.
const MOVED: Errno = Errno::RESTART;

/// What a gate needs to know of its cell and its job.
#[derive(Clone, Copy)]
struct Terms {
    read_only: bool,
    is_contained: bool,
    has_devices: bool,
    reserve: Reserve,
    sizes: Sizes,
}

pub struct Gate {
    listener: OwnedFd,
    terms: Terms,
    /// The cell's `/proc`, and our own `fd` folder in it.
    proc: OwnedFd,
    own_files: OwnedFd,
    /// A cell that works on copies has none.
    line: Option<Line>,
    journal: Journal,
    watchers: Watchers,
    /// It is held for reading while we still have a descriptor that a caller has got.
    giving: RwLock<()>,
    /// The umask that our process has now.
    umask: RwLock<Mode>,
    /// How often the job has set a umask.
    umask_changes: AtomicU64,
    threads: AtomicUsize,
    /// The threads that are not waiting for the brain or for a FIFO.
    working: AtomicUsize,
    /// Whether a call was refused for the sake of a disk's reserve.
    kept_reserve: AtomicBool,
    /// Whether a process made a call of another architecture.
    met_foreign_call: AtomicBool,
    surroundings: Surroundings,
    /// Only work whose client asked for a fence has them.
    bounds: Option<Bounds>,
    remarks: Remarks,
    /// The covers that were last put back, each with the thread that did so.
    skipped: Mutex<VecDeque<(u32, PathBuf)>>,
}

/// One call that is being answered.
struct Call<'a> {
    gate: &'a Arc<Gate>,
    id: u64,
    caller: &'a Caller,
    view: Arc<View>,
    /// How many symlinks the present path has led through.
    links: Cell<usize>,
    /// Whether the present path starts with `..`.
    climbs: Cell<bool>,
    /// The file that it has made, if no ruling was needed for that.
    made: Option<Spot>,
}

enum Answer {
    Returns(i64),
    /// The caller gets this file, with close-on-exec or not.
    Gets(OwnedFd, bool),
    /// The same, once we have closed it, which takes longer. Nobody can run a file that is open for
    /// writing.
    GetsAlone(OwnedFd, bool),
    /// The kernel makes the call as it was asked.
    Proceeds,
}

const DONE: Answer = Answer::Returns(0);

impl Gate {
    /// Begins to answer the calls of `listener`, for as long as this process lives.
    fn open(
        listener: OwnedFd,
        terms: Terms,
        desk: Option<&Desk>,
        byline: Byline,
        surroundings: Surroundings,
        bounds: Option<Bounds>,
    ) -> io::Result<Arc<Self>> {
        let handle = |path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        sys::wake_on_one_core(listener.as_fd());
        sys::share_heap();
        rustix::process::umask(Mode::empty());
        let gate = Arc::new(Self {
            listener,
            terms,
            proc: handle("/proc")?,
            own_files: handle("/proc/self/fd")?,
            line: desk.map(Line::to).transpose()?,
            journal: Journal::new(byline),
            watchers: Watchers::default(),
            giving: RwLock::default(),
            umask: RwLock::new(Mode::empty()),
            umask_changes: AtomicU64::new(0),
            threads: AtomicUsize::new(0),
            working: AtomicUsize::new(0),
            kept_reserve: AtomicBool::new(false),
            met_foreign_call: AtomicBool::new(false),
            surroundings,
            bounds,
            remarks: Remarks::default(),
            skipped: Mutex::default(),
        });
        gate.add_thread().map(|()| gate)
    }

    pub fn kept_reserve(&self) -> bool {
        self.kept_reserve.load(Relaxed)
    }

    pub fn met_foreign_call(&self) -> bool {
        self.met_foreign_call.load(Relaxed)
    }

    /// No filter knows the calls of a 32-bit program, so none is made. The signal is the one by
    /// which seccomp would have killed it.
    fn refuse_foreign(&self, notice: &seccomp_notif) {
        self.met_foreign_call.store(true, Relaxed);
        let is_waiting = |_: &Pid| sys::call_is_waiting(self.listener.as_fd(), notice.id);
        if let Some(caller) = Pid::from_raw(notice.pid as i32).filter(is_waiting) {
            let _ = kill_process(caller, Signal::SYS);
        }
        self.reply(notice.id, 0, -libc::ENOSYS, 0);
    }

    /// What the job has done so far that its result is to mention.
    pub fn take_remarks(&self) -> Vec<Remark> {
        self.remarks.take()
    }

    fn add_thread(self: &Arc<Self>) -> io::Result<()> {
        if self.threads.load(Relaxed) >= MOST_THREADS {
            return Err(Errno::AGAIN.into());
        }
        let gate = self.clone();
        thread::Builder::new().stack_size(STACK).spawn(move || gate.serve())?;
        self.threads.fetch_add(1, Relaxed);
        self.working.fetch_add(1, Relaxed);
        Ok(())
    }

    fn serve(self: &Arc<Self>) {
        let (mut caller, mut served) = (None, 0_u32);
        loop {
            let notice = match sys::receive_call(self.listener.as_fd()) {
                Ok(notice) => notice,
                // The job's last process has gone.
                Err(_) if self.listener_says().contains(PollFlags::HUP) => return,
                Err(_) => continue,
            };
            if notice.data.arch != OWN_ARCHITECTURE {
                self.refuse_foreign(&notice);
                continue;
            }
            served = served.wrapping_add(1);
            if served % BETWEEN_LOOKS == 0 && self.is_falling_behind() {
                let _ = self.add_thread();
            }
            let sent = Caller::renew(&mut caller, &notice, self).and_then(|caller| {
                let (view, links, climbs) = (self.view()?, Cell::new(0), Cell::new(false));
                let mut call =
                    Call { gate: self, id: notice.id, caller, view, links, climbs, made: None };
                let answer = call.until_settled(|call| match call.answer(&notice) {
                    Err(MOVED) => Ok(None),
                    answer => answer.map(Some),
                })?;
                self.send(notice.id, answer).inspect_err(|_| call.take_back())
            });
            if let Err(cause) = sent {
                self.reply(notice.id, 0, -cause.raw_os_error(), 0);
            }
        }
    }

    fn listener_says(&self) -> PollFlags {
        let mut listener = [PollFd::new(&self.listener, PollFlags::IN)];
        let _ = poll(&mut listener, Some(&Timespec::default()));
        listener[0].revents()
    }

    fn is_falling_behind(&self) -> bool {
        let cores = || rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count());
        self.listener_says().contains(PollFlags::IN)
            && self.working.load(Relaxed) < MOST_WORKING.min(cores() as usize)
    }

    /// Runs something that waits, and has another thread serve the job meanwhile. `wait` learns
    /// whether there is one.
    fn waiting<T>(self: &Arc<Self>, wait: impl FnOnce(bool) -> T) -> T {
        let is_relieved = self.working.fetch_sub(1, Relaxed) > 1 || self.add_thread().is_ok();
        let outcome = wait(is_relieved);
        self.working.fetch_add(1, Relaxed);
        outcome
    }

    fn view(&self) -> Result<Arc<View>> {
        self.line.as_ref().map_or_else(|| Ok(Arc::default()), Line::view)
    }

    /// It fails if the caller cannot take a descriptor.
    fn send(&self, id: u64, answer: Answer) -> Result<()> {
        let give = |file: OwnedFd, closes, answers| {
            sys::give_descriptor(self.listener.as_fd(), id, file.as_fd(), closes, answers)
                .map_err(errno)
        };
        match answer {
            Answer::Gets(file, closes) => {
                let _giving = self.giving.read().unwrap_or_else(PoisonError::into_inner);
                give(file, closes, true)?;
            }
            Answer::GetsAlone(file, closes) => self.reply(id, give(file, closes, false)?, 0, 0),
            Answer::Returns(value) => self.reply(id, value, 0, 0),
            Answer::Proceeds => self.reply(id, 0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        }
        Ok(())
    }

    /// It does nothing if the caller was killed meanwhile.
    fn reply(&self, id: u64, val: i64, error: i32, flags: u32) {
        let answer = libc::seccomp_notif_resp { id, val, error, flags };
        let _ = sys::answer_call(self.listener.as_fd(), answer);
    }
}

impl Call<'_> {
    fn answer(&mut self, notice: &seccomp_notif) -> Result<Answer> {
        const CREAT: i32 = libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC;
        const NOFOLLOW: u64 = libc::AT_SYMLINK_NOFOLLOW as u64;
        let [a, b, c, d, e, _] = notice.data.args;
        let caller = self.caller;
        let at = |folder: u64, path| caller.path(folder as i32, path);
        let here = |path| caller.path(AT_FDCWD, path);
        match libc::c_long::from(notice.data.nr) {
            libc::SYS_openat => self.open(&at(a, b)?, c, d),
            libc::SYS_openat2 => self.open_as_told(&at(a, b)?, c, d),
            libc::SYS_truncate => self.truncate(&here(a)?, b),
            libc::SYS_unlinkat => self.remove(&at(a, b)?, c),
            libc::SYS_mkdirat => self.make_folder(&at(a, b)?, c),
            libc::SYS_mknodat => self.make_node(&at(a, b)?, c, d),
            libc::SYS_symlinkat => self.make_symlink(a, &at(b, c)?),
            libc::SYS_linkat => self.link(&at(a, b)?, &at(c, d)?, e),
            libc::SYS_renameat2 => self.rename(&at(a, b)?, &at(c, d)?, e),
            RENAMEAT => self.rename(&at(a, b)?, &at(c, d)?, 0),
            libc::SYS_fchmod => self.change_mode(self.descriptor(a)?, b),
            libc::SYS_fchmodat => self.change_mode(self.target(&at(a, b)?, 0)?, c),
            libc::SYS_fchmodat2 => self.change_mode(self.target(&at(a, b)?, d)?, c),
            libc::SYS_setxattr => self.set_attribute(self.target(&here(a)?, 0)?, [b, c, d, e]),
            libc::SYS_lsetxattr => {
                self.set_attribute(self.target(&here(a)?, NOFOLLOW)?, [b, c, d, e])
            }
            libc::SYS_fsetxattr => self.set_attribute(self.descriptor(a)?, [b, c, d, e]),
            libc::SYS_umask => {
                self.gate.umask_changes.fetch_add(1, Relaxed);
                Ok(Answer::Proceeds)
            }
            libc::SYS_socket => self.refuse_socket(),
            libc::SYS_sysinfo => Ok(self.tell_memory(a)),
            libc::SYS_sched_getaffinity => Ok(self.tell_processors(a, b, c)),
            libc::SYS_fallocate => self.allocate(a, b, c, d),
            libc::SYS_newfstatat => self.examine((a, Some(b), d), c, None),
            libc::SYS_statx => self.examine((a, Some(b), c), e, Some(d as u32)),
            libc::SYS_fstat => self.examine((a, None, 0), b, None),
            libc::SYS_utimensat if self.has_skipped_at((a, b, d)) => Ok(DONE),
            libc::SYS_utimensat => {
                self.fence_allows_times((a, b, d))?;
                self.will_set_times((a, b, d));
                self.set_times((a, Some(b), d), c)
            }
            libc::SYS_readlinkat => self.read_link((a, b), c, d),
            libc::SYS_inotify_init1 => self.make_watcher(a),
            libc::SYS_inotify_add_watch => self.add_watch(a, &here(b)?, c),
            libc::SYS_inotify_rm_watch => self.remove_watch(a, b),
            #[cfg(target_arch = "x86_64")]
            old => match old {
                libc::SYS_open => self.open(&here(a)?, b, c),
                libc::SYS_creat => self.open(&here(a)?, CREAT as u64, b),
                libc::SYS_unlink => self.remove(&here(a)?, 0),
                libc::SYS_rmdir => self.remove(&here(a)?, libc::AT_REMOVEDIR as u64),
                libc::SYS_utime | libc::SYS_utimes => {
                    self.fence_allows_times((AT_FDCWD as u64, a, 0))?;
                    self.will_set_times((AT_FDCWD as u64, a, 0));
                    Ok(Answer::Proceeds)
                }
                libc::SYS_futimesat => {
                    self.fence_allows_times((a, b, 0))?;
                    self.will_set_times((a, b, 0));
                    Ok(Answer::Proceeds)
                }
                libc::SYS_mkdir => self.make_folder(&here(a)?, b),
                libc::SYS_mknod => self.make_node(&here(a)?, b, c),
                libc::SYS_symlink => self.make_symlink(a, &here(b)?),
                libc::SYS_link => self.link(&here(a)?, &here(b)?, 0),
                libc::SYS_rename => self.rename(&here(a)?, &here(b)?, 0),
                libc::SYS_chmod => self.change_mode(self.target(&here(a)?, 0)?, b),
                libc::SYS_stat => self.examine((AT_FDCWD as u64, Some(a), 0), b, None),
                libc::SYS_lstat => self.examine((AT_FDCWD as u64, Some(a), NOFOLLOW), b, None),
                libc::SYS_readlink => self.read_link((AT_FDCWD as u64, a), b, c),
                libc::SYS_inotify_init => self.make_watcher(0),
                _ => Err(Errno::NOSYS),
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => Err(Errno::NOSYS),
        }
    }

    /// Asks the brain, and turns a refusal into an error. Afterwards [`Self::view`] is current.
    fn ask(&mut self, question: Question) -> Result<Ruling> {
        let Some(line) = &self.gate.line else { return Ok(Ruling::Go) };
        let ruling = self.gate.waiting(|_| line.ask(question))?;
        self.view = line.view()?;
        match ruling {
            Ruling::Refuse(number @ 1..4096) => Err(Errno::from_raw_os_error(number)),
            Ruling::Refuse(_) => Err(Errno::PERM),
            ruling => Ok(ruling),
        }
    }

    /// Runs `make` under the caller's umask. The kernel must apply it, since a folder's default ACL
    /// takes its place.
    fn with_umask<T>(&self, make: impl FnOnce() -> Result<T>) -> Result<T> {
        let wanted = self.caller.umask()?;
        let ours = self.gate.umask.read().unwrap_or_else(PoisonError::into_inner);
        if *ours == wanted {
            return make();
        }
        drop(ours);
        let mut ours = self.gate.umask.write().unwrap_or_else(PoisonError::into_inner);
        rustix::process::umask(wanted);
        *ours = wanted;
        make()
    }
}

/// libc lacks it for the processors that came after `renameat2`, though arm64 has it.
pub const RENAMEAT: libc::c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

fn errno(cause: io::Error) -> Errno {
    Errno::from_io_error(&cause).unwrap_or(Errno::IO)
}
