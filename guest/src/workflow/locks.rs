//! Lets agents exclude each other with named locks.
//!
//! Between cells, a lock is the kernel's, on the byte of one empty file that its
//! name hashes to. It belongs to the cell's open file, so it ends with the cell
//! and nothing is ever stale. Within a cell, PID 1's [`Tokens`] exclude.

use std::collections::HashMap;
use std::os::fd::{BorrowedFd, OwnedFd};

use anyhow::{Context, Result, bail};
use hotcell_protocol::message::{Fault, FaultKind, StateOp};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use rustix::fs::{Mode, OFlags, openat};
use sha2::{Digest, Sha256};

use super::store::check_name;

pub const MOST_LOCKS: usize = 1000;

pub fn open(folder: &OwnedFd) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat(folder, "locks", flags, Mode::RUSR | Mode::WUSR)
}

pub fn seize(file: BorrowedFd, name: &str) -> Result<()> {
    check_name(name)?;
    match set(file, name, libc::F_WRLCK) {
        Err(Errno::EAGAIN | Errno::EACCES) => bail!(held(name)),
        taken => taken.with_context(|| format!("cannot take the lock `{name}`")),
    }
}

pub fn release(file: BorrowedFd, name: &str) -> Result<()> {
    set(file, name, libc::F_UNLCK).with_context(|| format!("cannot release the lock `{name}`"))
}

/// Every release must choose the same byte for a name, or their cells would not exclude each other.
fn set(file: BorrowedFd, name: &str, kind: libc::c_int) -> nix::Result<()> {
    let hash = Sha256::digest(name).into_iter().take(8);
    let byte = hash.fold(0, |number: u64, byte| number << 8 | u64::from(byte)) >> 2;
    let range = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: byte as _,
        l_len: 1,
        l_pid: 0,
    };
    fcntl(file, FcntlArg::F_OFD_SETLK(&range)).map(drop)
}

fn held(name: &str) -> String {
    format!(
        "the lock `{name}` is held\n\
         Try again later. It is freed by `unlock` with its token, or when its holder is gone."
    )
}

/// The token of each lock that this cell holds.
#[derive(Default)]
pub struct Tokens(HashMap<String, String>);

impl Tokens {
    /// Whether the state worker may do `op`.
    pub fn admit(&self, op: &StateOp) -> Result<(), Fault> {
        let refusal = match op {
            StateOp::Lock { name, .. } if self.0.contains_key(name) => held(name),
            StateOp::Lock { .. } if self.0.len() >= MOST_LOCKS => {
                format!("this cell holds {MOST_LOCKS} locks, which is the limit\n`unlock` some.")
            }
            StateOp::Unlock { name, token } => match self.0.get(name) {
                Some(right) if right == token => return Ok(()),
                Some(_) => format!("that is not the token of the lock `{name}`, which stays held"),
                None => "nobody in this cell holds a lock of that name".to_owned(),
            },
            _ => return Ok(()),
        };
        Err(Fault::new(FaultKind::Other, refusal))
    }

    /// The state worker has done `op`.
    pub fn note(&mut self, op: StateOp) {
        match op {
            StateOp::Lock { name, token } => drop(self.0.insert(name, token)),
            StateOp::Unlock { name, .. } => drop(self.0.remove(&name)),
            _ => {}
        }
    }
}
