//! The reaper runs this code. It forks the command's process and waits for the whole tree, and
//! meanwhile it keeps the tree's [gate](crate::gate).

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use bincode::{Decode, Encode};

use hotcell_protocol::message::{Fault, FaultKind};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid, set_child_subreaper, wait};

use super::command;
use crate::gate::{Gate, Walls};
use crate::limits::{ORDINARY_OOM_SCORE, Slot};
use crate::sandbox::Sandbox;
use crate::{ipc, sys};

/// What a reaper is born with. Both sockets lead to PID 1.
pub struct ReaperSpec {
    pub slot: Slot,
    pub walls: Walls,
    /// The reaper keeps this one, and sends its [`Report`] there.
    pub reports: UnixStream,
    /// Its child keeps this one. The child sends its number there, or the reaper a fault if it
    /// cannot fork. The socket then brings a command, and closes at `execve`.
    pub orders: UnixStream,
}

/// What the reaper sends when the command ends, together with its gate's remarks.
#[derive(Clone, Copy, Encode, Decode)]
pub struct Report {
    pub code: Option<u8>,
    pub signal: u8,
    pub left_running: bool,
    /// A call of the job was refused for the sake of a disk's reserve.
    pub met_reserve: bool,
    /// A process of the job made a call of another architecture.
    pub met_foreign_call: bool,
}

impl Report {
    /// Stands in for the report of a reaper that was killed.
    pub const KILLED: Self = Self {
        code: None,
        signal: Signal::KILL.as_raw() as u8,
        left_running: false,
        met_reserve: false,
        met_foreign_call: false,
    };
}

impl ReaperSpec {
    /// The reaper's life, up to its exit status.
    pub fn run(&self, sandbox: &Sandbox) -> u8 {
        let fork = || {
            set_child_subreaper(Some(getpid()))?;
            // Or the child would copy and close those of every other job a second time.
            sys::close_others(
                &sandbox.descriptors_and(&[self.reports.as_fd(), self.orders.as_fd()]),
            )?;
            // Landlock is about to close these files.
            let admission = sandbox.limiter.admission(self.slot);
            // When the machine runs out of memory, work goes before the person's own programs.
            let _lent = sandbox.processes.lend_oom_score(ORDINARY_OOM_SCORE);
            self.walls.fork(sandbox, |entry| {
                admission
                    .spawn(|limited| command::await_and_run(sandbox, limited, entry, &self.orders))
            })
        };
        match fork() {
            Ok(forked) => {
                let command = forked.child;
                let gate = forked.open_gate(sandbox, &[self.reports.as_fd()]);
                gate.and_then(|gate| reap(command, gate.as_ref(), &self.reports)).is_err().into()
            }
            Err(cause) => {
                let _ = ipc::send_blocking(&self.orders, &Err::<i32, _>(cannot_start(cause)));
                1
            }
        }
    }
}

pub fn cannot_start(cause: impl std::fmt::Display) -> Fault {
    Fault::new(FaultKind::Other, format!("cannot start a process: {cause}"))
}

/// It succeeds only once it has no child.
fn reap(command: Pid, gate: Option<&Arc<Gate>>, reports: &UnixStream) -> io::Result<()> {
    // A later process of the job can get the command's number.
    let mut is_reported = false;
    loop {
        let (mut ended, mut options) = (None, WaitOptions::empty());
        let left_running = loop {
            match wait(std::mem::replace(&mut options, WaitOptions::NOHANG)) {
                Ok(Some((pid, status))) if pid == command => ended = ended.or(Some(status)),
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => break true,
                Err(Errno::CHILD) => break false,
                Err(cause) => return Err(cause.into()),
            }
        };
        let ended = ended.filter(|_| !std::mem::replace(&mut is_reported, true));
        if let Some(gate) = gate.filter(|_| ended.is_some() || !left_running) {
            gate.settle(left_running);
        }
        if let Some(status) = ended {
            let report = Report {
                code: status.exit_status().map(|code| code as u8),
                signal: status.terminating_signal().unwrap_or_default() as u8,
                left_running,
                met_reserve: gate.is_some_and(|gate| gate.kept_reserve()),
                met_foreign_call: match gate {
                    Some(gate) => gate.met_foreign_call(),
                    None => status.terminating_signal() == Some(libc::SIGSYS),
                },
            };
            let remarks = gate.map(|gate| gate.take_remarks()).unwrap_or_default();
            ipc::send_blocking(reports, &(report, remarks))?;
        }
        if !left_running {
            return Ok(());
        }
    }
}
