//! The holder process, and PID 1's handle on it.
//!
//! Two sockets lead to PID 1. The holder keeps `reports`. Its child keeps
//! `orders`, which brings it a command and closes at `execve`.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use bincode::{Decode, Encode};
use hotcell_protocol::message::{Exec, Fault, FaultKind};
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Pid, Signal, WaitOptions, getpid, set_child_subreaper, wait};
use tokio::io::AsyncWriteExt;

use super::command;
use crate::children::Child;
use crate::hands::Hands;
use crate::limits::Slot;
use crate::{parcel, sys};

/// How long a start may take before we suspect that other work stopped it.
const STALLED: Duration = Duration::from_millis(100);

/// How many holders one start may lose to other work that kills whatever it finds.
const TRIES: usize = 8;

pub struct Holder {
    pub process: Child,
    pub slot: Slot,
    pub reports: tokio::net::UnixStream,
    orders: tokio::net::UnixStream,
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

/// A holder whose command was executed.
pub struct Launched {
    pub process: Child,
    pub slot: Slot,
    pub reports: tokio::net::UnixStream,
    pub command: Option<Pid>,
}

/// The holder or its child was killed before the command came, so it is safe to try another.
struct Unused;

impl Holder {
    pub fn fork(hands: &Hands, read_only: bool) -> io::Result<Self> {
        let (reports, their_reports) = parcel::pair()?;
        let (orders, their_orders) = parcel::pair()?;
        let slot = hands.limiter.take_slot()?;
        let process = hands.children.spawn(|| {
            let fork = || {
                set_child_subreaper(Some(getpid()))?;
                // Or the child would copy and close those of every other job a second time.
                let own = [their_reports.as_fd(), their_orders.as_fd()];
                sys::close_above(hands.last_descriptor, &own)?;
                hands.limiter.spawn(slot, |limited| {
                    command::await_and_run(hands, limited, read_only, &their_orders)
                })
            };
            u8::from(hold(fork(), &their_reports).is_err())
        });
        let process = process.inspect_err(|_| hands.limiter.give_back(slot))?;
        Ok(Self { process, slot, reports, orders })
    }

    /// Starts `exec` with these three standard streams.
    pub async fn launch(
        hands: &Hands,
        exec: &Exec,
        streams: [OwnedFd; 3],
    ) -> Result<Launched, Fault> {
        let mut spare = if exec.read_only { None } else { hands.leases.spare.take() };
        for _ in 0..TRIES {
            let mut holder = match spare.take() {
                Some(spare) => spare,
                None => Self::fork(hands, exec.read_only).map_err(cannot_start)?,
            };
            match holder.start(hands, exec, &streams).await {
                Ok(Ok(command)) => {
                    let Self { process, slot, reports, .. } = holder;
                    return Ok(Launched { process, slot, reports, command });
                }
                Ok(Err(fault)) => {
                    holder.discard(hands);
                    return Err(fault);
                }
                Err(Unused) => holder.discard(hands),
            }
        }
        let why =
            "cannot start a process: each one was killed at once, by another job or for memory";
        Err(Fault::new(FaultKind::Other, why))
    }

    /// Sends the streams with the start of `order`, so that the child wakes once. Returns the rest.
    fn pass<'a>(&self, streams: &[OwnedFd; 3], order: &'a [u8]) -> rustix::io::Result<&'a [u8]> {
        let streams = streams.each_ref().map(AsFd::as_fd);
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut rights = SendAncillaryBuffer::new(&mut room);
        rights.push(SendAncillaryMessage::ScmRights(&streams));
        let pieces = [IoSlice::new(&[0]), IoSlice::new(order)];
        let sent = sendmsg(&self.orders, &pieces, &mut rights, SendFlags::NOSIGNAL)?;
        Ok(&order[sent.saturating_sub(1)..])
    }

    async fn start(
        &mut self,
        hands: &Hands,
        exec: &Exec,
        streams: &[OwnedFd; 3],
    ) -> Result<Result<Option<Pid>, Fault>, Unused> {
        // Its child would still take the command, only to be killed as an orphan.
        if self.process.status().is_some() {
            return Err(Unused);
        }
        let order = parcel::wrap(exec);
        let rest = self.pass(streams, &order);
        let starting = async {
            let sent = match rest {
                Ok(rest) => self.orders.write_all(rest).await.is_ok(),
                Err(_) => false,
            };
            let command = match parcel::receive::<Result<i32, Fault>>(&mut self.reports).await {
                Ok(Ok(pid)) => Pid::from_raw(pid),
                Ok(Err(fault)) => return Ok(Err(fault)),
                // The command ran, and killed its holder before that could speak.
                Err(_) => None,
            };
            if !sent {
                return Err(Unused);
            }
            match parcel::receive::<Fault>(&mut self.orders).await {
                Ok(fault) => Ok(Err(fault)),
                // A socket that is closed with bytes unread resets its peer.
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionReset => Err(Unused),
                // It ends with no fault on it when `execve` succeeds.
                Err(_) => Ok(Ok(command)),
            }
        };
        let nudging = async {
            loop {
                tokio::time::sleep(STALLED).await;
                let census = hands.processes.shared_census().await;
                // Without its holder, the child is among the orphans.
                let is_ours = |head| match self.process.status() {
                    None => head == self.process.pid,
                    Some(_) => !hands.children.started(head),
                };
                let families = census.families.iter().filter(|&(&head, _)| is_ours(head));
                for process in families.flat_map(|(_, family)| family) {
                    hands.processes.signal(process, &[Signal::CONT]);
                }
            }
        };
        tokio::select! {
            biased;
            started = starting => started,
            never = nudging => never,
        }
    }

    /// With its orders closed the child leaves, and the holder after it.
    pub fn discard(self, hands: &Hands) {
        hands.limiter.give_back(self.slot);
    }
}

fn cannot_start(cause: impl std::fmt::Display) -> Fault {
    Fault::new(FaultKind::Other, format!("cannot start a process: {cause}"))
}

/// The holder's life. It succeeds only once it has no child.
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
