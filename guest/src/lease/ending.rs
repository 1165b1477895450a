//! Ends a process tree, and says whether that is confirmed.
//!
//! A census can miss a process, so it only finds whom to signal. The proof is
//! the reaper's clean exit or, when work killed the reaper, that PID 1 has no
//! child but its own: every orphan is such a child or descends from one.

use std::time::Duration;

use hotcell_protocol::message::{Ending, Survivor};
use rustix::process::{Pid, Signal};
use tokio::time::{Instant, sleep, timeout};

use super::table::{Force, Lease};
use crate::children::Child;
use crate::limits::Slot;
use crate::processes::{Census, Process};
use crate::sandbox::Sandbox;

/// From TERM to KILL.
const GRACE: Duration = Duration::from_secs(2);
/// From KILL to giving up. Freeing a large address space takes seconds.
const KILL_TIME_LIMIT: Duration = Duration::from_secs(20);
const MOST_SURVIVORS: usize = 64;

pub const GONE: Ending = Ending { gone: true, residual: Vec::new() };

pub async fn end(
    sandbox: &Sandbox,
    lease: &Lease,
    reaper: &Child,
    slot: Slot,
    force: Force,
    hurry: impl Future<Output = ()>,
) -> Ending {
    let tree = Tree { sandbox, reaper };
    // Nobody guards the workspace during a pause, so no work may run in it, not even to clean up.
    if force == Force::TermFirst && !sandbox.pause.is_on() && reaper.status().is_none() {
        for process in tree.members(&*sandbox.processes.shared_census().await) {
            // A stopped process acts on TERM only once it runs.
            sandbox.processes.signal(process, &[Signal::TERM, Signal::CONT]);
        }
        tokio::select! {
            () = reaper.ended() => {}
            () = hurry => {}
            () = sleep(GRACE) => {}
        }
    }
    if tree.reaper_left_cleanly() {
        return GONE;
    }
    lease.doom();
    let give_up = Instant::now() + KILL_TIME_LIMIT;
    let mut pause = Duration::from_millis(1);
    while !tree.reaper_left_cleanly() {
        sandbox.limiter.kill_slot(slot);
        // While the reaper reaps nothing, the dead keep their places under the
        // process limit, and a fork bomb cannot fill them again.
        reaper.pause(true);
        let census = tree.kill_the_living().await;
        reaper.pause(false);
        let reaper_was_killed =
            !census.families.contains_key(&reaper.pid) && reaper.status().is_some();
        if reaper_was_killed && census.complete && tree.members(&census).next().is_none() {
            break;
        }
        if Instant::now() > give_up {
            let living =
                tree.members(&census).filter(|process| !process.zombie).take(MOST_SURVIVORS);
            let residual = living.map(|process| Survivor {
                pid: process.pid.as_raw_pid(),
                name: process.name.clone(),
            });
            return Ending { gone: false, residual: residual.collect() };
        }
        match reaper.status() {
            None => drop(timeout(pause, reaper.ended()).await),
            Some(_) => sleep(pause).await,
        }
        pause = (pause * 2).min(Duration::from_millis(100));
    }
    GONE
}

struct Tree<'a> {
    sandbox: &'a Sandbox,
    reaper: &'a Child,
}

impl Tree<'_> {
    fn reaper_left_cleanly(&self) -> bool {
        self.reaper.status().is_some_and(|status| status.exit_status() == Some(0))
    }

    /// Whether this child of PID 1 heads processes of ours. Orphans do not
    /// show whose they were, but each one's lease is being ended anyway.
    fn claims(&self, head: Pid) -> bool {
        match self.reaper.status() {
            None => head == self.reaper.pid,
            Some(_) => !self.reaper_left_cleanly() && !self.sandbox.children.started(head),
        }
    }

    fn members<'c>(&self, census: &'c Census) -> impl Iterator<Item = &'c Process> {
        let families = census.families.iter().filter(|&(&head, _)| self.claims(head));
        families
            .flat_map(|(_, family)| family)
            .filter(|process| !self.sandbox.children.started(process.pid))
    }

    /// Kills until a census finds nobody alive, or for a few rounds. Returns the last census.
    async fn kill_the_living(&self) -> std::rc::Rc<Census> {
        let processes = &self.sandbox.processes;
        let mut rounds = 0;
        loop {
            let census = processes.shared_census().await;
            let living = self.members(&census).filter(|process| !process.zombie);
            let struck = living.map(|process| processes.signal(process, &[Signal::KILL])).count();
            rounds += 1;
            if struck + self.chase() == 0 || rounds == 16 {
                return census;
            }
        }
    }

    /// A process that forks and exits over and over is gone before a census
    /// ends. It has the newest number, though, and we get there first.
    fn chase(&self) -> usize {
        let processes = &self.sandbox.processes;
        let mut struck = 0;
        let mut last = None;
        for _ in 0..32 {
            let newest = processes.newest_pid();
            if std::mem::replace(&mut last, newest) == newest {
                break;
            }
            // The newest may be a thread of another lease's gate, and would pass for an orphan.
            if let Some(process) = newest.and_then(|pid| processes.process_of(pid))
                && !process.zombie
                && !self.sandbox.children.started(process.pid)
                && processes.head_of(&process).is_some_and(|head| self.claims(head))
            {
                processes.signal(&process, &[Signal::KILL]);
                struck += 1;
            }
        }
        struck
    }
}
