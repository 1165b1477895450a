//! The holder process: it forks the command's process, and waits for the whole tree.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use bincode::{Decode, Encode};
use hotcell_protocol::message::{Fault, FaultKind};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid, set_child_subreaper, wait};

use super::command;
use crate::hands::Hands;
use crate::limits::Slot;
use crate::{parcel, sys};

/// What a holder is born with. Both sockets lead to PID 1.
pub struct Birth {
    pub slot: Slot,
    pub read_only: bool,
    /// The holder keeps it.
    pub reports: UnixStream,
    /// Its child keeps it. It brings a command, and closes at `execve`.
    pub orders: UnixStream,
}

/// What the holder sends when the command ends. Before it comes the command's number, or a fault.
#[derive(Clone, Copy, Encode, Decode)]
pub struct Report {
    pub code: Option<u8>,
    pub signal: u8,
    pub left_running: bool,
}

impl Report {
    /// Stands in for the report of a holder that was killed.
    pub const KILLED: Self =
        Self { code: None, signal: Signal::KILL.as_raw() as u8, left_running: false };
}

impl Birth {
    /// The holder's life, up to its exit status.
    pub fn live(&self, hands: &Hands) -> u8 {
        let fork = || {
            set_child_subreaper(Some(getpid()))?;
            // Or the child would copy and close those of every other job a second time.
            sys::close_others(&hands.kit_and(&[self.reports.as_fd(), self.orders.as_fd()]))?;
            hands.limiter.spawn(self.slot, |limited| {
                command::await_and_run(hands, limited, self.read_only, &self.orders)
            })
        };
        u8::from(hold(fork(), &self.reports).is_err())
    }
}

pub fn cannot_start(cause: impl std::fmt::Display) -> Fault {
    Fault::new(FaultKind::Other, format!("cannot start a process: {cause}"))
}

/// It succeeds only once it has no child.
fn hold(command: io::Result<Pid>, reports: &UnixStream) -> io::Result<()> {
    sys::close_all_except(reports.as_fd())?;
    let number = command.as_ref().map(|pid| pid.as_raw_pid()).map_err(cannot_start);
    parcel::send_blocking(reports, &number)?;
    let command = command?;
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == command => {
                let left_running = loop {
                    match wait(WaitOptions::NOHANG) {
                        Ok(Some(_)) => {}
                        ended => break ended.err() != Some(Errno::CHILD),
                    }
                };
                let code = status.exit_status().map(|code| code as u8);
                let signal = status.terminating_signal().unwrap_or_default() as u8;
                parcel::send_blocking(reports, &Report { code, signal, left_running })?;
                break;
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(cause) => return Err(cause.into()),
        }
    }
    loop {
        match wait(WaitOptions::empty()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(Errno::CHILD) => return Ok(()),
            Err(cause) => return Err(cause.into()),
        }
    }
}
