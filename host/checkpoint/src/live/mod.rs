//! Checkpoints in a brain, taken around each call that could write.
//!
//! This module has what a brain asks for outright, and the start and the end of a cell. `calls`
//! follows each call and job, `errands` serves the gates, and `running` drives the tracker on its `thread`.

mod calls;
mod errands;
mod running;
mod thread;

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hotcell_git::layout::Tops;
use hotcell_guard::NamesLocked;
use hotcell_places::Places;
use hotcell_policy::Policy;
use hotcell_record::Recorder;
use hotcell_store::{Cause, Checkpoint, Difference};
use serde_json::json;

pub use self::calls::OpenChange;
pub use self::errands::{Errands, Harvesting};
use self::running::{RunningTracker, joined};
use crate::plan::Requester;
use crate::recording::Due;
use crate::rights::is_private;
use crate::settings::{GuardHandle, Settings};
use crate::tracker::{TakeOptions, Tracker};
use crate::{RevertReport, RevertRequest, SharedGuard, VisibleHistory, checked_label, locked};

/// How long the end of a cell that did no work waits for its first checkpoint.
const LAST_WAIT: Duration = Duration::from_millis(250);

/// When a brain takes checkpoints without being asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CheckpointMode {
    /// It takes them if `checkpoint.auto` says so, and the first as soon as the cell is up.
    Ready,
    /// It takes them if `checkpoint.auto` says so, and none before a call could write.
    OnDemand,
    /// It takes them whatever the policy says.
    Always,
    /// It records what work changes if `checkpoint.auto` says so, and never looks at the rest.
    ChangesOnly,
}

/// What a brain keeps of its checkpoints, from one launch of its cell to the next. Without a mode,
/// it costs nothing until someone asks for a checkpoint.
#[derive(Default)]
pub struct History {
    mode: OnceLock<CheckpointMode>,
    tracker: Mutex<Option<Arc<RunningTracker>>>,
}

impl History {
    /// Chooses when checkpoints are taken. Only the first call counts.
    pub fn set_mode(&self, mode: CheckpointMode) {
        self.mode.get_or_init(|| mode);
    }
}

/// Whoever runs work in the workspace and has it checkpointed. In hotcell that is a cell.
pub trait Owner: Sync {
    /// Returns the same history each time, also after a relaunch.
    fn history(&self) -> &History;
    /// Says where the workspace and the state folder are.
    fn places(&self) -> &Places;
    /// Returns the policy in force. Another `Arc` than the last makes the next checkpoint a scan.
    fn policy(&self) -> Arc<Policy>;
    /// Returns the run that checkpoints and undos are recorded in.
    fn recorder(&self) -> &Recorder;
    /// Returns the guard that says which paths are private and protected.
    fn guard(&self) -> Arc<dyn SharedGuard>;
    /// Has the guard look at the workspace, so that a checkpoint goes by fresh verdicts.
    fn refresh_guard(&self);
    /// Tells the guard that work may be writing, until the result is dropped.
    fn begin_work(&self) -> Box<dyn Send>;
    /// Returns the folder in which its gates write their notes, if it has any.
    fn drafts(&self) -> Option<PathBuf>;
    /// Work is about to be listed. A copy that other work `is_busy` in is harvested first.
    fn before_work(&self, is_busy: bool) -> Pin<Box<dyn Future<Output = ()> + Send + '_>>;
    /// Brings in what work has changed in a copy of the workspace, if it has one.
    fn harvest(&self) -> Pin<Box<dyn Future<Output = Result<()>> + Send + '_>>;
    /// Says whether the workspace or the state folder has left its path.
    fn is_displaced(&self) -> bool;
    /// Passes a sentence on with the next result.
    fn note(&self, sentence: String);
}

/// The checkpoints of one [`Owner`]. This only borrows the owner, so make one for each use.
#[derive(Clone, Copy)]
pub struct LiveCheckpoints<'a> {
    owner: &'a dyn Owner,
}

impl<'a> LiveCheckpoints<'a> {
    /// Returns the checkpoints of `owner`, and neither reads nor starts anything.
    pub fn of(owner: &'a dyn Owner) -> Self {
        Self { owner }
    }

    /// Starts the first checkpoint in the background, if the mode asks for that.
    pub fn start(self) {
        if self.owner.history().mode.get() == Some(&CheckpointMode::Ready)
            && self.is_tracked()
            && let Ok(tracker) = self.tracker()
        {
            // If it fails, the first call that could write tries again, and says so.
            drop(tracker.take(self.settings(), self.options(Due::Nobody)));
        }
    }

    /// Takes a checkpoint now, whatever the mode, and even if nothing has changed.
    pub async fn take(self, label: Option<String>) -> Result<Checkpoint> {
        let label = checked_label(label)?.map(|label| self.owner.recorder().redacted(&label));
        // Where each call is checkpointed, this one must not steer a person's bare `undo`.
        let cause = if self.is_tracked() { Cause::Auto } else { Cause::Manual };
        self.take_now(TakeOptions { always: Some((cause, label)), ..TakeOptions::present() }).await
    }

    /// Returns the checkpoint that has the workspace as it is, and takes one if need be.
    pub async fn present(self) -> Result<Checkpoint> {
        self.take_now(TakeOptions::present()).await
    }

