//! Starts a cell when a session needs it, starts it afresh when it was lost, and ends it.
//!
//! One supervisor serves every session on its cell. It holds what outlives a launch: the jobs,
//! the grants, the locks and the record.

mod changes;

use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, bail, ensure};
use hotcell_cell::grants::{Grants, Terms};
use hotcell_cell::jobs::Jobs;
use hotcell_cell::{Cell, CheckpointMode, Continuity, hooks};
use hotcell_places::{Places, resolved};
use hotcell_policy::Policy;
use hotcell_record::Recorder;
use hotcell_text::escaped_path;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

pub use self::changes::{Change, Residual};
use crate::locks::LockTable;

/// For a cell whose notes nobody takes.
const MOST_NOTES: usize = 32;

type Load = dyn Fn() -> Result<(Places, Policy)> + Send + Sync;

pub struct Supervisor {
    /// Asked at each start, so that a policy which a person has mended takes effect.
    load: Box<Load>,
    /// Held while a cell starts or stops, so that no work overlaps its hooks.
    slot: Mutex<Slot>,
    phase: watch::Sender<Phase>,
    continuity: Arc<Continuity>,
    jobs: Arc<Jobs>,
    locks: LockTable,
    /// Whether it keeps a [`SideCell`](crate::SideCell), in the run of another supervisor.
    is_side: bool,
    /// Why it was closed.
    closed: OnceLock<&'static str>,
    closing: CancellationToken,
}

/// How a cell stands, for those who only look and must not wait.
#[derive(Clone)]
pub enum Phase {
    /// With the cell, once its start hooks run.
    Starting(Option<Arc<Cell>>),
    /// The cell may have been lost since.
    Running(Arc<Cell>),
    Failed(String),
    Stopping,
}

/// How a cell ended for good.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Closed {
    /// Whether the kernel confirmed that no process is left, of any of its launches.
    pub gone: bool,
    /// The sentences that no result had told.
    pub notes: Vec<String>,
}

#[derive(Default)]
struct Slot {
    cell: Option<Arc<Cell>>,
    /// Of earlier cells, and not shown yet.
    notes: Vec<String>,
    unconfirmed: bool,
}

