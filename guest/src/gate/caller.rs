//! Reads the memory and descriptors of a thread that waits for the gate's answer.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::Gate;
use crate::processes::{number_in, read_at};
use crate::sys;

/// How long what is known of a thread is kept for its next call. Its number cannot pass to another
/// thread that fast, and if it did, that thread's call would fail.
const KEPT: Duration = Duration::from_millis(50);
/// No read crosses a multiple of this, since the next page may be missing.
const PAGE: u64 = 4096;
/// Most paths are shorter.
const FIRST_READ: u64 = 256;

pub struct Caller {
    pub thread: u32,
    /// Its folder in `/proc`.
    folder: OwnedFd,
    /// Engines may refuse `process_vm_readv`, which is faster than the file `mem`.
    uses_file: bool,
    umask: OnceCell<Mode>,
    umask_changes: u64,
    since: Instant,
}

/// A path of the caller's, who has the same root as we do.
pub struct Named {
    /// Where it starts, unless it is absolute.
    pub start: Option<OwnedFd>,
    pub path: Vec<u8>,
}

impl Caller {
    /// Makes `last` the thread that sent `notice`.
    pub fn renew<'a>(
        last: &'a mut Option<Self>,
        notice: &libc::seccomp_notif,
        gate: &Gate,
    ) -> Result<&'a Self> {
        let umask_changes = gate.umask_changes.load(Relaxed);
        let known = last.take().filter(|last| {
            (last.thread, last.umask_changes) == (notice.pid, umask_changes)
                && last.since.elapsed() < KEPT
        });
        if let Some(known) = known {
            return Ok(last.insert(known));
        }
        let folder = handle(&gate.proc, &notice.pid.to_string())?;
        if !sys::call_is_waiting(gate.listener.as_fd(), notice.id) {
            return Err(Errno::SRCH);
        }
        Ok(last.insert(Self {
            thread: notice.pid,
            folder,
            uses_file: gate.terms.is_contained,
            umask: OnceCell::new(),
            umask_changes,
            since: Instant::now(),
        }))
    }

    /// A handle on what the caller has open under `number`, or on its working folder.
    pub fn descriptor(&self, number: i32) -> Result<OwnedFd> {
        let found = match number {
            libc::AT_FDCWD => handle(&self.folder, "cwd"),
            _ => handle(&self.folder, &format!("fd/{number}")),
        };
        found.map_err(|cause| if cause == Errno::NOENT { Errno::BADF } else { cause })
    }

    pub fn umask(&self) -> Result<Mode> {
        if let Some(&umask) = self.umask.get() {
            return Ok(umask);
        }
        let umask = Mode::from_raw_mode(self.status("Umask", 8)? as u32);
        Ok(*self.umask.get_or_init(|| umask))
    }

    /// The number on one line of its `status`.
    pub fn status(&self, name: &str, radix: u32) -> Result<u64> {
        number_in(&self.file("status")?, name, radix).ok_or(Errno::SRCH)
    }

    /// One of its files in `/proc`.
    pub fn file(&self, name: &str) -> Result<String> {
        read_at(&self.folder, name).ok_or(Errno::SRCH)
    }

    /// The path at `address`, which starts at the descriptor `folder` if it is relative.
    pub fn path(&self, folder: i32, address: u64) -> Result<Named> {
        let path = self.text(address)?;
        let start = (!path.starts_with(b"/")).then(|| self.descriptor(folder)).transpose()?;
        Ok(Named { start, path })
    }

    /// The string at `address`, if it is no longer than a path may be.
    pub fn text(&self, address: u64) -> Result<Vec<u8>> {
        let (mut text, longest) = (Vec::new(), libc::PATH_MAX as usize);
        while text.len() < longest {
            let (done, at) = (text.len(), address.wrapping_add(text.len() as u64));
            let most = if done == 0 { FIRST_READ } else { (longest - done) as u64 };
            text.resize(done + most.min(PAGE - at % PAGE) as usize, 0);
            self.read(at, &mut text[done..])?;
            if let Some(end) = memchr::memchr(0, &text[done..]) {
                text.truncate(done + end);
                return Ok(text);
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        if self.uses_file {
            let memory = self.memory(OFlags::RDONLY)?;
            return memory.read_exact_at(bytes, address).map_err(|_| Errno::FAULT);
        }
        let theirs = RemoteIoVec { base: address as usize, len: bytes.len() };
        let thread = nix::unistd::Pid::from_raw(self.thread as i32);
        match process_vm_readv(thread, &mut [IoSliceMut::new(bytes)], &[theirs]) {
            Ok(length) if length == theirs.len => Ok(()),
            Ok(_) => Err(Errno::FAULT),
            Err(cause) => Err(Errno::from_raw_os_error(cause as i32)),
        }
    }

    /// In a container, Landlock lets us write in `/proc` for this purpose alone.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        if self.uses_file {
            return self
                .memory(OFlags::WRONLY)?
                .write_all_at(bytes, address)
                .map_err(|_| Errno::FAULT);
        }
        let theirs = RemoteIoVec { base: address as usize, len: bytes.len() };
        let thread = nix::unistd::Pid::from_raw(self.thread as i32);
        let written = process_vm_writev(thread, &[IoSlice::new(bytes)], &[theirs]);
        if written == Ok(bytes.len()) { Ok(()) } else { Err(Errno::FAULT) }
    }

    fn memory(&self, access: OFlags) -> Result<File> {
        Ok(fs::openat(&self.folder, "mem", access | OFlags::CLOEXEC, Mode::empty())?.into())
    }
}

fn handle(folder: impl AsFd, path: &str) -> Result<OwnedFd> {
    fs::openat(folder, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}
