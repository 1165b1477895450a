//! Keeps all work stopped while the brain is suspended, since nobody guards the workspace then.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::time::sleep;

use super::LeaseTable;
use crate::processes::{Process, Processes};

/// A process stops only once its gate has answered it, and that may take the brain. One that waits
/// for a disk, or for a child that shares its memory, may not stop at all.
const SETTLING: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// The pause of a cell, which is off at first.
#[derive(Default)]
pub struct Pause(RefCell<Option<Paused>>);

struct Paused {
    since: Instant,
    patience: Duration,
    /// Parents come first, so that no shell sees its command stopped.
    stopped: Vec<Process>,
    /// The processor time of all work at the last look.
    ticks: u64,
}

impl Pause {
    pub fn is_on(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub fn begin(&self, patience: Duration) {
        let paused = || Paused { since: Instant::now(), patience, stopped: Vec::new(), ticks: 0 };
        self.0.borrow_mut().get_or_insert_with(paused);
    }

    /// Returns once the work has stopped, or has had its time for that.
    pub async fn settle(&self, processes: &Processes, leases: &LeaseTable) {
        let begun = Instant::now();
        let look = || self.0.borrow_mut().as_mut().map(|paused| paused.hold(processes, leases));
        while look().is_some_and(|astir| astir > 0) && begun.elapsed() < SETTLING {
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Whether the brain may stay silent. Work can wake itself with a timer, and if it keeps
    /// computing so, the pause is no excuse.
    pub fn excuses_silence(&self, processes: &Processes, leases: &LeaseTable) -> bool {
        self.0.borrow_mut().as_mut().is_some_and(|paused| {
            let before = paused.ticks;
            paused.hold(processes, leases);
            paused.ticks <= before && paused.since.elapsed() < paused.patience
        })
    }

    pub fn end(&self, processes: &Processes) {
        for process in self.0.take().iter().flat_map(|paused| paused.stopped.iter().rev()) {
            processes.signal(process, &[Signal::CONT]);
        }
    }
}

impl Paused {
    /// Stops each process that is not stopped, and returns how many there were.
    fn hold(&mut self, processes: &Processes, leases: &LeaseTable) -> usize {
        let (census, mut astir) = (processes.census(), 0);
        self.ticks = 0;
        for (_, running) in leases.running() {
            self.ticks += census.work_ticks(running.reaper);
            for process in census.descendants(running.reaper).filter(|it| !it.stopped && !it.zombie)
            {
                processes.signal(process, &[Signal::STOP]);
                astir += 1;
                if self.stopped.iter().all(|known| known.pid != process.pid) {
                    self.stopped.push(process.clone());
                }
            }
        }
        astir
    }
}
