//! Takes checkpoints and undoes changes for a command on the host, whether or not a cell is
//! running.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use hotcell_guard::{Activity, Follows, Guard};
use hotcell_places::Places;
use hotcell_policy::{Exposed, Policy};
use hotcell_store::{Cause, Checkpoint, Store};

use super::plan::{Requester, RevertPlan, RevertRequest};
use super::settings::{GuardHandle, Settings};
use super::tracker::{TakeOptions, Tracker};
use super::work_list::WorkList;
use super::{RevertReport, checked_label};

/// A workspace's checkpoints, as a person's command uses them. It watches nothing, so each
/// checkpoint is a scan, and every method blocks.
pub struct OfflineCheckpoints {
    tracker: Tracker,
    settings: Settings,
}

impl OfflineCheckpoints {
    /// Opens the store, and starts a guard that says what `policy` makes private and protected.
    pub fn open(places: Places, policy: Policy) -> Result<Self> {
        let store = Store::open(&places)?;
        // A guard that sees no work moves nothing. It only says what is private and protected.
        let (host, guest) = (places.workspace.clone(), places.workspace.clone());
        let (guard, _) = Guard::start(
            &places,
            &policy,
            &[Exposed { host, guest, writable: true }],
            Follows::Nothing,
        )?;
        let guard = GuardHandle::Own(Box::new(Mutex::new(guard)));
        let work_list = Arc::new(WorkList::new(store.folder())?);
        let settings = Settings { policy: Arc::new(policy), guard, run: None };
        Ok(Self { tracker: Tracker::new(places, store, work_list, false), settings })
    }

    /// Returns the workspace's store.
    pub fn store(&self) -> &Store {
        self.tracker.writer.store()
    }

    /// Takes a checkpoint even if nothing has changed. It is on disk when this returns.
    pub fn checkpoint(&mut self, label: Option<String>) -> Result<Checkpoint> {
        let label = checked_label(label)?;
        let options =
            TakeOptions { cause: Cause::Manual, always: true, label, ..TakeOptions::IF_CHANGED };
        let taken = self.tracker.checkpoint(&self.settings, options)?;
        self.tracker.writer.take_unsynced().sync()?;
        Ok(taken.checkpoint)
    }

    /// Returns the checkpoint that has the workspace as it is, and takes one if need be.
    pub fn present(&mut self) -> Result<Checkpoint> {
        Ok(self.tracker.checkpoint(&self.settings, TakeOptions::IF_CHANGED)?.checkpoint)
    }

    /// Says what [`Self::revert`] would do now, and writes nothing into the workspace.
    pub fn propose(&mut self, request: &RevertRequest) -> Result<RevertPlan> {
        self.tracker.propose(&self.settings, request, Requester::Person)
    }

    /// Plans the undo or the restore afresh and carries it out, with a checkpoint before and after.
    pub fn revert(&mut self, request: &RevertRequest) -> Result<RevertReport> {
        // A person may have taken long to answer.
        if let GuardHandle::Own(guard) = &self.settings.guard {
            super::locked(guard).refresh(Activity::Idle)?;
        }
        self.tracker.revert(&self.settings, request, Requester::Person)
    }
}

impl Drop for OfflineCheckpoints {
    fn drop(&mut self) {
        self.tracker.leave();
    }
}
