//! The reaper answers the calls that a command's seccomp filter cannot judge by itself.
//!
//! A mode with a set-id bit is ordinary for a folder or in an archive, and must not hold for a
//! file. So the reaper makes such a call itself, without the bits, which leaves work no moment to
//! swap the target. An `fallocate` takes its room faster than any sample, so it is measured first.
//!
//! The reaper does this since it is an ancestor of all its job's processes, which is what Yama asks
//! of a reader of their memory, and since a dead mount then holds up this job alone. For an `open`
//! it forks an *open helper* and waits for it: Landlock must judge that call, and would keep the
//! reaper from reading its job's memory ever after.

mod caller;

use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use hotcell_protocol::message::Reserve;
use libc::seccomp_notif;
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::process::{WaitOptions, umask, waitpid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use self::caller::{Caller, Place};
use crate::confine::{Confinement, SET_ID};
use crate::limits::open_files::is_temporary;
use crate::sys;

pub struct SyscallHandler<'a> {
    listener: OwnedFd,
    confinement: &'a Confinement,
    reserve: Reserve,
    /// Whether a call was refused for the sake of a disk's reserve.
    pub kept_reserve: bool,
}

enum Answer {
    Returns(i64),
    /// The kernel makes the call as it was asked.
    Proceeds,
}

impl AsFd for SyscallHandler<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl<'a> SyscallHandler<'a> {
    pub fn new(listener: OwnedFd, confinement: &'a Confinement, reserve: Reserve) -> Self {
        Self { listener, confinement, reserve, kept_reserve: false }
    }

    /// For when the listener is readable.
    pub fn answer_one(&mut self) {
        let Ok(call) = sys::receive_call(self.as_fd()) else { return };
        let answer = match libc::c_long::from(call.data.nr) {
            libc::SYS_fallocate if self.would_take_reserve(&call) == Ok(true) => {
                self.kept_reserve = true;
                Err(Errno::NOSPC)
            }
            libc::SYS_fallocate => Ok(Answer::Proceeds),
            libc::SYS_openat2 if self.has_plain_mode(&call) == Ok(true) => Ok(Answer::Proceeds),
            // The program then falls back to `openat`, whose mode is an argument.
            libc::SYS_openat2 => Err(Errno::NOSYS),
            _ => self.act_for(&call),
        };
        self.send(&call, answer);
    }

    /// Whether an `openat2` asks for no set-id bit. Another thread could change the mode after this
    /// look, and would gain an empty file: the kernel drops the bits when work gives it any content.
    fn has_plain_mode(&self, call: &seccomp_notif) -> Result<bool> {
        let mut mode = [0; 8];
        let address = call.data.args[2].wrapping_add(offset_of!(libc::open_how, mode) as u64);
        Caller::of(call, self.as_fd())?.read(address, &mut mode)?;
        Ok(u64::from_ne_bytes(mode) & u64::from(SET_ID) == 0)
    }

    /// It does nothing if the call was interrupted, or has its answer already.
    fn send(&self, call: &seccomp_notif, answer: Result<Answer>) {
        let (val, error, flags) = match answer {
            Ok(Answer::Returns(value)) => (value, 0, 0),
            Ok(Answer::Proceeds) => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(cause) => (0, -cause.raw_os_error(), 0),
        };
        let answer = libc::seccomp_notif_resp { id: call.id, val, error, flags };
        let _ = sys::answer_call(self.as_fd(), answer);
    }

