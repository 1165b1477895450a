//! PID 1's handle on a holder, up to the start of its command.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use hotcell_protocol::message::{Exec, Fault, FaultKind};
use rustix::net::{Shutdown, shutdown};
use rustix::process::{Pid, Signal};
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use super::hold::{Birth, cannot_start};
use crate::children::Child;
use crate::hands::Hands;
use crate::limits::Slot;
use crate::{parcel, rights};

/// How long a start may take before we suspect that other work stopped it.
const STALLED: Duration = Duration::from_millis(100);

/// After this, a command that the kernel keeps from starting counts as started. Only then can it be
/// listed, signalled and ended.
const STUCK: Duration = Duration::from_secs(2);

/// How many holders one start may lose to other work that kills whatever it finds.
const TRIES: usize = 8;

pub struct Holder {
    pub process: Child,
    pub slot: Slot,
    pub reports: tokio::net::UnixStream,
    orders: tokio::net::UnixStream,
}

/// A holder whose command was executed, or is [`STUCK`] on the way there.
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
        if let Some(nursery) = hands.leases.nursery(hands)
            && let Ok(holder) = Self::born(hands, read_only, |birth| nursery.fork(hands, birth))
        {
            return Ok(holder);
        }
        Self::born(hands, read_only, |birth| hands.children.spawn(|| birth.live(hands)))
    }

    fn born(
        hands: &Hands,
        read_only: bool,
        fork: impl FnOnce(&Birth) -> io::Result<Child>,
    ) -> io::Result<Self> {
        let (reports, their_reports) = parcel::pair()?;
        let (orders, their_orders) = parcel::pair()?;
        let slot = hands.limiter.take_slot()?;
        let process =
            fork(&Birth { slot, read_only, reports: their_reports, orders: their_orders });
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
        let rest = rights::send(&self.orders, streams.each_ref().map(AsFd::as_fd), &order);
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
            if timeout(STUCK, self.orders.readable()).await.is_err() {
                // A fault that came just now is still read. The child tells of a later one itself.
                let _ = shutdown(&self.orders, Shutdown::Read);
            }
            match parcel::receive::<Fault>(&mut self.orders).await {
                Ok(fault) => Ok(Err(fault)),
                // A socket that is closed with bytes unread resets its peer.
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionReset => Err(Unused),
                // It ends with no fault on it when `execve` succeeds, or we stopped waiting.
                Err(_) => Ok(Ok(command)),
            }
        };
        let nudging = async {
            loop {
                sleep(STALLED).await;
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