    /// Returns the checkpoints that the owner's agents may use.
    pub async fn own_history(self) -> Result<VisibleHistory> {
        let (settings, is_tracked) = (self.settings(), self.is_tracked());
        joined(self.tracker()?.run(move |it| Ok(it.own_history(&settings, is_tracked)))).await
    }

    /// Returns once the checkpoints that were taken would outlast a power cut.
    pub async fn sync(self) -> Result<()> {
        joined(self.tracker()?.run(|tracker| tracker.writer.take_unsynced().sync())).await
    }

    /// Undoes a change or restores a checkpoint for an agent, which gets only what its own work
    /// could write. Once the writing has begun, it goes on even if the future is dropped.
    pub async fn revert(self, request: RevertRequest) -> Result<RevertReport> {
        ensure!(
            self.owner.policy().workspace_writable,
            "the workspace is read-only (workspace.mode), so nothing can be restored"
        );
        let requester = Requester::Agent { is_tracked: self.is_tracked() };
        self.owner.harvest().await?;
        let (tracker, settings) = (self.tracker()?, self.settings());
        // The guard judges what arrives as it would judge work, even if the caller gives up.
        let (work, places) = (self.owner.begin_work(), self.owner.places().clone());
        let reverting = tokio::spawn(async move {
            let names = tokio::task::spawn_blocking(move || NamesLocked::wait(&places)).await??;
            let report =
                tracker.run(move |it| it.revert(&settings, &request, requester, names)).await;
            drop(work);
            let report = report.context("the undo failed")??;
            if let Some(Ok(after)) = &report.after {
                let (id, cause, target) = (after.id, after.cause, after.target);
                let fields =
                    json!({"id": id, "cause": cause, "target": target, "changed": after.changed});
                tracker.recorder.event("undo", fields);
            }
            tracker.sync_later();
            Ok(report)
        });
        reverting.await?
    }

    /// Says whether this path is private by now, so that no agent may see what is stored of it.
    pub fn withholds(self, difference: &Difference) -> bool {
        is_private(&*self.owner.guard(), &Tops::of(self.owner.places()), difference)
    }

    /// Returns what serves the gates' errands, once any work is tracked.
    pub fn errands(self) -> Option<Errands> {
        Some(Errands { tracker: self.started_tracker()?, settings: Arc::new(self.settings()) })
    }

    /// Checkpoints what the last work did. The owner calls this after its guard's last look.
    pub async fn finish(self) {
        let Some(tracker) = self.started_tracker() else { return };
        // A workspace that was made anew is not the change of this cell's jobs, and a state
        // folder that is being deleted must not come back.
        if self.owner.is_displaced() {
            tracker
                .work
                .own()
                .iter()
                .flat_map(|it| it.began_us)
                .for_each(|it| tracker.work.remove(it));
            return tracker.work.close();
        }
        if !tracker.work.is_empty() {
            tracker.work.end_all();
            let taken = joined(tracker.take(self.settings(), self.options(Due::Nobody))).await;
            let notes = taken.map_or_else(|error| vec![failure(&error)], calls::notes_on);
            notes.into_iter().for_each(|note| self.owner.note(note));
        }
        tracker.work.close();
        if tracker.was_used() {
            let _ = tokio::time::timeout(LAST_WAIT, tracker.run(Tracker::leave)).await;
        }
    }

    async fn take_now(self, options: TakeOptions) -> Result<Checkpoint> {
        self.owner.harvest().await?;
        self.owner.refresh_guard();
        joined(self.tracker()?.take(self.settings(), options)).await?.present()
    }

    /// Whether each call that could write is checkpointed.
    fn is_tracked(self) -> bool {
        let Some(mode) = self.owner.history().mode.get() else { return false };
        let policy = self.owner.policy();
        policy.workspace_writable && (policy.checkpoint.auto || *mode == CheckpointMode::Always)
    }

    /// Whether the checkpoints around calls have the whole workspace.
    fn takes_trees(self) -> bool {
        self.owner.history().mode.get() != Some(&CheckpointMode::ChangesOnly)
    }

    fn settings(self) -> Settings {
        let run = Some(self.owner.recorder().run_id().to_owned());
        Settings {
            policy: self.owner.policy(),
            guard: GuardHandle::Shared(self.owner.guard()),
            run,
        }
    }

    /// Starts the tracker, unless the history has one for this workspace.
    fn tracker(self) -> Result<Arc<RunningTracker>> {
        let (mut slot, places) = (locked(&self.owner.history().tracker), self.owner.places());
        if let Some(tracker) = slot.as_ref().filter(|it| it.workspace == places.workspace) {
            return Ok(Arc::clone(tracker));
        }
        let tracker = RunningTracker::start(places, self.owner.recorder())?;
        Ok(Arc::clone(slot.insert(Arc::new(tracker))))
    }

    fn started_tracker(self) -> Option<Arc<RunningTracker>> {
        locked(&self.owner.history().tracker).clone()
    }
}

fn failure(error: &anyhow::Error) -> String {
    format!("This call could not be checkpointed, so `undo` may not take it back: {error:#}.")
}
