//! A cell that this process keeps, and what only its owner may do with it.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use hotcell_backend::Features;
use hotcell_cell::jobs::State;
use hotcell_cell::{Cell, CheckpointMode, Command};
use hotcell_checkpoint::{RevertReport, RevertRequest};
use hotcell_places::Places;
use hotcell_policy::{Destination, Policy};
use hotcell_record::Recorder;
use hotcell_store::{Checkpoint, Difference};

use crate::control::{Kind, Name, Server};
use crate::supervisor::{Phase, Supervisor};
use crate::{CellConfig, Closed, Exec, Session, Settings};

const MOST_OF_A_NAME: usize = 100;

/// Changes a policy that was loaded.
pub type Adapt = fn(&Places, Policy) -> Result<Policy>;

/// A cell that ends with this process, as one run on the record. It is launched when a session
/// first needs it, and its owner must [`close`](Self::close) it.
pub struct OwnCell {
    server: Arc<Server>,
    /// Without places the cell cannot start either, and each request says why.
    places: Option<Places>,
}

impl OwnCell {
    /// `load` gives the policy for each launch and each reload.
    pub fn new(
        places: Places,
        load: impl Fn() -> Result<(Places, Policy)> + Send + Sync + 'static,
    ) -> Self {
        Self { server: Server::new(Supervisor::new(load)), places: Some(places) }
    }

    /// A cell whose policy is first read when it is launched, so that a session can report a bad
    /// one, and works once a person has mended it. `adapt` then adds what the front end needs.
    pub fn from_config(mut config: CellConfig, adapt: Adapt) -> Self {
        let places = config.places().ok();
        // A relaunch must not depend on the current folder, which may be moved or deleted by then.
        config.workspace = places.as_ref().map(|it| it.workspace.clone()).or(config.workspace);
        config.policy =
            config.policy.map(|file| hotcell_policy::absolute_policy_file(&file).unwrap_or(file));
        let load = move || {
            let (places, policy) = config.load()?;
            adapt(&places, policy).map(|policy| (places, policy))
        };
        Self { server: Server::new(Supervisor::new(load)), places }
    }

    /// A cell that never starts, and answers each request with `why`.
    pub fn refusing(why: String) -> Self {
        Self { server: Server::new(Supervisor::new(move || Err(anyhow!("{why}")))), places: None }
    }

    /// Chooses when the cell takes checkpoints.
    pub fn with_checkpoints(self, mode: CheckpointMode) -> Self {
        self.supervisor().set_checkpoint_mode(mode);
        self
    }

    /// A session of this process on the cell.
    pub fn session(&self, settings: Settings) -> Session {
        Session::own(self.supervisor(), settings)
    }

    /// Opens the run's record, and lets other processes find and join the cell.
    pub async fn register(&self, kind: Kind) -> Result<()> {
        let Some(places) = &self.places else { return Ok(()) };
        self.server.open(places, kind, None).await.map(drop)
    }

    /// As [`Self::register`], but under the first free name that is made from `stem`, so that the
    /// workspace's own name stays free.
    pub async fn register_as(&self, kind: Kind, stem: &str) -> Result<()> {
        let Some(places) = &self.places else { return Ok(()) };
        for name in Name::made_from(stem.as_ref()).take(MOST_OF_A_NAME) {
            if self.server.open(places, kind, Some(&name)).await?.is_some() {
                return Ok(());
            }
        }
        self.register(kind).await
    }

    /// As [`Self::register`], but only a cell that lives for a while pays for an entry and a socket.
    pub fn register_later(&self, kind: Kind) {
        if let Some(places) = self.places.clone() {
            self.server.open_later(places, kind);
        }
    }

    /// The record of the run.
    pub fn recorder(&self) -> &Recorder {
        self.supervisor().recorder()
    }

    /// Whether a job runs, or has left something running.
    pub fn has_live_jobs(&self) -> bool {
        let jobs = self.supervisor().jobs().list();
        jobs.iter().any(|job| job.state == State::Running || job.left_running)
    }

    /// Gives a function that says why the guard ended the cell that is running now, if it did. That
    /// function still answers once the cell is being stopped.
    pub fn guard_failure_probe(&self) -> impl Fn() -> Option<String> + use<> {
        let cell = running(self.supervisor());
        move || cell.as_ref()?.guard_failure()
    }

