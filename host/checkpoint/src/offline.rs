//! Takes checkpoints and undoes changes for a command on the host, whether or not a cell is
//! running.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use hotcell_guard::NamesLocked;
use hotcell_places::Places;
use hotcell_policy::Policy;
use hotcell_store::{Cause, Checkpoint, JOURNAL, Store};

use super::choice::{self, Chooser};
use super::journal::notes;
use super::plan::{Requester, RevertPlan, RevertRequest};
use super::recording::Due;
use super::settings::{GuardHandle, Settings};
use super::tracker::{TakeOptions, Tracker};
use super::work_list::WorkList;
use super::{RevertReport, VisibleHistory, checked_label};

/// A workspace's checkpoints, as a person's command uses them. It watches nothing, so each whole
/// checkpoint is a scan, and every method blocks.
pub struct OfflineCheckpoints {
    tracker: Tracker,
    settings: Settings,
}

impl OfflineCheckpoints {
    /// Opens the store, for what `policy` makes private and protected.
    pub fn open(places: Places, policy: Policy) -> Result<Self> {
        let (store, policy) = (Store::open(&places)?, Arc::new(policy));
        let guard =
            GuardHandle::Own(Box::new((places.clone(), Arc::clone(&policy), OnceLock::new())));
        let work_list = Arc::new(WorkList::new(store.folder())?);
        let settings = Settings { policy, guard, run: None };
        Ok(Self { tracker: Tracker::new(places, store, work_list, false), settings })
    }

    /// Says whether work has made changes in the workspace of `places` that no checkpoint has yet.
    pub fn has_pending(places: &Places, store: &Store) -> bool {
        store.folder().join(JOURNAL).exists() || !notes::of_all_cells(places).is_empty()
    }

    /// Returns the workspace's store.
    pub fn store(&self) -> &Store {
        self.tracker.writer.store()
    }

    /// Takes a checkpoint even if nothing has changed. It is on disk when this returns.
    pub fn checkpoint(&mut self, label: Option<String>) -> Result<Checkpoint> {
        let always = Some((Cause::Manual, checked_label(label)?));
        let taken = self.take(TakeOptions { always, ..TakeOptions::present() })?;
        self.tracker.writer.take_unsynced().sync()?;
        taken.present()
    }

    /// Returns the checkpoint that has the workspace as it is, and takes one if need be.
    pub fn present(&mut self) -> Result<Checkpoint> {
        self.take(TakeOptions::present())?.present()
    }

    /// Makes a change of what each call and job has done so far. It reads only their paths.
    pub fn catch_up(&mut self) -> Result<()> {
        self.catch_up_with(Due::All)
    }

    /// Returns the change of this name, or else the one that a bare `diff` shows, with all that its
    /// work has done so far. It scans the workspace only if that may be a person's change.
    pub fn to_show(&mut self, name: Option<&str>) -> Result<Option<Checkpoint>> {
        let history = VisibleHistory::whole(self.store());
        if let Some(name) = name {
            self.catch_up_with(
                choice::author_of(self.store(), name).map_or(Due::Nobody, Due::Author),
            )?;
            return self.store().find(name).map(Some);
        }
        self.catch_up_with(Due::Calls(None))?;
        let chooser = Chooser { anyone: true, scope: None };
        if !chooser.is_sure(&history)? {
            self.present()?;
        }
        chooser.to_show(&history)
    }

    /// Says what [`Self::revert`] would do now, and writes nothing into the workspace.
    pub fn propose(&mut self, request: &RevertRequest) -> Result<RevertPlan> {
        self.refresh_guard()?;
        self.tracker.propose(&self.settings, request, Requester::Person)
    }

    /// Plans the undo or the restore afresh and carries it out, as a change of its own.
    pub fn revert(&mut self, request: &RevertRequest) -> Result<RevertReport> {
        self.refresh_guard()?;
        let names = NamesLocked::wait(&self.tracker.places)?;
        self.tracker.revert(&self.settings, request, Requester::Person, names)
    }

    fn catch_up_with(&mut self, due: Due) -> Result<()> {
        if Self::has_pending(&self.tracker.places, self.store()) {
            self.take(TakeOptions { due, ..TakeOptions::default() })?;
        }
        Ok(())
    }

    fn take(&mut self, options: TakeOptions) -> Result<super::tracker::Taken> {
        self.refresh_guard()?;
        self.tracker.checkpoint(&self.settings, options)
    }

    /// A person may have taken long to answer.
    fn refresh_guard(&self) -> Result<()> {
        if self.settings.guard.is_started() {
            self.settings.guard.started()?.refresh()
        } else {
            Ok(())
        }
    }
}

impl Drop for OfflineCheckpoints {
    fn drop(&mut self) {
        self.tracker.work_list.close();
        self.tracker.leave();
    }
}
