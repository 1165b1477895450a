//! Finds the job that fills a disk with files or folders which it closes at once, and so leaves
//! no trace in `/proc`. All suspects are paused, and then each runs alone in turn. One is stopped
//! only if, several times over, the disk holds still during the pause and shrinks during its turn.

use std::time::{Duration, Instant};

use hotcell_protocol::message::Limit;
use rustix::process::Signal;
use tokio::time::sleep;

use super::suspects::Suspect;
use crate::hands::Hands;
use crate::processes::Process;

const ROUNDS: usize = 3;
/// Each costs the others a pause. The next trial looks at whoever is busiest then.
const MOST_TURNS: usize = 4;
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// For the calls that were under way when their process was told to stop.
const SETTLING: Duration = Duration::from_millis(10);
const GLANCE: Duration = Duration::from_millis(1);
/// A loss at less than this part of the pace that led to the trial is noise, such as a log's lines.
const NOISE: f64 = 0.25;

/// The disk lost `step` of its room within `period`. Returns whether the case stays open: the disk
/// held still in each pause, but in the turns too.
pub async fn hold(
    hands: &Hands,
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
            sleep(GLANCE).await;
            let now = free();
            most = most.max(now);
            if most - now > noise {
                return true;
            }
        }
        false
    };
    let mut pauses: Vec<_> = suspects.iter().map(|suspect| Pause::new(hands, suspect)).collect();
    Pause::begin(hands, &mut pauses).await;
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
            Pause::begin(hands, &mut pauses).await;
            if !shrank {
                continue 'turns;
            }
        }
    }
    true
}

/// The processes of one job that we stopped. Dropping it lets them go on.
struct Pause<'a> {
    hands: &'a Hands,
    suspect: &'a Suspect,
    /// Each parent is stopped before its children and goes on after them, so that no shell sees
    /// its command stopped and takes the terminal from it.
    stopped: Vec<Process>,
}

impl<'a> Pause<'a> {
    fn new(hands: &'a Hands, suspect: &'a Suspect) -> Self {
        Self { hands, suspect, stopped: Vec::new() }
    }

    /// It looks twice, for the processes that were born during the first look.
    async fn begin(hands: &Hands, pauses: &mut [Self]) {
        for _ in 0..2 {
            let census = hands.processes.census();
            // Once a lease is over, its holder's number may be another's.
            let is_live = |pause: &&mut Self| hands.leases.get(pause.suspect.lease.call).is_some();
            for pause in pauses.iter_mut().filter(is_live) {
                for process in census.descendants(pause.suspect.holder).filter(|it| !it.stopped) {
                    hands.processes.signal(process, &[Signal::STOP]);
                    pause.stopped.push(process.clone());
                }
            }
            sleep(SETTLING).await;
        }
    }

    fn end(&mut self) {
        for process in self.stopped.drain(..).rev() {
            self.hands.processes.signal(&process, &[Signal::CONT]);
        }
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.end();
    }
}
