//! Checkpoints around each call that could write.

mod clerk;
mod waits;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hotcell_checkpoint::roster::Roster;
use hotcell_checkpoint::{
    Asker, Keeper, LONGEST_TEXT, NotRestored, Occasion, Order, Reach, Report, SharedGuard, Taken,
    Terms, Tracker, checked_label, is_private, wording,
};
use hotcell_guard::Guard;
use hotcell_policy::Policy;
use hotcell_protocol::message::FileOp;
use hotcell_record::Recorder;
use hotcell_store::{Cause, Checkpoint, Difference, Store, Why, Work};
use serde_json::json;
use tokio::task::{JoinHandle, spawn_blocking};

use self::clerk::{Clerk, Ticket};
use super::Cell;
use super::sync::Errand;
use super::walls::Walls;

/// How long after a checkpoint it is written to disk.
const SYNC_DELAY: Duration = Duration::from_secs(2);
/// How long the end of a cell that did no work waits for its first checkpoint.
const PARTING: Duration = Duration::from_millis(250);
const MOST_DROPPED_NAMED: usize = 3;

/// When a brain takes checkpoints unasked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Habit {
    /// As `checkpoint.auto` says, and the first as soon as the cell is up.
    Ready,
    /// As `checkpoint.auto` says, and none before a call could write.
    OnDemand,
    /// Whatever the policy says.
    Always,
}

/// It outlasts a relaunch. Without a habit it costs nothing until it is asked for a checkpoint.
#[derive(Default)]
pub struct History {
    habit: OnceLock<Habit>,
    shared: Mutex<Option<Arc<Shared>>>,
}

struct Shared {
    workspace: PathBuf,
    tracker: Mutex<Tracker>,
    clerk: Clerk,
    roster: Arc<Roster>,
    recorder: Recorder,
    is_sync_due: AtomicBool,
}

/// A call or a job that could write, from the checkpoint before it to the one after.
pub struct Change {
    shared: Arc<Shared>,
    key: u64,
}

impl History {
    pub fn set_habit(&self, habit: Habit) {
        self.habit.get_or_init(|| habit);
    }
}

impl SharedGuard for Walls {
    fn lend(&self, ask: &mut dyn FnMut(&Guard)) {
        self.consult(ask);
    }
}

impl Cell {
    /// Takes a checkpoint now, whatever the habit.
    pub async fn checkpoint(&self, label: Option<String>) -> Result<Checkpoint> {
        let label = checked_label(label)?.map(|label| self.recorder().redacted(&label));
        // Where each call is checkpointed, this one must not steer a person's bare `undo`.
        let cause = if self.is_tracked() { Cause::Auto } else { Cause::Manual };
        self.take_now(Occasion { cause, always: true, label, ..Occasion::IF_CHANGED }).await
    }

    /// The checkpoint that has the workspace as it is, which is a new one if need be.
    pub async fn present_checkpoint(&self) -> Result<Checkpoint> {
        self.take_now(Occasion::IF_CHANGED).await
    }

    /// The checkpoints that this cell's agents may use.
    pub async fn own_history(&self) -> Result<Reach> {
        let (terms, is_tracked) = (self.terms(), self.is_tracked());
        joined(self.shared()?.run(move |tracker| Ok(tracker.own_history(&terms, is_tracked)))).await
    }

    /// Returns once the checkpoints that were taken would outlast a power cut.
    pub async fn sync_checkpoints(&self) -> Result<()> {
        joined(self.shared()?.run(|tracker| tracker.writer.take_unsynced().sync())).await
    }

