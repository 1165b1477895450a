//! Reads the memory and descriptors of a thread that waits for the reaper's answer, to find what
//! the arguments of its call name.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{self, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use crate::processes::read_at;
use crate::sys;

/// The ways in which a program names a descriptor of its own. glibc's `lchmod` uses the first.
const OWN_DESCRIPTORS: [&[u8]; 3] = [b"/proc/self/fd/", b"/proc/thread-self/fd/", b"/dev/fd/"];

pub struct Caller {
    /// Its folder in `/proc`.
    folder: OwnedFd,
}

/// A path of the caller's, who has the same root as we do.
pub struct Place {
    start: OwnedFd,
    path: Vec<u8>,
    /// The path names a descriptor, and `start` is that.
    is_descriptor: bool,
}

impl Caller {
    pub fn of(call: &libc::seccomp_notif, listener: BorrowedFd) -> Result<Self> {
        let folder = handle(CWD, &format!("/proc/{}", call.pid))?;
        sys::call_is_waiting(listener, call.id).then_some(Self { folder }).ok_or(Errno::SRCH)
    }

    pub fn descriptor(&self, number: i32) -> Result<OwnedFd> {
        handle(&self.folder, &format!("fd/{number}"))
            .map_err(|cause| if cause == Errno::NOENT { Errno::BADF } else { Errno::PERM })
    }

    pub fn umask(&self) -> Option<Mode> {
        let status = read_at(&self.folder, "status")?;
        let digits = status.lines().find_map(|line| line.strip_prefix("Umask:"))?;
        u32::from_str_radix(digits.trim(), 8).ok().map(Mode::from_raw_mode)
    }

    /// The path at `address`, which starts at the descriptor `folder` if it is relative.
    pub fn place(&self, folder: i32, address: u64) -> Result<Place> {
        let whole = self.path_at(address)?;
        let own = through_own_descriptor(&whole);
        let (folder, path) = own.unwrap_or((folder, &whole));
        let start = match folder == libc::AT_FDCWD || path.starts_with(b"/") {
            true => handle(&self.folder, "cwd")?,
            false => self.descriptor(folder)?,
        };
        Ok(Place { start, path: path.to_vec(), is_descriptor: own.is_some() && path.is_empty() })
    }

    /// Fills as much of `bytes` as its memory has at `address`, and returns how much that was.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<usize> {
        let memory = fs::openat(&self.folder, "mem", OFlags::CLOEXEC, Mode::empty());
        let memory = File::from(memory.map_err(|_| Errno::PERM)?);
        memory.read_at(bytes, address).map_err(|_| Errno::FAULT)
    }

    fn path_at(&self, address: u64) -> Result<Vec<u8>> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        let length = self.read(address, &mut bytes)?;
        let path = CStr::from_bytes_until_nul(&bytes[..length]).map_err(|_| Errno::NAMETOOLONG)?;
        Ok(path.to_bytes().to_vec())
    }
}

impl Place {
    /// A handle on what is there. `flags` are those of `fchmodat2`.
    pub fn find(self, flags: i32) -> Result<OwnedFd> {
        if flags & !(libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH) != 0 {
            return Err(Errno::INVAL);
        }
        if self.is_descriptor || self.path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
            return Ok(self.start);
        }
        let mut how = OFlags::PATH;
        how.set(OFlags::NOFOLLOW, flags & libc::AT_SYMLINK_NOFOLLOW != 0);
        self.open(how, Mode::empty())
    }

    pub fn open(&self, how: OFlags, mode: Mode) -> Result<OwnedFd> {
        // Such a link of `/proc` would lead to what is the reaper's, such as its program on the host.
        fs::openat2(&self.start, &self.path[..], how, mode, ResolveFlags::NO_MAGICLINKS)
    }
}

/// The descriptor that `path` starts at, and the rest of the path.
fn through_own_descriptor(path: &[u8]) -> Option<(i32, &[u8])> {
    let rest = OWN_DESCRIPTORS.iter().find_map(|prefix| path.strip_prefix(*prefix))?;
    let mut parts = rest.splitn(2, |&byte| byte == b'/');
    let number = str::from_utf8(parts.next()?).ok()?.parse().ok()?;
    Some((number, parts.next().unwrap_or_default()))
}

fn handle(folder: impl AsFd, path: &str) -> Result<OwnedFd> {
    fs::openat(folder, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}
