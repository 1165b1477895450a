//! A brain's tracker on its own thread. It records each checkpoint, and syncs it a little later.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use hotcell_places::Places;
use hotcell_policy::Policy;
use hotcell_record::Recorder;
use hotcell_store::{Checkpoint, Store};
use serde_json::json;
use tokio::task::spawn_blocking;

use super::thread::{Pending, SerialThread};
use crate::locked;
use crate::settings::Settings;
use crate::tracker::{TakeOptions, Taken, Tracker};
use crate::work_list::WorkList;

/// How long after a checkpoint it is written to disk.
const SYNC_DELAY: Duration = Duration::from_secs(2);

/// The tracker of one workspace, which all calls and jobs of a brain share.
pub struct RunningTracker {
    pub workspace: PathBuf,
    pub work: Arc<WorkList>,
    pub recorder: Recorder,
    tracker: Mutex<Tracker>,
    /// A run that changes nothing needs none.
    thread: OnceLock<SerialThread>,
    is_sync_due: AtomicBool,
}

impl RunningTracker {
    pub fn start(places: &Places, recorder: &Recorder) -> Result<Self> {
        let store = Store::open(places)?;
        let work = Arc::new(WorkList::new(store.folder())?);
        Ok(Self {
            workspace: places.workspace.clone(),
            tracker: Mutex::new(Tracker::new(places.clone(), store, Arc::clone(&work), true)),
            thread: OnceLock::new(),
            work,
            recorder: recorder.clone(),
            is_sync_due: AtomicBool::new(false),
        })
    }

    /// Whether no checkpoint is needed. It never waits for the tracker's thread.
    pub fn is_current(&self, policy: &Arc<Policy>) -> bool {
        self.tracker.try_lock().is_ok_and(|tracker| tracker.is_current(policy))
    }

    pub fn was_used(&self) -> bool {
        self.thread.get().is_some()
    }

    /// Queues `task` for the tracker's thread.
    pub fn run<T: Send + 'static>(
        self: &Arc<Self>,
        task: impl FnOnce(&mut Tracker) -> T + Send + 'static,
    ) -> Pending<T> {
        let this = Arc::clone(self);
        self.thread.get_or_init(SerialThread::start).run(move || task(&mut locked(&this.tracker)))
    }

    /// Queues a checkpoint.
    pub fn take(
        self: &Arc<Self>,
        settings: Settings,
        options: TakeOptions,
    ) -> Pending<Result<Taken>> {
        let this = Arc::clone(self);
        self.run(move |tracker| this.checkpoint(tracker, &settings, options))
    }

    /// Takes a checkpoint, for a task that is on the tracker's thread.
    pub fn checkpoint(
        self: &Arc<Self>,
        tracker: &mut Tracker,
        settings: &Settings,
        options: TakeOptions,
    ) -> Result<Taken> {
        let taken = tracker.checkpoint(settings, options)?;
        for Checkpoint { id, changed, label, tree, .. } in &taken.published {
            let fields = json!({"id": id, "changed": changed, "label": label, "tree": tree});
            self.recorder.event("checkpoint", fields);
            self.sync_later();
        }
        Ok(taken)
    }

    /// Syncs the store in the background, so that no call waits for the disk.
    pub fn sync_later(self: &Arc<Self>) {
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

/// Awaits a task of the tracker's thread, and turns its panic into an error.
pub async fn joined<T>(task: Pending<Result<T>>) -> Result<T> {
    task.await.context("the taking of a checkpoint failed")?
}
