//! What an agent's cell gets out of hotcell's own state, and which host files may be copied there.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_places::{Places, resolved};

use super::agent_cell::Agent;
use super::destination::Destination;
use super::layer::{Layer, Sourced, values};
use super::network::NetworkKeys;
use super::{Mode, Mount, Neighbour, Policy, ceiling};

/// A file or folder of hotcell's state that a cell gets. No policy file can ask for one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StateMount {
    /// The source, in hotcell's state folder.
    pub host: PathBuf,
    /// Where the cell sees it. A relative path starts at the cell's home.
    pub guest: PathBuf,
    /// Whether the cell may change it.
    pub writable: bool,
}

impl Policy {
    /// Gives this policy with more of hotcell's state in the cell.
    pub fn with_state_mounts(mut self, mounts: impl IntoIterator<Item = StateMount>) -> Self {
        self.state_mounts.extend(mounts);
        self
    }

    /// Gives this policy for a cell on a machine that does not see hotcell's state.
    pub fn without_state_mounts(self) -> Self {
        Self { state_mounts: Vec::new(), ..self }
    }

    /// Lists the state mounts, with their paths in a cell whose home is `home`. What the policy
    /// itself puts in such a place stays.
    pub fn state_mounts(&self, places: &Places, home: &Path) -> Vec<StateMount> {
        let is_free = |mount: &StateMount| {
            let mut taken = self.mounts.iter().map(|it| &it.guest).chain([&places.workspace]);
            taken.all(|it| !mount.guest.starts_with(it) && !it.starts_with(&mount.guest))
        };
        let placed = |it: &StateMount| StateMount { guest: home.join(&it.guest), ..it.clone() };
        self.state_mounts.iter().map(placed).filter(is_free).collect()
    }

    /// Gives this policy with these variables, but for those that it sets already.
    pub fn with_default_env(
        &self,
        places: &Places,
        variables: Vec<(String, String)>,
        origin: &str,
    ) -> Result<Self> {
        let mut settings = self.settings.clone();
        for (name, value) in variables {
            settings.env_set.entry(name).or_insert(Sourced { value, origin: origin.to_owned() });
        }
        self.with_settings(settings, places)
    }

    /// Gives the policy of the cell that installs `agent`: this one with `registry` and the table's
    /// hosts open, with its home in the empty folder `state`, and without hooks, published ports,
    /// a way to write to the host, or any secret but the registry's. It is shown nothing that a cell
    /// could have written, nor anything of the workspace that `started` the installation.
    pub fn for_install(
        &self,
        places: &Places,
        agent: &Agent,
        registry: Option<Destination>,
        state: PathBuf,
        started: (&Policy, &Places),
    ) -> Result<Self> {
        let mounts = self.mounts.iter().chain(&started.0.mounts);
        let written = mounts.filter(|mount| mount.mode == Mode::Rw).map(|mount| mount.host.clone());
        let shunned = Some(written.chain([started.1.workspace.clone()]).collect());
        let reading = Self { shunned, ..self.for_reading(places)? };
        let mut settings = reading.settings.clone();
        if let Some(mounts) = &mut settings.mounts {
            mounts.retain(|mount| !reading.shuns(&mount.value.host, places));
        }
        for (_, terms) in settings.secrets.0.iter_mut().flatten() {
            terms.is_withheld =
                registry.as_ref().is_none_or(|it| !it.is_within(values(&terms.hosts)));
        }
        (settings.persist, settings.env_files) = (None, None);
        let mut allow = agent.table.install_hosts.clone().unwrap_or_default();
        let origin = "npm's registry".to_owned();
        allow.extend(registry.map(|value| Sourced { value, origin }));
        allow.iter().try_for_each(|set| self.check_not_denied(&set.value))?;
        let network = NetworkKeys { allow: Some(allow), ..NetworkKeys::default() };
        settings.overlay(Layer { network, ..Layer::default() });
        Ok(Self { own_state: Some(state), ..reading.with_settings(settings, places)? })
    }

    /// Whether the cell must do without the host's `path`, though `PATH` or a variable leads there.
    pub fn shuns(&self, path: &Path, places: &Places) -> bool {
        self.shunned.as_ref().is_some_and(|trees| {
            [path.to_owned(), resolved(path)].iter().any(|path| {
                trees.iter().any(|tree| path.starts_with(tree)) || places.is_in_a_workspace(path)
            })
        })
    }
}

/// Decides which of the host's files may be copied into a cell.
pub struct CopyRules<'a> {
    policy: &'a Policy,
    places: &'a Places,
    /// The private symlinks and their targets, which are found once for all files.
    links: Vec<(PathBuf, PathBuf)>,
}

impl<'a> CopyRules<'a> {
    /// The rules for a cell with this policy.
    pub fn new(policy: &'a Policy, places: &'a Places) -> Self {
        Self { policy, places, links: policy.paths.private.linked_starts().collect() }
    }

    /// Says why no copy of the host's `named`, which leads to `path`, may enter the cell. The reason
    /// is a clause.
    pub fn bars(&self, named: &Path, path: &Path) -> Option<&'static str> {
        let (paths, workspace) = (&self.policy.paths, &self.places.workspace);
        let by_name = paths.private.shipped_beneath(Path::new("/"), path).is_some()
            || Neighbour::covering(path, self.places).is_some();
        let links = self.links.iter().map(|(start, end)| (start, end));
        if paths.private.reaching_by(links, path, workspace).is_some()
            || named != path && paths.private_by_host_rule(named)
            || by_name && !paths.frees(path, workspace)
        {
            return Some("it is private");
        }
        if ["/proc", "/sys", "/dev"].iter().any(|top| path.starts_with(top)) {
            return Some("it is the kernel's");
        }
        let mount = Mount { host: path.into(), guest: path.into(), mode: Mode::Ro, links: vec![] };
        let allowed = self.policy.bounds.ceiling.mounts.as_ref();
        let is_beyond = allowed.is_some_and(|allowed| !ceiling::allows_mount(&mount, allowed));
        is_beyond.then_some("the operator's ceiling allows no mount of it")
    }
}
