//! Supplies a reaper for each command. One *spare* is forked and confined ahead of time, so that a
//! call pays only for `execve`.
//!
//! Making a spare takes a core for about two milliseconds. Beside a short command that would delay the
//! command or the news of its end, so PID 1 waits for that end unless calls are coming fast.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hotcell_protocol::message::{Exec, Fault, FaultKind};
use rustix::process::Pid;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use rustix::time::{timerfd_create, timerfd_settime};
use tokio::io::Interest;
use tokio::task::{spawn_local, yield_now};
use tokio::time::sleep;

use super::fork_server::LazyForkServer;
use super::launch::{Reaper, Unused};
use super::reaper::cannot_start;
use super::streams::FarEnds;
use super::table::LeaseTable;
use crate::children::Child;
use crate::gate::Walls;
use crate::limits::Slot;
use crate::sandbox::Sandbox;
use crate::sys;

/// How many reapers one start may lose to other work that kills whatever it finds.
const TRIES: usize = 8;
/// A command that has lasted this long is not noticeably slowed by a fork beside it.
const AFTER_START: Duration = Duration::from_millis(10);
/// The time for the brain to pass an answer on, and for its client to read it. Each is often woken
/// on our core, and a fork would hold that core.
const AFTER_END: Duration = Duration::from_micros(750);
/// A call that follows the last answer sooner would have to wait for a spare that began then.
const QUICK_SUCCESSION: Duration = Duration::from_millis(3);

pub struct Reapers {
    sandbox: Rc<Sandbox>,
    leases: Rc<LeaseTable>,
    fork_server: LazyForkServer,
    spare: RefCell<Option<Reaper>>,
    /// How many commands have started, or failed to.
    commands: Cell<u64>,
    /// When a command last started or ended.
    answered: Cell<Option<Instant>>,
}

/// A reaper whose command was executed, or is stuck on the way there.
pub struct Launched {
    pub process: Child,
    pub slot: Slot,
    pub reports: tokio::net::UnixStream,
    pub command: Option<Pid>,
}

impl Reapers {
    /// The first spare is forked at once, since a new cell's first command is about to come.
    pub fn new(sandbox: Rc<Sandbox>, leases: Rc<LeaseTable>) -> Rc<Self> {
        let (fork_server, spare, commands, answered) = Default::default();
        let reapers = Rc::new(Self { sandbox, leases, fork_server, spare, commands, answered });
        reapers.prepare_spare(async {});
        reapers
    }

    /// Starts `exec` with these three standard streams, and plans the next spare.
    pub async fn launch(self: &Rc<Self>, exec: &Exec, streams: FarEnds) -> Result<Launched, Fault> {
        let was_hurried = self.answered.get().is_some_and(|at| at.elapsed() < QUICK_SUCCESSION);
        let launched = self.try_reapers(exec, streams).await;
        self.commands.set(self.commands.get() + 1);
        self.answered.set(Some(Instant::now()));
        // An engine may serve the image's files from a process, which needs the other core meanwhile.
        match was_hurried && !self.sandbox.confinement.is_contained() {
            // The answer leaves first.
            true => self.prepare_spare(yield_now()),
            false => self.prepare_spare(sleep(AFTER_START)),
        }
        launched
    }

    pub fn lease_ended(self: &Rc<Self>) {
        self.answered.set(Some(Instant::now()));
        // Many cells end with their first command, and a spare would only slow that end.
        if self.commands.get() > 1 {
            self.prepare_spare(sleep_exactly(AFTER_END));
        }
    }

    pub fn discard_spare(&self) {
        self.spare.take().into_iter().for_each(|spare| spare.discard(&self.sandbox.limiter));
    }

    async fn try_reapers(&self, exec: &Exec, streams: FarEnds) -> Result<Launched, Fault> {
        let referral = self.sandbox.referral(exec.is_lasting, exec.fence.as_ref());
        let walls = Walls { read_only: exec.read_only, referral, fence: exec.fence.clone() };
        let mut spare = if walls == self.usual_walls() { self.spare.take() } else { None };
        for _ in 0..TRIES {
            let mut reaper = match spare.take() {
                Some(spare) => spare,
                None => self.fork(&walls).map_err(cannot_start)?,
            };
            match reaper.start(&self.sandbox, exec, &streams).await {
                Ok(Ok(command)) => {
                    let Reaper { process, slot, reports, .. } = reaper;
                    return Ok(Launched { process, slot, reports, command });
                }
                Ok(Err(fault)) => {
                    reaper.discard(&self.sandbox.limiter);
                    return Err(fault);
                }
                Err(Unused) => reaper.discard(&self.sandbox.limiter),
            }
        }
        let why =
            "cannot start a process: each one was killed at once, by another job or for memory";
        Err(Fault::new(FaultKind::Other, why))
    }

    /// Those of the spare.
    fn usual_walls(&self) -> Walls {
        Walls { read_only: false, referral: self.sandbox.referral(false, None), fence: None }
    }

    fn fork(&self, walls: &Walls) -> io::Result<Reaper> {
        let sandbox = &*self.sandbox;
        let Sandbox { limiter, children, .. } = sandbox;
        // The fork server takes only an order that fits its socket, which a fence need not.
        if walls.fence.is_none()
            && let Some(server) = self.fork_server.get(sandbox, self.leases.len())
            && let Ok(reaper) = Reaper::new(limiter, walls, |spec| server.fork(sandbox, spec))
        {
            return Ok(reaper);
        }
        Reaper::new(limiter, walls, |spec| children.spawn(|| spec.run(sandbox)))
    }

    fn prepare_spare(self: &Rc<Self>, delay: impl Future + 'static) {
        let (reapers, commands) = (self.clone(), self.commands.get());
        spawn_local(async move {
            delay.await;
            let mut spare = reapers.spare.borrow_mut();
            // A later command has asked for its own.
            if spare.is_none() && reapers.commands.get() == commands {
                // If this fails, the next call tries again and reports why.
                *spare = reapers.fork(&reapers.usual_walls()).ok();
                // The next call then takes no copy-on-write faults in PID 1. The spare is left
                // with a copy of its own, which would add up over many jobs or light native cells.
                if reapers.sandbox.confinement.is_contained() && reapers.leases.is_empty() {
                    let _ = sys::unshare_memory();
                }
            }
        });
    }
}

/// The event loop's own timers count whole milliseconds.
async fn sleep_exactly(time: Duration) -> anyhow::Result<()> {
    let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
    let once = Itimerspec { it_interval: Timespec::default(), it_value: time.try_into()? };
    timerfd_settime(&timer, TimerfdTimerFlags::empty(), &once)?;
    Ok(sys::watch(timer, Interest::READABLE)?.readable().await.map(drop)?)
}
