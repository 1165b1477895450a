//! The reaper runs this code. It forks the command's process and waits for the whole tree, and
//! meanwhile it answers the system calls that the tree's seccomp filter passes to it.
//!
//! After its fork it closes all that it inherited but `reports` and Landlock's rules. Its child
//! sends it the seccomp listener over a socket of their own.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use bincode::{Decode, Encode};
use hotcell_protocol::descriptors;
use hotcell_protocol::message::{Fault, FaultKind};
use nix::sys::signal::{SIGCHLD, SigSet};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::RecvFlags;
use rustix::process::{Pid, Signal, WaitOptions, getpid, set_child_subreaper, wait};

use super::command;
use super::syscalls::SyscallHandler;
use crate::limits::Slot;
use crate::sandbox::Sandbox;
use crate::{ipc, sys};

/// What a reaper is born with. Both sockets lead to PID 1.
pub struct ReaperSpec {
    pub slot: Slot,
    pub read_only: bool,
    /// The reaper keeps this one, and sends its [`Report`] there.
    pub reports: UnixStream,
    /// Its child keeps this one. The child sends its number there, or the reaper a fault if it
    /// cannot fork. The socket then brings a command, and closes at `execve`.
    pub orders: UnixStream,
}

/// What the reaper sends when the command ends.
#[derive(Clone, Copy, Encode, Decode)]
pub struct Report {
    pub code: Option<u8>,
    pub signal: u8,
    pub left_running: bool,
    /// A call of the job was refused for the sake of a disk's reserve.
    pub met_reserve: bool,
}

impl Report {
    /// Stands in for the report of a reaper that was killed.
    pub const KILLED: Self = Self {
        code: None,
        signal: Signal::KILL.as_raw() as u8,
        left_running: false,
        met_reserve: false,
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
            let (ours, theirs) = UnixStream::pair()?;
            let command = sandbox.limiter.spawn(self.slot, |limited| {
                command::await_and_run(sandbox, limited, self.read_only, &self.orders, &theirs)
            })?;
            Ok((command, ours))
        };
        let forked: io::Result<_> = fork();
        match forked {
            Ok((command, from_child)) => {
                reap(command, from_child, &self.reports, sandbox).is_err().into()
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
fn reap(
    command: Pid,
    from_child: UnixStream,
    reports: &UnixStream,
    sandbox: &Sandbox,
) -> io::Result<()> {
    let kept = sandbox.confinement.descriptors().chain([from_child.as_fd(), reports.as_fd()]);
    sys::keep_only(&kept.collect::<Vec<_>>())?;
    // Every signal is blocked here, so a death before this is not missed.
    let deaths = SignalFd::with_flags(&SigSet::from(SIGCHLD), SfdFlags::SFD_NONBLOCK)?;
    // The child closes the socket when it is confined, with or without a listener.
    let listener = retry_on_intr(|| descriptors::receive(&from_child, RecvFlags::empty()));
    drop(from_child);
    let mut handler = listener.ok().map(|[listener]| {
        SyscallHandler::new(listener, &sandbox.confinement, sandbox.limiter.reserve)
    });
    // A later process of the job can get the command's number.
    let mut is_reported = false;
    loop {
        await_death(&deaths, handler.as_mut())?;
        let mut ended = None;
        let left_running = loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == command => ended = ended.or(Some(status)),
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => break true,
                Err(Errno::CHILD) => break false,
                Err(cause) => return Err(cause.into()),
            }
        };
        if let Some(status) = ended.filter(|_| !std::mem::replace(&mut is_reported, true)) {
            let report = Report {
                code: status.exit_status().map(|code| code as u8),
                signal: status.terminating_signal().unwrap_or_default() as u8,
                left_running,
                met_reserve: handler.as_ref().is_some_and(|handler| handler.kept_reserve),
            };
            ipc::send_blocking(reports, &report)?;
        }
        if !left_running {
            return Ok(());
        }
    }
}

/// Answers the job's calls until a child of the reaper has changed its state.
fn await_death(deaths: &SignalFd, mut handler: Option<&mut SyscallHandler>) -> io::Result<()> {
    loop {
        let mut awaited = vec![PollFd::new(deaths, PollFlags::IN)];
        awaited.extend(handler.as_deref().map(|handler| PollFd::new(handler, PollFlags::IN)));
        retry_on_intr(|| poll(&mut awaited, None))?;
        if !awaited[0].revents().is_empty() {
            return Ok(deaths.read_signal().map(drop)?);
        }
        // Otherwise the listener has hung up, since the job's last process is exiting.
        let is_called = awaited[1].revents().contains(PollFlags::IN);
        handler = handler.filter(|_| is_called);
        handler.iter_mut().for_each(|handler| handler.answer_one());
    }
}
