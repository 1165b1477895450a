//! The holder process: it forks the command's process, and waits for the whole tree. Meanwhile it
//! is the tree's [`Referee`].

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use bincode::{Decode, Encode};
use hotcell_protocol::message::{Fault, FaultKind};
use nix::sys::signal::{SIGCHLD, SigSet};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::RecvFlags;
use rustix::process::{Pid, Signal, WaitOptions, getpid, set_child_subreaper, wait};

use super::command;
use super::referee::Referee;
use crate::hands::Hands;
use crate::limits::Slot;
use crate::{parcel, rights, sys};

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
    /// A call of the job was refused for the sake of a disk's reserve.
    pub met_reserve: bool,
}

impl Report {
    /// Stands in for the report of a holder that was killed.
    pub const KILLED: Self = Self {
        code: None,
        signal: Signal::KILL.as_raw() as u8,
        left_running: false,
        met_reserve: false,
    };
}

impl Birth {
    /// The holder's life, up to its exit status.
    pub fn live(&self, hands: &Hands) -> u8 {
        let fork = || {
            set_child_subreaper(Some(getpid()))?;
            // Or the child would copy and close those of every other job a second time.
            sys::close_others(&hands.kit_and(&[self.reports.as_fd(), self.orders.as_fd()]))?;
            let (ours, theirs) = UnixStream::pair()?;
            let command = hands.limiter.spawn(self.slot, |limited| {
                command::await_and_run(hands, limited, self.read_only, &self.orders, &theirs)
            })?;
            Ok((command, ours))
        };
        u8::from(hold(fork(), &self.reports, hands).is_err())
    }
}

pub fn cannot_start(cause: impl std::fmt::Display) -> Fault {
    Fault::new(FaultKind::Other, format!("cannot start a process: {cause}"))
}

/// It succeeds only once it has no child.
fn hold(
    command: io::Result<(Pid, UnixStream)>,
    reports: &UnixStream,
    hands: &Hands,
) -> io::Result<()> {
    let from_child = command.iter().map(|(_, socket)| socket.as_fd());
    let kept = from_child.chain(hands.confinement.descriptors()).chain([reports.as_fd()]);
    sys::keep_only(&kept.collect::<Vec<_>>())?;
    let number = command.as_ref().map(|(pid, _)| pid.as_raw_pid()).map_err(cannot_start);
    parcel::send_blocking(reports, &number)?;
    let (command, from_child) = command?;
    // Every signal is blocked here, so a death before this is not missed.
    let deaths = SignalFd::with_flags(&SigSet::from(SIGCHLD), SfdFlags::SFD_NONBLOCK)?;
    // The child closes the socket when it is confined, with or without a listener.
    let listener = retry_on_intr(|| rights::receive(&from_child, RecvFlags::empty()));
    drop(from_child);
    let mut referee = listener.ok().map(|[listener]| Referee::new(listener, hands));
    // A later process of the job can get the command's number.
    let mut is_reported = false;
    loop {
        await_death(&deaths, referee.as_mut())?;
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
                met_reserve: referee.as_ref().is_some_and(|referee| referee.kept_reserve),
            };
            parcel::send_blocking(reports, &report)?;
        }
        if !left_running {
            return Ok(());
        }
    }
}

/// Answers the job's calls until a child of the holder has changed its state.
fn await_death(deaths: &SignalFd, mut referee: Option<&mut Referee>) -> io::Result<()> {
    loop {
        let mut awaited = vec![PollFd::new(deaths, PollFlags::IN)];
        awaited.extend(referee.as_deref().map(|referee| PollFd::new(referee, PollFlags::IN)));
        retry_on_intr(|| poll(&mut awaited, None))?;
        if !awaited[0].revents().is_empty() {
            return Ok(deaths.read_signal().map(drop)?);
        }
        // Otherwise the listener has hung up, since the job's last process is exiting.
        let is_called = awaited[1].revents().contains(PollFlags::IN);
        referee = referee.filter(|_| is_called);
        referee.iter_mut().for_each(|referee| referee.answer_one());
    }
}
