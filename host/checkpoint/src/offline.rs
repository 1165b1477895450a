//! Checkpoints from a command on the host, whether or not a cell is running.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use hotcell_guard::{Activity, Guard};
use hotcell_places::Places;
use hotcell_policy::{Exposed, Policy};
use hotcell_store::{Cause, Checkpoint, Store};

use super::plan::{Order, Plan};
use super::roster::Roster;
use super::tracker::{Occasion, Tracker};
use super::{Keeper, Report, Terms, checked_label};

pub struct Offline {
    tracker: Tracker,
    terms: Terms,
}

impl Offline {
    pub fn open(places: Places, policy: Policy) -> Result<Self> {
        let store = Store::open(&places)?;
        // A guard that sees no work moves nothing. It only says what is private and protected.
        let (host, guest) = (places.workspace.clone(), places.workspace.clone());
        let (guard, _) =
            Guard::start(&places, &policy, &[Exposed { host, guest, writable: true }])?;
        let keeper = Keeper::Own(Box::new(Mutex::new(guard)));
        let roster = Arc::new(Roster::new(store.folder()));
        let terms = Terms { policy: Arc::new(policy), keeper, run: None };
        Ok(Self { tracker: Tracker::new(places, store, roster, false), terms })
    }

    pub fn store(&self) -> &Store {
        self.tracker.writer.store()
    }

    /// It is on disk when this returns.
    pub fn checkpoint(&mut self, label: Option<String>) -> Result<Checkpoint> {
        let label = checked_label(label)?;
        let occasion =
            Occasion { cause: Cause::Manual, always: true, label, ..Occasion::IF_CHANGED };
        let taken = self.tracker.checkpoint(&self.terms, occasion)?;
        self.tracker.writer.take_unsynced().sync()?;
        Ok(taken.checkpoint)
    }

    /// The checkpoint that has the workspace as it is, which is a new one if need be.
    pub fn present(&mut self) -> Result<Checkpoint> {
        Ok(self.tracker.checkpoint(&self.terms, Occasion::IF_CHANGED)?.checkpoint)
    }

    pub fn propose(&mut self, order: &Order) -> Result<Plan> {
        self.tracker.propose(&self.terms, order)
    }

    pub fn revert(&mut self, order: &Order) -> Result<Report> {
        // A person may have taken long to answer.
        if let Keeper::Own(guard) = &self.terms.keeper {
            super::locked(guard).refresh(Activity::Idle)?;
        }
        self.tracker.revert(&self.terms, order)
    }
}

impl Drop for Offline {
    fn drop(&mut self) {
        self.tracker.leave();
    }
}
