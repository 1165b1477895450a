//! Forks, and gives a forked child its descriptors, signals and Landlock rules. Whoever forks here
//! must wait for the child, and a child never returns into its parent's code.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::process::Pid;

use super::checked;

const SIGNALS: std::ops::RangeInclusive<libc::c_int> = 1..=64;

/// Forks. The child runs `child` and exits with its result, so it drops
/// nothing of its parent's and never returns to the parent's event loop.
pub fn spawn(child: impl FnOnce() -> u8) -> io::Result<Pid> {
    // SAFETY: only the monitor, PID 1, the fork server, reapers and keepers fork, and none of
    // them has started a thread by then, so no lock is held in the copy.
    let pid = checked(unsafe { libc::fork() }.into())?;
    Pid::from_raw(pid as _).map_or_else(|| exit(child()), Ok)
}

/// As [`spawn`], with the child born in a version 2 cgroup. Moving it there
/// afterwards would wait for an RCU grace period. `child` must start no thread.
pub fn spawn_into(cgroup: BorrowedFd, child: impl FnOnce() -> u8) -> io::Result<Pid> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    // SAFETY: `clone_args` is all integers.
    let mut arguments: libc::clone_args = unsafe { std::mem::zeroed() };
    arguments.flags = CLONE_INTO_CGROUP;
    arguments.exit_signal = libc::SIGCHLD as u64;
    arguments.cgroup = cgroup.as_raw_fd() as u64;
    // SAFETY: without CLONE_VM and a stack this is a fork, and as in `spawn`
    // there is one thread. glibc's cached thread id goes stale in the child,
    // which matters only between threads.
    let pid = checked(unsafe {
        libc::syscall(libc::SYS_clone3, &raw const arguments, size_of_val(&arguments))
    })?;
    Pid::from_raw(pid as _).map_or_else(|| exit(child()), Ok)
}

/// As [`spawn`], but the child is our parent's. glibc keeps our thread id for the child's first
/// thread, so no other thread may signal or join that one.
pub fn spawn_sibling(child: impl FnOnce() -> u8) -> io::Result<Pid> {
    // Not `clone3`, which engines refuse.
    let (flags, none) = ((libc::CLONE_PARENT | libc::SIGCHLD) as usize, 0usize);
    // SAFETY: as in `spawn_into`.
    let pid = checked(unsafe { libc::syscall(libc::SYS_clone, flags, none, none, none, none) })?;
    Pid::from_raw(pid as _).map_or_else(|| exit(child()), Ok)
}

/// Exits without flushing or dropping anything.
fn exit(status: u8) -> ! {
    // SAFETY: `_exit` touches no memory of this process.
    unsafe { libc::_exit(status.into()) }
}

/// For the child of [`spawn`]: closes every descriptor but `keep`, and puts
/// `/dev/null` on the standard three. The values that owned the closed ones
/// belong to the parent's frames, and must not be used after this.
pub fn close_all_except(keep: BorrowedFd) -> io::Result<()> {
    keep_only(&[keep])
}

/// As [`close_all_except`], for several.
pub fn keep_only(keep: &[BorrowedFd]) -> io::Result<()> {
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    drop(null);
    close_others(keep)
}

/// As [`keep_only`], but the standard three stay as they are.
pub fn close_others(keep: &[BorrowedFd]) -> io::Result<()> {
    const STDERR: u32 = 2;
    let mut kept: Vec<_> = keep.iter().map(|fd| STDERR.max(fd.as_raw_fd() as u32)).collect();
    kept.sort_unstable();
    let firsts = [STDERR].into_iter().chain(kept.iter().copied()).map(|fd| fd + 1);
    for (first, last) in firsts.zip(kept.iter().map(|fd| fd - 1).chain([u32::MAX])) {
        if first <= last {
            // SAFETY: the owners of these descriptors are never dropped, because `spawn`'s child ends in `exit`.
            checked(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) })?;
        }
    }
    Ok(())
}

/// Gives every signal its default action, discards those that are pending, and blocks none.
pub fn default_signals() -> io::Result<()> {
    SIGNALS.for_each(|signal| set_action(signal, libc::SIG_DFL));
    admit_signals()
}

/// As [`default_signals`], where the actions are the default ones already.
pub fn admit_signals() -> io::Result<()> {
    // SAFETY: an all-zero `sigset_t` is the empty set.
    let mut pending: libc::sigset_t = unsafe { std::mem::zeroed() };
    // SAFETY: it writes one `sigset_t`.
    checked(unsafe { libc::sigpending(&raw mut pending) }.into())?;
    // SAFETY: it reads the set that was just filled.
    let is_pending = |signal: &_| unsafe { libc::sigismember(&raw const pending, *signal) } == 1;
    for signal in SIGNALS.filter(is_pending) {
        set_action(signal, libc::SIG_IGN);
        set_action(signal, libc::SIG_DFL);
    }
    Ok(nix::sys::signal::SigSet::empty().thread_set_mask()?)
}

/// The signal by which one thread of a gate ends another's wait.
pub const INTERRUPTION: nix::sys::signal::Signal = nix::sys::signal::SIGURG;

/// Lets [`INTERRUPTION`] fail the calling thread's system calls with `EINTR`.
pub fn admit_interruption() -> io::Result<()> {
    use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, sigaction};
    extern "C" fn nothing(_: libc::c_int) {}
    let action = SigAction::new(SigHandler::Handler(nothing), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler does nothing.
    unsafe { sigaction(INTERRUPTION, &action) }?;
    Ok(SigSet::from(INTERRUPTION).thread_unblock()?)
}

/// `handler` is `SIG_DFL` or `SIG_IGN`.
fn set_action(signal: libc::c_int, handler: libc::sighandler_t) {
    // The kernel's `sigaction`, with no flags. glibc's wrapper refuses the
    // two signals that its own `posix_spawn` leaves ignored.
    let action = [handler, 0, 0, 0];
    // SAFETY: the kernel reads at most these four words, and neither handler runs code of ours.
    unsafe {
        libc::syscall(libc::SYS_rt_sigaction, signal, action.as_ptr(), 0usize, size_of::<u64>())
    };
}

/// The newest Landlock ABI that this kernel has.
pub fn landlock_abi() -> io::Result<u32> {
    const VERSION: u32 = 1;
    let none = std::ptr::null::<u8>();
    // SAFETY: with this flag the call takes a null pointer and makes no ruleset.
    let abi = checked(unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, none, 0usize, VERSION)
    })?;
    Ok(abi as u32)
}

/// Puts this thread under a ruleset. Unlike the library's way, it needs only the descriptor.
pub fn landlock_enter(ruleset: BorrowedFd) -> io::Result<()> {
    // SAFETY: the call takes a descriptor and flags, and touches no memory.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
        .map(drop)
}
