//! A loop's cells. The agent works in one that lasts for the run. Each question is put to it in a
//! new one that cannot write the workspace, and the delivery has one of its own.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use hotcell_agents::{Launch, variable};
use hotcell_cell::{Cell, CheckpointMode, Continuity, hooks};
use hotcell_fs::remove_tree;
use hotcell_places::{Places, make_private_folder};
use hotcell_policy::{Policy, Request};
use hotcell_session::tools::Workbench;

use super::Settings;

/// Makes each cell's policy, from the files as they are at that moment.
#[derive(Clone)]
pub struct Crew {
    /// The places of the workspace that the loop works on.
    pub places: Places,
    /// What the loop was asked to do.
    pub settings: Settings,
}

pub struct Cells {
    crew: Crew,
    workbench: Arc<Workbench>,
    worker: Launch,
}

impl Crew {
    /// The only agent that is installed and has a key.
    pub fn only_agent(&self) -> Result<String> {
        let policy = self.load()?;
        let names = policy.agents(&self.places)?.into_iter().map(|agent| agent.name);
        let ready: Vec<_> =
            names.filter(|name| Launch::plan(&self.places, &policy, name).is_ok()).collect();
        match &ready[..] {
            [only] => Ok(only.clone()),
            [] => bail!("no agent is ready\n`hotcell agent --list` says what each lacks."),
            _ => bail!("several agents are ready: {}\nChoose one with --agent.", ready.join(", ")),
        }
    }

    fn load(&self) -> Result<Policy> {
        let cell = &self.settings.cell;
        let (file, backend) = (cell.policy.as_deref(), cell.backend.as_deref());
        hotcell_policy::load(&self.places, &Request { file, backend, image: cell.image.as_deref() })
    }

    fn launch(&self, policy: &Policy) -> Result<Launch> {
        let policy = policy.withholding(&self.places, self.settings.reserved())?;
        let launch = Launch::plan(&self.places, &policy, &self.settings.agent)?;
        let keys = launch.agent.keys_at_hand(&policy, &variable);
        if let Some(key) = self.settings.reserved().iter().find(|name| keys.contains(name)) {
            bail!(
                "[deliver] asks for {key}, which is the agent's key\nThe delivery gets no model key."
            );
        }
        Ok(launch)
    }

    fn worker(&self) -> Result<Launch> {
        self.launch(&self.load()?)
    }
}

impl Cells {
    /// Refuses what would fail later, and starts nothing yet.
    pub fn new(crew: Crew) -> Result<Self> {
        let worker = crew.worker()?;
        worker.headless_argv(&[], "")?;
        ensure!(
            worker.policy.workspace_writable,
            "the workspace is read-only (workspace.mode), so no task could be carried out"
        );
        let again = crew.clone();
        let workbench = Workbench::new(move || Ok((again.places.clone(), again.worker()?.policy)));
        workbench.set_checkpoint_mode(CheckpointMode::Always);
        Ok(Self { crew, workbench, worker })
    }

    pub fn workbench(&self) -> &Arc<Workbench> {
        &self.workbench
    }

    pub(super) fn worker(&self) -> &Launch {
        &self.worker
    }

    /// A role that is read-only would not do: an agent must write its own state to start at all.
    pub(super) async fn reader(&self) -> Result<(Arc<Cell>, Launch)> {
        let launch = self.crew.launch(&self.crew.load()?.for_reading(&self.crew.places)?)?;
        Ok((self.start(launch.policy.clone()).await?, launch))
    }

    pub(super) async fn delivery(&self) -> Result<Arc<Cell>> {
        let Crew { places, settings } = &self.crew;
        let state = self.deliveries().join(self.workbench.recorder().run_id());
        make_private_folder(&state)?;
        let base = self.crew.load()?;
        let agents = self.crew.launch(&base)?.policy;
        self.start(base.for_delivery(places, &agents, settings.reserved(), state)?).await
    }

    pub(super) fn clear_delivery(&self) {
        let _ = remove_tree(&self.deliveries());
    }

    fn deliveries(&self) -> std::path::PathBuf {
        self.crew.places.workspace_state().join("delivery")
    }

    /// It is part of our run, but no grant reaches it.
    async fn start(&self, policy: Policy) -> Result<Arc<Cell>> {
        let recorder = self.workbench.recorder().clone();
        let continuity = Arc::new(Continuity { recorder, ..Continuity::default() });
        let cell = Cell::start(self.crew.places.clone(), policy, continuity).await?;
        cell.record_launch();
        if let Err(error) = hooks::start(&cell, self.workbench.jobs()).await {
            cell.stop().await;
            return Err(error);
        }
        Ok(cell)
    }
}