    fn would_take_reserve(&self, call: &seccomp_notif) -> Result<bool> {
        const MOVES_OR_FREES: i32 = libc::FALLOC_FL_PUNCH_HOLE
            | libc::FALLOC_FL_COLLAPSE_RANGE
            | libc::FALLOC_FL_INSERT_RANGE;
        let [descriptor, mode, offset, length, ..] = call.data.args;
        let file = Caller::of(call, self.as_fd())?.descriptor(descriptor as i32)?;
        let (stat, disk) = (fs::fstat(&file)?, fs::fstatvfs(&file)?);
        // Only what lies within the file, or is reserved past its end, can have its room already.
        let held = stat.st_blocks as u64 * 512;
        let covered = held.min(held.max(stat.st_size as u64).saturating_sub(offset));
        let (size, free) = (disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize);
        Ok(mode as i32 & MOVES_OR_FREES == 0
            && size > 0
            && !self.reserve.allows(length.saturating_sub(covered), free, size)
            && !is_temporary(stat.st_dev))
    }

    fn act_for(&self, call: &seccomp_notif) -> Result<Answer> {
        // From here on the reaper can reach and change no file that work cannot.
        let kept = thread::capabilities(None)?.permitted & CapabilitySet::SYS_PTRACE;
        let inheritable = CapabilitySet::empty();
        let sets = CapabilitySets { effective: kept, permitted: kept, inheritable };
        thread::set_capabilities(None, sets)?;

        let caller = Caller::of(call, self.as_fd())?;
        let [first, second, third, fourth, ..] = call.data.args;
        let open = |place, flags: u64, mode| {
            let mask = caller.umask().ok_or(Errno::PERM)?;
            self.open(call, place, OFlags::from_bits_retain(flags as u32), mode, mask)
        };
        match libc::c_long::from(call.data.nr) {
            libc::SYS_fchmod => change_mode(caller.descriptor(first as i32)?, second),
            libc::SYS_fchmodat => change_mode(caller.place(first as i32, second)?.find(0)?, third),
            libc::SYS_fchmodat2 => {
                change_mode(caller.place(first as i32, second)?.find(fourth as i32)?, third)
            }
            libc::SYS_openat => open(caller.place(first as i32, second)?, third, fourth),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => change_mode(caller.place(libc::AT_FDCWD, first)?.find(0)?, second),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => open(caller.place(libc::AT_FDCWD, first)?, second, third),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_creat => {
                let flags = libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC;
                open(caller.place(libc::AT_FDCWD, first)?, flags as u64, second)
            }
            _ => Err(Errno::PERM),
        }
    }

    /// The open helper answers the call. What this returns counts only if the open helper was killed first.
    fn open(
        &self,
        call: &seccomp_notif,
        place: Place,
        flags: OFlags,
        mode: u64,
        mask: Mode,
    ) -> Result<Answer> {
        let errno = |cause| Errno::from_io_error(&cause).unwrap_or(Errno::IO);
        let open_and_give = || {
            self.confinement.enter_as_open_helper().map_err(|_| Errno::PERM)?;
            umask(mask);
            let file = place.open(flags, Mode::from_raw_mode(mode as u32 & 0o7777 & !SET_ID))?;
            // `/proc/self` is the open helper's.
            if fs::fstatfs(&file)?.f_type == fs::PROC_SUPER_MAGIC {
                return Err(Errno::PERM);
            }
            let closes = flags.contains(OFlags::CLOEXEC);
            let number = sys::give_descriptor(self.as_fd(), call.id, file.as_fd(), closes);
            number.map(Answer::Returns).map_err(errno)
        };
        let helper = sys::spawn(|| {
            self.send(call, open_and_give());
            0
        });
        let helper = helper.map_err(errno)?;
        retry_on_intr(|| waitpid(Some(helper), WaitOptions::empty()))?;
        Err(Errno::INTR)
    }
}

fn change_mode(target: OwnedFd, mode: u64) -> Result<Answer> {
    let mode = match FileType::from_raw_mode(fs::fstat(&target)?.st_mode) {
        FileType::Directory => mode as u32,
        FileType::Symlink => return Err(Errno::OPNOTSUPP),
        _ => mode as u32 & !SET_ID,
    };
    fs::chmod(hotcell_fs::handle_path(&target), Mode::from_raw_mode(mode))?;
    Ok(Answer::Returns(0))
}
