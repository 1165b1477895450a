//! Follows each call and job that could write, so that a checkpoint names who made its change.
//!
//! A command's changes are a call's for as long as a call waits for the command.

use std::sync::Arc;

use hotcell_store::{Why, Work};
use tokio::task::JoinHandle;

use super::running::{RunningTracker, joined};
use super::{LiveCheckpoints, Owner, failure};
use crate::tracker::TakeOptions;
use crate::work_list::{EXEC, JOB, OVERDUE};
use crate::{LONGEST_TEXT, NotRestored, wording};

const MOST_DROPPED_NAMED: usize = 3;

/// A call or a job that could write, from the checkpoint before it to the one after. If it is
/// dropped unsaved, the next checkpoint still names it.
pub struct OpenChange {
    tracker: Arc<RunningTracker>,
    key: u64,
}

/// A call's wait for a command in the foreground. It also ends if the call is cancelled.
struct Wait {
    tracker: Arc<RunningTracker>,
    job: u64,
}

impl LiveCheckpoints<'_> {
    /// Checkpoints what others have changed, and opens a change for `tool`. `what` is its command
    /// line or path. The owner calls this before it starts the work, which goes ahead even if no
    /// checkpoint can be had.
    pub async fn begin_change(self, tool: &str, what: &str) -> Option<OpenChange> {
        if !self.is_tracked() {
            return None;
        }
        let tracker = self.tracker().inspect_err(|error| self.owner.note(failure(error))).ok()?;
        self.catch_up(&tracker).await;
        let recorder = self.owner.recorder();
        let what = recorder.redacted(what);
        let mut short: String = what.chars().take(LONGEST_TEXT).collect();
        short.extend((short.len() < what.len()).then_some('…'));
        let (run, tool) = (recorder.run_id().to_owned(), tool.to_owned());
        let key = tracker.work.begin(Work { job: None, run, running: true, tool, what: short });
        Some(OpenChange { tracker, key })
    }

    /// Ends the call's share of what `job` changes, as the call that started it is about to return.
    pub async fn detach(self, job: u64, is_background: bool) {
        let Some(tracker) = self.tracker_listing(job, EXEC) else { return };
        if is_background {
            tracker.work.relist(job, EXEC, JOB);
        } else {
            Wait { tracker, job }.end(self).await;
        }
    }

    /// Awaits `waiting`. If `job` outlasted its call, what changes meanwhile is a call's change.
    pub async fn attend<T>(self, job: u64, waiting: impl Future<Output = T>) -> T {
        let Some(tracker) = self.tracker_listing(job, OVERDUE) else { return waiting.await };
        self.catch_up(&tracker).await;
        tracker.work.relist(job, OVERDUE, EXEC);
        let wait = Wait { tracker, job };
        let result = waiting.await;
        wait.end(self).await;
        result
    }

    fn tracker_listing(self, job: u64, tool: &str) -> Option<Arc<RunningTracker>> {
        self.started_tracker().filter(|tracker| tracker.work.runs_as(job, tool))
    }
}

impl OpenChange {
    /// Gives the number by which checkpoints name the command.
    pub fn name_job(&self, job: u64) {
        self.tracker.work.name_job(self.key, job);
    }

    /// Starts a checkpoint of what the work has done so far, or returns `None` if it changed
    /// nothing. The task gives notes for the caller. Unless the work `is_over`, the rest of it
    /// counts as a job.
    pub fn save(&self, owner: &dyn Owner, is_over: bool) -> Option<JoinHandle<Vec<String>>> {
        if is_over {
            self.tracker.work.end(self.key, true);
        } else {
            self.tracker.work.leave_running(self.key);
        }
        if self.tracker.is_current(&owner.policy()) {
            return None;
        }
        let taking =
            self.tracker.take(LiveCheckpoints::of(owner).settings(), TakeOptions::IF_CHANGED);
        Some(tokio::spawn(async move {
            let dropped = match joined(taking).await {
                Ok(taken) => taken.dropped,
                Err(error) => return vec![failure(&error)],
            };
            let line = |(path, why): (_, Why)| NotRestored::differing(path, why.name()).line();
            let named = wording::shortened(dropped.into_iter().map(line), MOST_DROPPED_NAMED);
            let note =
                format!("Checkpoints leave out {}, so `undo` leaves that alone.", named.join(", "));
            if named.is_empty() { Vec::new() } else { vec![note] }
        }))
    }
}

impl Drop for OpenChange {
    fn drop(&mut self) {
        self.tracker.work.end(self.key, false);
    }
}

impl Wait {
    async fn end(self, checkpoints: LiveCheckpoints<'_>) {
        if self.tracker.work.runs_as(self.job, EXEC) {
            checkpoints.catch_up(&self.tracker).await;
        }
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.tracker.work.relist(self.job, EXEC, OVERDUE);
    }
}
