//! Lets a seccomp filter pass some calls to another process, as seccomp_unotify(2) describes.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use seccompiler::sock_filter;

use super::checked;

/// Puts this thread under `program`, and returns the listener for the calls that it passes on.
pub fn apply_filter_with_listener(program: &[sock_filter]) -> io::Result<OwnedFd> {
    let len = program.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() };
    let apply = |flags: libc::c_ulong| {
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: seccompiler's `sock_filter` has the kernel's layout, and the kernel only reads `len` of them.
        checked(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) })
    };
    // A signal must not interrupt a call that is being made already. The flag came with Linux 5.19.
    let raw = apply(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| apply(0))?;
    // SAFETY: with `NEW_LISTENER` the call returns a new descriptor, which has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(raw as _) })
}

/// It fails if the caller was interrupted since the listener became readable.
pub fn receive_call(listener: BorrowedFd) -> io::Result<libc::seccomp_notif> {
    // SAFETY: `seccomp_notif` is all integers.
    let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
    // SAFETY: this request writes one `seccomp_notif`.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw mut call) }.into())?;
    Ok(call)
}

/// Whether the caller still waits, and so still owns its process number.
pub fn call_is_waiting(listener: BorrowedFd, id: u64) -> bool {
    let request = libc::SECCOMP_IOCTL_NOTIF_ID_VALID;
    // SAFETY: this request reads one `u64`.
    unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw const id) == 0 }
}

/// Gives the caller a copy of `file`, and returns its number. If this `answers`, so does the call.
pub fn give_descriptor(
    listener: BorrowedFd,
    id: u64,
    file: BorrowedFd,
    close_on_exec: bool,
    answers: bool,
) -> io::Result<i64> {
    let newfd_flags = if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
    let flags = if answers { libc::SECCOMP_ADDFD_FLAG_SEND as u32 } else { 0 };
    let srcfd = file.as_raw_fd() as u32;
    let gift = libc::seccomp_notif_addfd { id, flags, srcfd, newfd: 0, newfd_flags };
    let request = libc::SECCOMP_IOCTL_NOTIF_ADDFD;
    // SAFETY: this request reads one `seccomp_notif_addfd`.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw const gift) }.into())
}

/// Has the kernel switch straight from a caller to us and back, from Linux 6.6.
pub fn wake_on_one_core(listener: BorrowedFd) {
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    // SAFETY: this request takes its flags as a number.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
}

pub fn answer_call(listener: BorrowedFd, answer: libc::seccomp_notif_resp) -> io::Result<()> {
    let request = libc::SECCOMP_IOCTL_NOTIF_SEND;
    // SAFETY: this request reads one `seccomp_notif_resp`.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw const answer) }.into())
        .map(drop)
}