    /// Undoes a change or restores a checkpoint, as far as work in this cell could.
    pub async fn revert(&self, order: Order) -> Result<Report> {
        ensure!(
            self.policy().workspace_writable,
            "the workspace is read-only (workspace.mode), so nothing can be restored"
        );
        let order = Order { asker: Asker::Agent { anyones: !self.is_tracked() }, ..order };
        self.sync(Errand::Harvest).await?;
        let (shared, terms) = (self.shared()?, self.terms());
        // The guard judges what arrives as it would judge work, even if the caller gives up.
        let work = self.walls.begin_work();
        let reverting = tokio::spawn(async move {
            let report = shared.run(move |tracker| tracker.revert(&terms, &order)).await;
            drop(work);
            let report = report.context("the undo failed")??;
            if let Some(Ok(after)) = &report.after {
                let (id, cause, target) = (after.id, after.cause, after.target);
                let fields =
                    json!({"id": id, "cause": cause, "target": target, "changed": after.changed});
                shared.recorder.event("undo", fields);
            }
            shared.sync_later();
            Ok(report)
        });
        reverting.await?
    }

    /// Whether an agent must not see what is stored of this path.
    pub fn withholds(&self, difference: &Difference) -> bool {
        is_private(&self.terms(), &self.places.workspace, difference)
    }

    /// Starts the first checkpoint, if that is the habit.
    pub(super) fn begin_history(&self) {
        if self.continuity.history.habit.get() == Some(&Habit::Ready)
            && self.is_tracked()
            && let Ok(shared) = self.shared()
        {
            // If it fails, the first call that could write tries again, and says so.
            drop(shared.take(self.terms(), Occasion::IF_CHANGED));
        }
    }

    /// Comes before work is sent to the hands. The work goes ahead even if no checkpoint can be had.
    pub(super) async fn begin_change(&self, tool: &str, what: &str) -> Option<Change> {
        if !self.is_tracked() {
            return None;
        }
        let shared = self.shared().inspect_err(|error| self.notes.add([failure(error)])).ok()?;
        self.catch_up(&shared).await;
        let what = self.recorder().redacted(what);
        let mut short: String = what.chars().take(LONGEST_TEXT).collect();
        short.extend((short.len() < what.len()).then_some('…'));
        let (run, tool) = (self.recorder().run_id().to_owned(), tool.to_owned());
        let key = shared.roster.begin(Work { job: None, run, running: true, tool, what: short });
        Some(Change { shared, key })
    }

    pub(super) async fn begin_file_change(&self, op: &FileOp) -> Option<Change> {
        let (tool, path) = match op {
            FileOp::Write { path, .. } => ("write_file", path.as_path()),
            FileOp::Edit { path, .. } => ("edit_file", path.as_path()),
            _ => ("apply_patch", "".as_ref()),
        };
        let path = path.strip_prefix(&self.places.workspace).unwrap_or(path);
        self.begin_change(tool, &path.to_string_lossy()).await
    }

    /// Comes after the guard has settled, and the harvest is in.
    pub(super) async fn end_file_change(&self, change: Option<Change>) {
        if let Some(saving) = change.and_then(|change| change.save(self, true)) {
            self.notes.add(saving.await.unwrap_or_default());
        }
    }

    /// Comes after the guard's last look.
    pub(super) async fn end_history(&self) {
        let Some(shared) = locked(&self.continuity.history.shared).clone() else { return };
        // A workspace that was made anew is not the change of this cell's jobs, and a state
        // folder that is being deleted must not come back.
        if self.displaced().is_some() {
            shared.roster.end_all();
            shared.roster.discharge_idle();
            return shared.roster.close();
        }
        if !shared.roster.is_empty() {
            shared.roster.end_all();
            let taken = joined(shared.take(self.terms(), Occasion::IF_CHANGED)).await;
            self.notes.add(taken.err().map(|error| failure(&error)));
        }
        shared.roster.close();
        let _ = tokio::time::timeout(PARTING, shared.run(Tracker::leave)).await;
    }

    /// Ends the change so far, if there is one.
    async fn catch_up(&self, shared: &Arc<Shared>) {
        if !shared.is_current(&self.policy()) {
            self.walls.before_call();
            let taken = joined(shared.take(self.terms(), Occasion::IF_CHANGED)).await;
            self.notes.add(taken.err().map(|error| failure(&error)));
        }
    }

    fn is_tracked(&self) -> bool {
        let Some(habit) = self.continuity.history.habit.get() else { return false };
        let policy = self.policy();
        policy.workspace_writable && (policy.checkpoint.auto || *habit == Habit::Always)
    }

