//! PID 1 holds a [`Reaper`] from the fork to the start of the command. It makes both of the
//! reaper's sockets, and closes the far ends as soon as the reaper is forked.

use std::io;
use std::pin::pin;
use std::time::{Duration, Instant};

use hotcell_protocol::descriptors;
use hotcell_protocol::message::{Exec, Fault};
use rustix::net::{SendFlags, Shutdown, shutdown};
use rustix::process::{Pid, Signal};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::ReadHalf;
use tokio::time::sleep;

use super::reaper::ReaperSpec;
use super::streams::FarEnds;
use crate::children::Child;
use crate::gate::Walls;
use crate::ipc;
use crate::limits::{Limiter, Slot};
use crate::sandbox::Sandbox;

/// How long a start may take before we suspect that other work stopped it.
const STALLED: Duration = Duration::from_millis(100);

/// After this, a command that the kernel keeps from starting counts as started. Only then can it be
/// listed, signalled and ended.
const STUCK: Duration = Duration::from_secs(2);

pub struct Reaper {
    pub process: Child,
    pub slot: Slot,
    pub reports: tokio::net::UnixStream,
    orders: tokio::net::UnixStream,
}

/// The reaper or its child was killed before the command came, so it is safe to try another.
pub struct Unused;

impl Reaper {
    /// Makes the sockets and takes the slot of a new reaper, which `fork` then starts.
    pub fn new(
        limiter: &Limiter,
        walls: &Walls,
        fork: impl FnOnce(&ReaperSpec) -> io::Result<Child>,
    ) -> io::Result<Self> {
        let (reports, their_reports) = ipc::pair()?;
        let (orders, their_orders) = ipc::pair()?;
        let slot = limiter.take_slot()?;
        let process = fork(&ReaperSpec {
            slot,
            walls: walls.clone(),
            reports: their_reports,
            orders: their_orders,
        });
        let process = process.inspect_err(|_| limiter.give_back(slot))?;
        Ok(Self { process, slot, reports, orders })
    }

    /// Starts `exec` with these streams, and returns the number of its process.
    /// There is no number if the reaper was stuck before its fork.
    pub async fn start(
        &mut self,
        sandbox: &Sandbox,
        exec: &Exec,
        streams: &FarEnds,
    ) -> Result<Result<Option<Pid>, Fault>, Unused> {
        // Its child would still take the command, only to be killed as an orphan.
        if self.process.status().is_some() {
            return Err(Unused);
        }
        let order = ipc::wrap(exec);
        let rest = descriptors::send(&self.orders, streams.batch(), &order, SendFlags::empty());
        let (mut from_child, mut to_child) = self.orders.split();
        let mut resuming = pin!(resume_until_stuck(sandbox, &self.process));
        let is_sent = match rest {
            Ok(rest) => tokio::select! {
                biased;
                written = to_child.write_all(rest) => written.is_ok(),
                // No command runs from half an order.
                () = &mut resuming => return Err(Unused),
            },
            Err(_) => false,
        };
        let mut outcome = pin!(read_outcome(&mut from_child, is_sent));
        tokio::select! {
            biased;
            outcome = &mut outcome => return outcome,
            () = resuming => {}
        }
        // A fault that came just now is still read. The child tells of a later one itself.
        let _ = shutdown(to_child.as_ref(), Shutdown::Read);
        outcome.await
    }

    /// With its orders closed the child leaves, and the reaper after it.
    pub fn discard(self, limiter: &Limiter) {
        limiter.give_back(self.slot);
    }
}

/// Reads what comes back on `orders`: the number of the command's process or why there is none,
/// and then a fault or the socket's end.
async fn read_outcome(
    orders: &mut ReadHalf<'_>,
    is_sent: bool,
) -> Result<Result<Option<Pid>, Fault>, Unused> {
    let (command, last) = match ipc::receive::<Result<i32, Fault>>(orders).await {
        Ok(Err(fault)) => return Ok(Err(fault)),
        _ if !is_sent => return Err(Unused),
        Ok(Ok(pid)) => (Pid::from_raw(pid), ipc::receive::<Fault>(orders).await),
        Err(cause) => (None, Err(cause)),
    };
    match last {
        Ok(fault) => Ok(Err(fault)),
        // A socket that is closed with bytes unread resets its peer.
        Err(cause) if cause.kind() == io::ErrorKind::ConnectionReset => Err(Unused),
        // It ends with no fault on it when `execve` succeeds, or we stopped waiting.
        Err(_) => Ok(Ok(command)),
    }
}

/// Keeps resuming a reaper and its child, which other work may have stopped, for [`STUCK`].
async fn resume_until_stuck(sandbox: &Sandbox, reaper: &Child) {
    let begun = Instant::now();
    while begun.elapsed() < STUCK {
        sleep(STALLED).await;
        let census = sandbox.processes.shared_census().await;
        // Without its reaper, the child is among the orphans.
        let is_ours = |head| match reaper.status() {
            None => head == reaper.pid,
            Some(_) => !sandbox.children.started(head),
        };
        let families = census.families.iter().filter(|&(&head, _)| is_ours(head));
        for process in families.flat_map(|(_, family)| family) {
            sandbox.processes.signal(process, &[Signal::CONT]);
        }
    }
}