    /// Lets the cell reach any public name, for one trusted command.
    pub async fn start_learning(&self, command: &Exec) -> Result<Learning> {
        let cell = self.supervisor().cell().await?;
        let line = Command::line_of(&command.program);
        cell.relay().start_learning(cell.places(), &line).await?;
        Ok(Learning(cell))
    }

    /// The workspace's checkpoints, through the cell, which is started if need be.
    pub async fn checkpoints(&self) -> Result<Checkpoints> {
        let supervisor = Arc::clone(self.supervisor());
        Ok(Checkpoints { first: supervisor.cell().await?, supervisor })
    }

    /// Whether any of `texts` holds the value of one of the cell's secrets.
    pub async fn has_secret_in(&self, texts: &[impl AsRef<str>]) -> Result<bool> {
        let cell = self.supervisor().cell().await?;
        Ok(texts.iter().any(|text| cell.secrets().appear_in(text.as_ref())))
    }

    /// A further cell of the same run, under the policy that `load` gives.
    pub fn side_cell(
        &self,
        load: impl Fn() -> Result<(Places, Policy)> + Send + Sync + 'static,
    ) -> SideCell {
        SideCell(self.supervisor().beside(load))
    }

    /// Waits until `hotcell down` has asked for the cell's end.
    pub async fn asked_to_stop(&self) {
        self.server.asked_to_stop().await;
    }

    /// Ends the cell for good, while the run and its side cells go on. Requests fail with `why`.
    pub async fn stop(&self, why: &'static str) -> Closed {
        self.supervisor().close(why).await
    }

    /// Runs the stop hooks, ends the cell and the run, and gives up the cell's name.
    pub async fn close(&self) -> Closed {
        self.server.close().await
    }

    fn supervisor(&self) -> &Arc<Supervisor> {
        self.server.supervisor()
    }
}

/// A cell that shares the record and the list of jobs of an [`OwnCell`]. No other process can
/// join it, no grant reaches it, and it runs no stop hooks.
pub struct SideCell(Arc<Supervisor>);

impl SideCell {
    /// A session on the cell.
    pub fn session(&self, settings: Settings) -> Session {
        Session::own(&self.0, settings)
    }

    /// What the cell's backend can do. The cell is started if need be.
    pub async fn features(&self) -> Result<Features> {
        Ok(self.0.cell().await?.features())
    }

    /// Ends the cell for good.
    pub async fn close(&self) -> Closed {
        self.0.close("the cell was stopped").await
    }
}

/// A cell that notes the destinations which its commands use.
pub struct Learning(Arc<Cell>);

impl Learning {
    /// Puts the cell back under its policy, and gives the destinations beyond that which it used.
    pub fn finish(self) -> Vec<Destination> {
        self.0.relay().stop_learning()
    }
}

/// Takes and restores checkpoints through a cell, in step with its work.
pub struct Checkpoints {
    supervisor: Arc<Supervisor>,
    first: Arc<Cell>,
}

impl Checkpoints {
    /// Where the workspace and its store are.
    pub fn places(&self) -> &Places {
        self.first.places()
    }

    /// Takes a new checkpoint.
    pub async fn checkpoint(&self, label: Option<String>) -> Result<Checkpoint> {
        self.cell().checkpoint(label).await
    }

    /// The checkpoint of the workspace as it is, which is new only if something has changed.
    pub async fn present_checkpoint(&self) -> Result<Checkpoint> {
        self.cell().present_checkpoint().await
    }

    /// Puts the checkpoints on the disk, so that they would outlast a power cut.
    pub async fn sync_checkpoints(&self) -> Result<()> {
        self.cell().sync_checkpoints().await
    }

    /// Undoes a change, or restores a checkpoint.
    pub async fn revert(&self, request: RevertRequest) -> Result<RevertReport> {
        self.cell().revert(request).await
    }

    /// Whether the policy keeps this difference from the cell's work.
    pub fn withholds(&self, difference: &Difference) -> bool {
        self.cell().withholds(difference)
    }

    /// A command may have relaunched the cell, and only the new guard knows what is private then.
    fn cell(&self) -> Arc<Cell> {
        running(&self.supervisor).unwrap_or_else(|| Arc::clone(&self.first))
    }
}

fn running(supervisor: &Supervisor) -> Option<Arc<Cell>> {
    let Phase::Running(cell) = supervisor.phase() else { return None };
    Some(cell)
}
