//! Follows each call and job that could write, so that its change is recorded under its name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotcell_protocol::message::journal::Author;
use hotcell_store::{Why, Work};
use tokio::task::JoinHandle;

use super::running::{RunningTracker, joined};
use super::{LiveCheckpoints, Owner, failure};
use crate::journal::notes;
use crate::recording::Due;
use crate::tracker::{TakeOptions, Taken};
use crate::work_list::{EXEC, JOB, OVERDUE};
use crate::{LONGEST_TEXT, NotRestored, choice, wording};

const MOST_DROPPED_NAMED: usize = 3;
const MOST_ENDED: usize = 64;

/// A call or a job that could write. If it is dropped unsaved, the next checkpoint still has it.
pub struct OpenChange {
    tracker: Arc<RunningTracker>,
    author: Author,
}

impl LiveCheckpoints<'_> {
    /// Checkpoints what others have changed, and opens a change for `tool`. `what` is its command
    /// line or path. The owner calls this before it starts the work, which goes ahead even if no
    /// checkpoint can be had.
    pub async fn begin_change(
        self,
        tool: &str,
        what: &str,
        scope: Option<&Path>,
    ) -> Option<OpenChange> {
        if !self.is_tracked() {
            return None;
        }
        let tracker = self.tracker().inspect_err(|error| self.owner.note(failure(error))).ok()?;
        self.owner.before_work(!tracker.work.is_empty()).await;
        // A command that could not be started is listed until a checkpoint is tried.
        let is_cluttered = tracker.work.ended() > MOST_ENDED;
        if is_cluttered || self.takes_trees() && !tracker.is_current(&self.owner.policy()) {
            self.owner.refresh_guard();
            // Whatever keeps this one from being taken is told after the call, if it lasts.
            let _ = tracker.take(self.settings(), self.options(Due::Nobody)).await;
        }
        let recorder = self.owner.recorder();
        let what = recorder.redacted(what);
        let mut short: String = what.chars().take(LONGEST_TEXT).collect();
        short.extend((short.len() < what.len()).then_some('…'));
        let (run, tool) = (recorder.run_id().to_owned(), tool.to_owned());
        let scope = scope.map(|scope| choice::scope_name(&tracker.workspace, scope));
        let author = tracker.work.begin(Work { run, scope, tool, what: short, ..Work::default() });
        Some(OpenChange { tracker, author })
    }

    /// The call that started `job` is about to return.
    pub fn detach(self, job: u64, is_background: bool) {
        if let Some(tracker) = self.started_tracker()
            && let Some(author) = tracker.work.running_as(job, EXEC)
        {
            tracker
                .work
                .update(author, |it| it.tool = if is_background { JOB } else { OVERDUE }.into());
        }
    }

    /// The client of `job` does not say when it stops waiting, but its next call shows that.
    pub fn detach_at_next_call(self, job: u64) {
        if let Some(tracker) = self.started_tracker()
            && let Some(author) = tracker.work.running_as(job, EXEC)
        {
            tracker.work.may_be_left(author);
        }
    }

    pub(super) fn options(self, due: Due) -> TakeOptions {
        TakeOptions { is_whole: self.takes_trees(), due, ..TakeOptions::default() }
    }
}

impl OpenChange {
    /// Returns the name under which the gate is to note the work's changes.
    pub fn author(&self) -> Author {
        self.author
    }

    /// Makes this change a later part of that of `first`, so that one undo takes both back.
    pub fn join(&self, first: Author) {
        self.tracker.work.join(self.author, first);
    }

    /// Gives the number by which checkpoints name the command.
    pub fn name_job(&self, job: u64) {
        self.tracker.work.update(self.author, |it| it.job = Some(job));
    }

    /// Starts a checkpoint of what the work has done so far, or returns `None` if it changed
    /// nothing. The task gives notes for the caller. Unless the work `is_over`, the rest of it
    /// counts as a job.
    pub fn save(&self, owner: &dyn Owner, is_over: bool) -> Option<JoinHandle<Vec<String>>> {
        let (checkpoints, work) = (LiveCheckpoints::of(owner), &self.tracker.work);
        let has_notes =
            |folder: PathBuf| notes::in_folder(&folder).any(|it| it.author == self.author);
        let has_changed = work.is_known(self.author) || owner.drafts().is_some_and(has_notes);
        let mut due = Due::Nobody;
        if !is_over {
            let call =
                work.update(self.author, |it| it.tool = JOB.into()).filter(|it| it.tool != JOB);
            due = call.map_or(due, |call| Due::Exited(Work { running: false, ..call }));
        } else if has_changed {
            work.end(self.author, true);
        } else {
            work.remove(self.author);
        }
        if !has_changed {
            return None;
        }
        let taking = self.tracker.take(checkpoints.settings(), checkpoints.options(due));
        Some(tokio::spawn(async move {
            joined(taking).await.map_or_else(|error| vec![failure(&error)], notes_on)
        }))
    }
}

/// What a result is to say of what was not kept.
pub(super) fn notes_on(Taken { dropped, unwhole, .. }: Taken) -> Vec<String> {
    let line = |(path, why): (_, Why)| NotRestored::differing(path, why.name()).line();
    let named = wording::shortened(dropped.into_iter().map(line), MOST_DROPPED_NAMED);
    let dropped = (!named.is_empty()).then(|| {
        format!("Checkpoints leave out {}, so `undo` leaves that alone.", named.join(", "))
    });
    let unwhole = unwhole.map(|error| {
        format!("The workspace as a whole could not be checkpointed, so `restore` cannot return to this moment: {error:#}.")
    });
    dropped.into_iter().chain(unwhole).collect()
}

impl Drop for OpenChange {
    fn drop(&mut self) {
        self.tracker.work.end(self.author, false);
    }
}
