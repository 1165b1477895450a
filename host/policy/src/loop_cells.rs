//! The policies of a task loop's cells. Each only narrows the one that it is made from.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hotcell_places::Places;

use super::layer::{Layer, Sourced};
use super::wording::quoted;
use super::{Mode, Policy, repository};

/// The origin of what these change.
const LOOP: &str = "the task loop";

impl Policy {
    /// Gives this policy without the named secrets, whatever is granted later. Their sources stay
    /// hidden.
    pub fn withholding(&self, places: &Places, names: &[String]) -> Result<Self> {
        let mut settings = self.settings.clone();
        for name in names {
            let terms = settings.secrets.0.as_mut().and_then(|all| all.get_mut(name));
            let terms = terms.with_context(|| {
                format!(
                    "[deliver] asks for the secret {}, which the policy does not have\n\
                     Define it in a [secrets.NAME] table of your own policy.",
                    quoted(name)
                )
            })?;
            terms.is_withheld = true;
        }
        self.with_settings(settings, places)
    }

    /// Gives this policy with nothing of the host writable.
    pub fn for_reading(&self, places: &Places) -> Result<Self> {
        let mut settings = self.without_hooks_and_ports();
        settings.workspace_writable = Some(Sourced { value: false, origin: LOOP.to_owned() });
        for mount in settings.mounts.iter_mut().flatten().filter(|it| it.value.mode == Mode::Rw) {
            mount.value.mode = Mode::Ro;
        }
        self.with_settings(settings, places)
    }

    /// Gives this policy with the `chosen` secrets alone, and with its home and caches in the empty
    /// folder `state`. `agents` is this policy with an agent's keys, whose sources are hidden too.
    pub fn for_delivery(
        &self,
        places: &Places,
        agents: &Self,
        chosen: &[String],
        state: PathBuf,
    ) -> Result<Self> {
        let mut settings = self.without_hooks_and_ports();
        settings.secrets = agents.settings.secrets.clone();
        for (name, terms) in settings.secrets.0.iter_mut().flatten() {
            terms.is_withheld = !chosen.contains(name);
            settings.env_set.remove(name);
        }
        (settings.persist, settings.env_files) = (None, None);
        Ok(Self { own_state: Some(state), ..self.with_settings(settings, places)? })
    }

    /// Gives this policy for one command beside the agent's cell, without hooks, ports or secrets.
    pub fn for_errand(&self, places: &Places) -> Result<Self> {
        let mut settings = self.without_hooks_and_ports();
        settings.secrets.0.iter_mut().flatten().for_each(|(_, terms)| terms.is_withheld = true);
        self.with_settings(settings, places)
    }

    /// Where a cell's home and its copy-on-write layers are kept.
    pub fn cell_state(&self, places: &Places) -> PathBuf {
        self.own_state.clone().unwrap_or_else(|| places.workspace_state())
    }

    /// Where its package caches are kept, which the work trees of a repository share.
    pub fn shared_state(&self, places: &Places) -> PathBuf {
        self.own_state.clone().unwrap_or_else(|| repository(places).workspace_state())
    }

    /// Whether a later run has the same [`Self::cell_state`].
    pub fn cell_state_lasts(&self) -> bool {
        self.own_state.is_none()
    }

    /// Gives the settings of a cell beside the agent's own, which has the published ports and runs
    /// the hooks.
    fn without_hooks_and_ports(&self) -> Layer {
        let mut settings = Layer { start_hooks: None, stop_hooks: None, ..self.settings.clone() };
        settings.network.publish = None;
        settings
    }
}
