//! A loop's cells. The agent works in one that lasts for the run. Each question is put to it in a
//! new one that cannot write the workspace, and the delivery has one of its own.

use anyhow::{Result, bail, ensure};
use hotcell_agents::{Launch, variable};
use hotcell_cell::CheckpointMode;
use hotcell_fs::remove_tree;
use hotcell_places::{Places, make_private_folder};
use hotcell_policy::{Policy, Request};
use hotcell_session::{OwnCell, Principal, Session, SideCell};

use super::Settings;

/// How much of a command's output is read: its start and its end.
const LONGEST_OUTPUT: u64 = 512 << 10;

/// Makes each cell's policy, from the files as they are at that moment.
#[derive(Clone)]
pub struct Crew {
    /// The places of the workspace that the loop works on.
    pub places: Places,
    /// What the loop was asked to do.
    pub settings: Settings,
}

/// The cells of one run of a loop.
pub struct Cells {
    crew: Crew,
    own: OwnCell,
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
        let load = move || Ok((again.places.clone(), again.worker()?.policy));
        let own = OwnCell::new(crew.places.clone(), load).with_checkpoints(CheckpointMode::Always);
        Ok(Self { crew, own, worker })
    }

    /// The cell in which the agent works, which is also the run.
    pub fn own(&self) -> &OwnCell {
        &self.own
    }

    pub(super) fn session(&self) -> Session {
        self.own.session(session_settings())
    }

    pub(super) fn worker(&self) -> &Launch {
        &self.worker
    }

    /// A role that is read-only would not do: an agent must write its own state to start at all.
    pub(super) fn reader(&self) -> Result<(SideCell, Launch)> {
        let launch = self.crew.launch(&self.crew.load()?.for_reading(&self.crew.places)?)?;
        let (places, policy) = (self.crew.places.clone(), launch.policy.clone());
        Ok((self.own.side_cell(move || Ok((places.clone(), policy.clone()))), launch))
    }

    /// As the agent's cell, it starts afresh when it must, and keeps its home.
    pub(super) fn delivery(&self) -> SideCell {
        let (crew, state) =
            (self.crew.clone(), self.deliveries().join(self.own.recorder().run_id()));
        self.own.side_cell(move || {
            let Crew { places, settings } = &crew;
            make_private_folder(&state)?;
            let base = crew.load()?;
            let agents = crew.launch(&base)?.policy;
            let policy = base.for_delivery(places, &agents, settings.reserved(), state.clone())?;
            Ok((places.clone(), policy))
        })
    }

    pub(super) fn places(&self) -> &Places {
        &self.crew.places
    }

    pub(super) fn clear_delivery(&self) {
        let _ = remove_tree(&self.deliveries());
    }

    fn deliveries(&self) -> std::path::PathBuf {
        self.crew.places.workspace_state().join("delivery")
    }
}

/// What a step prints goes into an agent's prompt and onto the record, so the loop is an agent.
pub(super) fn session_settings() -> hotcell_session::Settings {
    let settings = hotcell_session::Settings::new(Principal::Agent { role: None });
    hotcell_session::Settings { max_output: LONGEST_OUTPUT, ..settings }
}