impl Supervisor {
    pub fn new(load: impl Fn() -> Result<(Places, Policy)> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self::unlaunched(Box::new(load)))
    }

    /// The supervisor of a side cell, which shares this one's record and jobs.
    pub fn beside(
        &self,
        load: impl Fn() -> Result<(Places, Policy)> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let continuity = Continuity { recorder: self.recorder().clone(), ..Continuity::default() };
        Arc::new(Self {
            continuity: Arc::new(continuity),
            jobs: Arc::clone(&self.jobs),
            is_side: true,
            ..Self::unlaunched(Box::new(load))
        })
    }

    fn unlaunched(load: Box<Load>) -> Self {
        Self {
            load,
            slot: Mutex::default(),
            phase: watch::Sender::new(Phase::Starting(None)),
            continuity: Arc::default(),
            jobs: Arc::default(),
            locks: LockTable::default(),
            is_side: false,
            closed: OnceLock::new(),
            closing: CancellationToken::new(),
        }
    }

    pub fn jobs(&self) -> &Arc<Jobs> {
        &self.jobs
    }

    pub fn recorder(&self) -> &Recorder {
        &self.continuity.recorder
    }

    pub fn grants(&self) -> &Grants {
        &self.continuity.grants
    }

    pub fn set_checkpoint_mode(&self, mode: CheckpointMode) {
        self.continuity.history.set_mode(mode);
    }

    pub fn locks(&self) -> &LockTable {
        &self.locks
    }

    /// It waits for no cell. A policy that cannot be loaded hides nothing, and serves nothing.
    pub fn hidden_tools(&self) -> Vec<String> {
        let hidden = match self.phase() {
            Phase::Running(cell) | Phase::Starting(Some(cell)) => {
                cell.policy().hidden_tools.clone()
            }
            _ => (self.load)().map(|(_, policy)| policy.hidden_tools).unwrap_or_default(),
        };
        hidden.into_iter().map(str::to_owned).collect()
    }

    pub fn phase(&self) -> Phase {
        if self.closing.is_cancelled() { Phase::Stopping } else { self.phase.borrow().clone() }
    }

    /// The cell, which is started if there is none or it was lost.
    pub async fn cell(self: &Arc<Self>) -> Result<Arc<Cell>> {
        if let Some(cell) = self.slot.lock().await.working() {
            return Ok(cell);
        }
        // In a task, so that a call that is cancelled does not leave half a cell.
        let this = Arc::clone(self);
        tokio::spawn(async move {
            let mut slot = this.slot.lock().await;
            slot.working();
            this.running(&mut slot).await
        })
        .await?
    }

    async fn running(&self, slot: &mut Slot) -> Result<Arc<Cell>> {
        if let Some(why) = self.closed.get() {
            bail!("{why}");
        }
        if let Some(cell) = slot.cell.clone().filter(|cell| cell.lost().is_none()) {
            return Ok(cell);
        }
        self.phase.send_replace(Phase::Starting(None));
        if let Some(cell) = slot.cell.clone()
            && let Some(why) = cell.lost()
        {
            let (why, kept) = match cell.displaced() {
                Some(fate) => (fate, ""),
                None => (why, ", while the workspace and the home folder are kept"),
            };
            drop(cell);
            slot.stop().await;
            self.recorder().event("lost", serde_json::json!({"why": why}));
            slot.notes.push(format!(
                "The cell was lost ({why}), so it starts afresh: its jobs have ended and /tmp \
                 is empty{kept}."
            ));
        }
        self.launch(slot, None).await
    }

    /// Fills an empty slot. Without `terms`, the policy files are read.
    async fn launch(&self, slot: &mut Slot, terms: Option<Terms>) -> Result<Arc<Cell>> {
        self.phase.send_replace(Phase::Starting(None));
        let started = self.boot(slot, terms).await;
        if let Err(error) = &started {
            self.recorder().failed(error);
        }
        self.phase.send_replace(match &started {
            Ok(cell) => Phase::Running(Arc::clone(cell)),
            Err(error) => Phase::Failed(format!("{error:#}")),
        });
        started
    }

    /// The policy files as they are now, with the grants of `earlier`.
    fn reread(&self, earlier: Option<&Terms>, notes: &mut Vec<String>) -> Result<Terms> {
        if let Some(workspace) = earlier.map(|terms| &terms.places.workspace) {
            ensure!(
                workspace.is_dir() && resolved(workspace) == *workspace,
                "the workspace {} was moved or deleted\n\
                 Calls work again once a folder is at that path. To work on it elsewhere, a \
                 person can start hotcell there.",
                escaped_path(workspace)
            );
        }
        let (places, policy) = (self.load)()?;
        Terms::new(places, policy, earlier, notes)
    }

    async fn start_cell(
        &self,
        slot: &mut Slot,
        places: Places,
        policy: Arc<Policy>,
    ) -> Result<Arc<Cell>> {
        let cell = Cell::start(places, policy, Arc::clone(&self.continuity)).await?;
        cell.record_launch();
        Ok(Arc::clone(slot.cell.insert(cell)))
    }

    /// Starts a cell with the grants that still fit, and lets it take requests for more.
    async fn start_with_grants(&self, slot: &mut Slot, terms: Option<Terms>) -> Result<Arc<Cell>> {
        let earlier = self.grants().terms();
        let mut terms = terms.map_or_else(|| self.reread(earlier.as_ref(), &mut slot.notes), Ok)?;
        terms.drop_unfit(true, &mut slot.notes);
        let cell = self.start_cell(slot, Places::clone(&terms.places), terms.policy()?).await?;
        // It was mounted by name, and no work has run in it yet.
        if !terms.stand() {
            slot.stop().await;
            bail!("a granted path was swapped while the cell started");
        }
        self.grants().attend(&cell, terms);
        Ok(cell)
    }

    async fn boot(&self, slot: &mut Slot, terms: Option<Terms>) -> Result<Arc<Cell>> {
        let cell = if self.is_side {
            let (places, policy) = (self.load)()?;
            self.start_cell(slot, places, Arc::new(policy)).await?
        } else {
            self.start_with_grants(slot, terms).await?
        };
        self.phase.send_replace(Phase::Starting(Some(Arc::clone(&cell))));
        if cell.policy().start_hooks.is_empty() {
            return Ok(cell);
        }
        let hooked = self.closing.run_until_cancelled(hooks::start(&cell, &self.jobs)).await;
        if let Err(error) =
            hooked.unwrap_or_else(|| Err(anyhow!("the cell was stopped during its start hooks")))
        {
            slot.stop().await;
            return Err(error);
        }
        Ok(cell)
    }

    /// What no result has told yet. While a cell starts, that waits for a later result.
    pub fn take_notes(&self) -> Vec<String> {
        let Ok(mut slot) = self.slot.try_lock() else { return Vec::new() };
        let mut notes = std::mem::take(&mut slot.notes);
        notes.extend(slot.cell.iter().flat_map(|cell| cell.take_notes()));
        if !self.is_side {
            notes.extend(self.recorder().take_notes());
        }
        notes
    }

    /// Runs the stop hooks and ends the cell for good. Later calls fail with `why`.
    pub async fn close(&self, why: &'static str) -> Closed {
        self.closed.get_or_init(|| why);
        self.closing.cancel();
        let mut slot = self.slot.lock().await;
        self.phase.send_replace(Phase::Stopping);
        if !self.is_side
            && let Some(cell) = slot.working()
        {
            slot.notes.extend(hooks::stop(&cell, &self.jobs).await);
        }
        slot.stop().await;
        Closed { gone: !slot.unconfirmed, notes: std::mem::take(&mut slot.notes) }
    }
}

impl Slot {
    fn trim_notes(&mut self) {
        self.notes.drain(..self.notes.len().saturating_sub(MOST_NOTES));
    }

    fn working(&self) -> Option<Arc<Cell>> {
        self.cell.clone().inspect(|cell| cell.before_call()).filter(|cell| cell.lost().is_none())
    }

    async fn stop(&mut self) {
        if let Some(cell) = self.cell.take() {
            self.unconfirmed |= !cell.stop().await;
            self.notes.extend(cell.take_notes());
        }
    }
}