    async fn take_now(&self, occasion: Occasion) -> Result<Checkpoint> {
        self.sync(Errand::Harvest).await?;
        self.walls.before_call();
        Ok(joined(self.shared()?.take(self.terms(), occasion)).await?.checkpoint)
    }

    fn terms(&self) -> Terms {
        let run = Some(self.recorder().run_id().to_owned());
        Terms { policy: self.policy(), keeper: Keeper::Shared(self.walls.clone()), run }
    }

    fn shared(&self) -> Result<Arc<Shared>> {
        let mut shared = locked(&self.continuity.history.shared);
        if let Some(shared) = shared.as_ref().filter(|it| it.workspace == self.places.workspace) {
            return Ok(Arc::clone(shared));
        }
        let store = Store::open(&self.places)?;
        let roster = Arc::new(Roster::new(store.folder()));
        let tracker = Tracker::new(self.places.clone(), store, Arc::clone(&roster), true);
        Ok(Arc::clone(shared.insert(Arc::new(Shared {
            workspace: self.places.workspace.clone(),
            tracker: Mutex::new(tracker),
            clerk: Clerk::start(),
            roster,
            recorder: self.recorder().clone(),
            is_sync_due: AtomicBool::new(false),
        }))))
    }
}

impl Change {
    pub fn name_job(&self, job: u64) {
        self.shared.roster.name_job(self.key, job);
    }

    /// Checkpoints what it has done, and gives notes. None if there is nothing to wait for.
    pub(super) fn save(&self, cell: &Cell, is_over: bool) -> Option<JoinHandle<Vec<String>>> {
        if is_over {
            self.shared.roster.end(self.key, true);
        } else {
            self.shared.roster.leave_running(self.key);
        }
        if self.shared.is_current(&cell.policy()) {
            return None;
        }
        let taking = self.shared.take(cell.terms(), Occasion::IF_CHANGED);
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

impl Drop for Change {
    fn drop(&mut self) {
        self.shared.roster.end(self.key, false);
    }
}

impl Shared {
    fn is_current(&self, policy: &Arc<Policy>) -> bool {
        let is_current = self.tracker.try_lock().is_ok_and(|tracker| tracker.is_current(policy));
        if is_current {
            self.roster.discharge_idle();
        }
        is_current
    }

    fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Tracker) -> T + Send + 'static,
    ) -> Ticket<T> {
        let this = Arc::clone(self);
        self.clerk.run(move || work(&mut locked(&this.tracker)))
    }

    fn take(self: &Arc<Self>, terms: Terms, occasion: Occasion) -> Ticket<Result<Taken>> {
        let this = Arc::clone(self);
        self.run(move |tracker| {
            let taken = tracker.checkpoint(&terms, occasion)?;
            if taken.is_new {
                let Checkpoint { id, changed, label, tree, .. } = &taken.checkpoint;
                let fields = json!({"id": id, "changed": changed, "label": label, "tree": tree});
                this.recorder.event("checkpoint", fields);
                this.sync_later();
            }
            Ok(taken)
        })
    }

    /// No call waits for the disk.
    fn sync_later(self: &Arc<Self>) {
        if self.is_sync_due.swap(true, Ordering::Relaxed) {
            return;
        }
        let this = Arc::clone(self);
        tokio::spawn(async move {
            tokio::time::sleep(SYNC_DELAY).await;
            this.is_sync_due.store(false, Ordering::Relaxed);
            let upkeep = this.run(|tracker| {
                tracker.tidy();
                tracker.writer.take_unsynced()
            });
            if let Ok(unsynced) = upkeep.await
                && let Ok(Err(error)) = spawn_blocking(|| unsynced.sync()).await
            {
                tracing::warn!("{error:#}");
            }
        });
    }
}

async fn joined<T>(task: Ticket<Result<T>>) -> Result<T> {
    task.await.context("the taking of a checkpoint failed")?
}

fn failure(error: &anyhow::Error) -> String {
    format!("This call could not be checkpointed, so `undo` may not take it back: {error:#}.")
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
