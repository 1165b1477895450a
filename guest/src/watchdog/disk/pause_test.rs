//! Finds the job that fills a disk with files or folders which it closes at once, and so leaves
//! no trace in `/proc`. All suspects are paused, and then each runs alone in turn. One is stopped
//! only if, several times over, the disk holds still during the pause and shrinks during its turn.

use std::time::{Duration, Instant};

use hotcell_protocol::message::Limit;
use rustix::process::Signal;
use tokio::time::sleep;

use super::suspects::Suspect;
use crate::lease::LeaseTable;
use crate::processes::{Process, Processes};

const ROUNDS: usize = 3;
/// Each costs the others a pause. The next test looks at whoever is busiest then.
const MOST_TURNS: usize = 4;
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// For the calls that were under way when their process was told to stop.
const SETTLING: Duration = Duration::from_millis(10);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// A loss at less than this part of the pace that led to the test is noise, such as a log's lines.
const NOISE: f64 = 0.25;

/// The disk lost `step` of its room within `period`. Returns whether the case stays open: the disk
/// held still in each pause, but in the turns too.
pub async fn run(
    processes: &Processes,
    leases: &LeaseTable,
    suspects: &[Suspect],
    free: impl Fn() -> u64,
    step: u64,
    period: Duration,
) -> bool {
    // Long enough that a person's program which writes in bursts cannot miss every pause.
    let wait = (period * 2).clamp(SHORTEST_WAIT, LONGEST_WAIT);
    let noise = (step as f64 * NOISE * wait.div_duration_f64(period).clamp(0.1, 1.0)) as u64;
    let shrinks = async || {
        let (mut most, end) = (free(), Instant::now() + wait);
        while Instant::now() < end {
            sleep(POLL_INTERVAL).await;
            let now = free();
            most = most.max(now);
            if most - now > noise {
                return true;
            }
        }
        false
    };
    let mut pauses: Vec<_> =
        suspects.iter().map(|suspect| Pause::new(processes, suspect)).collect();
    Pause::begin(processes, leases, &mut pauses).await;
    'turns: for turn in 0..pauses.len().min(MOST_TURNS) {
        for round in 1..=ROUNDS {
            if shrinks().await {
                return false;
            }
            pauses[turn].end();
            let shrank = shrinks().await;
            if shrank && round == ROUNDS {
                suspects[turn].lease.kill_for(Limit::Disk);
                return false;
            }
            Pause::begin(processes, leases, &mut pauses).await;
            if !shrank {
                continue 'turns;
            }
        }
    }
    true
}

/// The processes of one job that we stopped. Dropping it lets them go on.
struct Pause<'a> {
    processes: &'a Processes,
    suspect: &'a Suspect,
    /// Each parent is stopped before its children and goes on after them, so that no shell sees
    /// its command stopped and takes the terminal from it.
    stopped: Vec<Process>,
}

impl<'a> Pause<'a> {
    fn new(processes: &'a Processes, suspect: &'a Suspect) -> Self {
        Self { processes, suspect, stopped: Vec::new() }
    }

    /// It looks twice, for the processes that were born during the first look.
    async fn begin(processes: &Processes, leases: &LeaseTable, pauses: &mut [Self]) {
        for _ in 0..2 {
            let census = processes.census();
            // Once a lease is over, its reaper's number may be another's.
            let is_live = |pause: &&mut Self| leases.get(pause.suspect.lease.call).is_some();
            for pause in pauses.iter_mut().filter(is_live) {
                for process in census.descendants(pause.suspect.reaper).filter(|it| !it.stopped) {
                    processes.signal(process, &[Signal::STOP]);
                    pause.stopped.push(process.clone());
                }
            }
            sleep(SETTLING).await;
        }
    }

    fn end(&mut self) {
        for process in self.stopped.drain(..).rev() {
            self.processes.signal(&process, &[Signal::CONT]);
        }
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.end();
    }
}
