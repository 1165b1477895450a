//! Decides what a cell may do, from the policy files and the command line.
//!
//! [`load`] reads the layers in order (shipped, the operator's, the user's, the workspace's, saved
//! grants, flags), merges them, and bounds the result by the operator's ceiling. Whatever the
//! workspace's own layer adds is a [`Widening`], which a person must trust first. The result is a
//! [`Policy`]. It never changes: a grant of an [`Access`] or an [`Agent`]'s needs make a new one
//! under the same ceiling. Its [`PathRules`] judge paths, and [`Policy::verdict`] judges
//! connections. The library enforces nothing itself.
//!
//! Inside, `source` reads a file, `document` and `keys` turn the text into a `layer`, and `stack`
//! merges the layers. Every value keeps its origin, so that each refusal can name a file and a
//! line. The first comment of `keys` says how to add a key.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod access;
mod agent_cell;
mod agent_files;
mod agent_login;
mod agent_setup;
mod agents;
mod backend;
mod base_url;
mod ceiling;
mod command_line;
mod contents;
mod destination;
mod devices;
mod document;
mod dotenv;
mod env;
mod explain;
mod exposed;
mod git;
mod granted;
mod http;
mod keys;
mod layer;
mod loader;
mod login;
mod loop_cells;
mod mount;
mod neighbour;
mod network;
mod oversight;
pub mod parsers;
mod paths;
mod pattern;
mod report;
mod repository;
mod roles;
mod saved;
mod saved_list;
mod schema;
mod secrets;
mod server_cell;
mod shipped;
mod source;
mod stack;
#[cfg(test)]
mod tests;
mod trust;
mod units;
mod widening;
mod wording;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use hotcell_places::Places;
use hotcell_protocol::message::Limits;
use hotcell_text::escaped_path;

pub use self::access::Access;
pub use self::agent_cell::Agent;
pub use self::agent_files::{CopyRules, StateMount};
pub use self::agent_setup::{Setup, SetupPath};
pub use self::agents::PROMPT;
pub use self::backend::{Backend, Container, Hands};
pub use self::base_url::BaseUrl;
pub use self::destination::{Destination, HostPattern, WEB_PORTS};
pub use self::devices::{Device, DeviceNode};
pub use self::document::lookalike_remedy;
pub use self::dotenv::parse as parse_dotenv;
pub use self::env::{Env, SET_ASIDE};
pub use self::explain::{DestinationExplanation, Explanation};
pub use self::exposed::Exposed;
pub use self::git::{GitRight, GitSettings, RefPattern};
pub use self::granted::GrantedFiles;
pub use self::http::{Exception, HttpRule, RequestRules, RuleList, Scope, WEBSOCKET, normal_path};
use self::layer::{Layer, Sourced, entries, value};
pub use self::loader::{
    Request, Review, absolute_policy_file, check_found_workspace, load, machine_memory, review,
};
pub use self::login::{Login, LoginKind};
pub use self::mount::{Mode, Mount, cells_can_change};
pub use self::neighbour::{Neighbour, POLICY_NAME};
pub use self::network::{Network, Verdict};
use self::oversight::OversightKeys;
pub use self::oversight::{CheckpointSettings, GrantSettings};
pub use self::paths::{HostRule, PathRules};
pub use self::pattern::Rule;
pub use self::repository::{note_repository, repository};
pub use self::roles::Role;
pub use self::saved::{forget_grant, save_grant};
pub use self::saved_list::saved_grants;
pub use self::schema::schema;
pub use self::secrets::{Secret, SecretReach, SecretSource, is_variable};
pub use self::source::{follow as follow_links, read_text, read_text_within};
pub use self::stack::grants_file;
pub use self::trust::trust_widenings;
pub use self::units::{format_duration, format_reserve, format_size, parse_duration, parse_size};
pub use self::widening::Widening;
use self::wording::quoted;

/// Everything that one cell may do: all the layers merged, trusted and under the ceiling.
#[derive(Debug, Clone)]
pub struct Policy {
    /// The backend that builds the cell.
    pub backend: Backend,
    /// The `[container]` keys, which the docker and podman backends read.
    pub container: Container,
    /// The command that gives a shell on a remote cell's machine. It is empty if none is set.
    pub remote_command: Vec<String>,
    /// The paths beneath the cell's home that last from one cell to the next.
    pub persist: Vec<PathBuf>,
    /// Whether the cell may change the workspace.
    pub workspace_writable: bool,
    /// The mounts, sorted by guest path so that a mount comes before those beneath it.
    pub mounts: Vec<Mount>,
    /// The host's devices that the cell may use.
    pub devices: Vec<Device>,
    /// The host paths of the mounts that are grants. The shipped patterns hold beneath them.
    pub granted: Vec<PathBuf>,
    /// A note for each saved grant that is left out, because its path is gone or is a symlink.
    pub passed_over: Vec<String>,
    /// Whether the cell may start where Landlock does not work.
    pub landlock_optional: bool,
    /// The rules that make paths private or protected.
    pub paths: PathRules,
    /// The variables that the cell gets.
    pub env: Env,
    /// The limits on memory, processes, processors and disk.
    pub limits: Limits,
    /// How long a lasting cell outlives its last client and job.
    pub idle: Duration,
    /// The commands that run in the cell, in order, before any other work.
    pub start_hooks: Vec<Hook>,
    /// The commands that run in the cell, in order, before it is stopped.
    pub stop_hooks: Vec<Hook>,
    /// The tools that are neither listed nor served.
    pub hidden_tools: Vec<&'static str>,
    /// Where the cell may connect, and which of its ports the host sees.
    pub network: Network,
    /// The secrets that the cell may use, sorted by name. No value is here.
    pub secrets: Vec<Secret>,
    /// What the host does for the cell's git with the person's credentials.
    pub git: GitSettings,
    /// How a person may be asked for a grant.
    pub grants: GrantSettings,
    /// When checkpoints are made, and what they hold.
    pub checkpoint: CheckpointSettings,
    /// Every policy file that was read. `paths` protects them.
    pub files: Vec<PathBuf>,
    /// The same files by way of their symlinks, which a cell must not change either.
    pub files_as_named: Vec<PathBuf>,
    /// The state folder of a cell that shares no home with the others.
    own_state: Option<PathBuf>,
    /// What an agent's cell gets out of hotcell's state.
    state_mounts: Vec<StateMount>,
    /// For a cell that installs an agent, the folders that it does without, beside all workspaces.
    shunned: Option<Vec<PathBuf>>,
    /// The merged layers that the public fields come from, with the origin of each value.
    settings: Layer,
    bounds: Arc<Bounds>,
}

/// What a policy's settings are judged by, also when a grant changes them.
#[derive(Debug)]
struct Bounds {
    ceiling: Layer,
    default_memory: Option<u64>,
    /// The `[grants]` and `[checkpoint]` keys as they are shipped.
    usual: OversightKeys,
}

/// A shell command, and the file and line that ask for it.
#[derive(Debug, Clone)]
pub struct Hook {
    /// The line for the cell's shell.
    pub line: String,
    /// The policy file and line that ask for the command.
    pub origin: String,
}

impl Policy {
    fn new(
        mut merged: Layer,
        bounds: Arc<Bounds>,
        files: Vec<PathBuf>,
        files_as_named: Vec<PathBuf>,
        places: &Places,
    ) -> Result<Self> {
        ceiling::apply(&mut merged, &bounds.ceiling, bounds.default_memory, places)?;
        let paths = PathRules::new(&merged, &bounds.ceiling, &files, places);
        check_workspace_is_open(&paths, &places.workspace)?;

        mount::check_links(&merged, places)?;
        login::check_all(&merged, places)?;
        let mut mounts = Vec::new();
        for Sourced { value: mount, origin } in entries(&merged.mounts) {
            mount::check(mount, &paths, places).map_err(|error| anyhow!("{origin}: {error:#}"))?;
            mounts.push(mount.clone());
        }
        mounts.sort_by(|a, b| a.guest.cmp(&b.guest));
        let hooks = |listing| {
            let hook = |set: &Sourced<String>| Hook {
                line: set.value.clone(),
                origin: set.origin.clone(),
            };
            entries(listing).iter().map(hook).collect()
        };
        Ok(Self {
            backend: value(&merged.choices.backend).context("no policy sets the backend")?,
            container: merged.choices.container(),
            remote_command: merged
                .choices
                .remote_command
                .clone()
                .map(|set| set.value)
                .unwrap_or_default(),
            persist: entries(&merged.persist).iter().map(|set| set.value.clone()).collect(),
            workspace_writable: value(&merged.workspace_writable) == Some(true),
            landlock_optional: value(&merged.landlock_optional) == Some(true),
            limits: Limits {
                memory: value(&merged.memory),
                pids: value(&merged.pids).context("no policy sets limits.pids")?,
                millicpus: value(&merged.millicpus),
                tmp: value(&merged.tmp),
                disk: merged.reserve(),
                kernel_only: value(&merged.kernel_only) == Some(true),
            },
            idle: value(&merged.idle).context("no policy sets limits.idle")?,
            start_hooks: hooks(&merged.start_hooks),
            stop_hooks: hooks(&merged.stop_hooks),
            env: Env::new(&merged, &paths, places)?,
            hidden_tools: entries(&merged.hidden_tools).iter().map(|set| set.value).collect(),
            network: merged.network.in_force(),
            secrets: merged.secrets.in_force()?,
            git: merged.git.in_force(),
            grants: merged.oversight.grants(),
            checkpoint: merged.oversight.checkpoint()?,
            devices: devices::in_force(&merged)?,
            granted: granted::mounts(&merged, places),
            passed_over: Vec::new(),
            bounds,
            mounts,
            paths,
            files,
            files_as_named,
            own_state: None,
            state_mounts: Vec::new(),
            shunned: None,
            settings: merged,
        })
    }

    /// The policy that other settings make under the same ceiling.
    fn with_settings(&self, settings: Layer, places: &Places) -> Result<Self> {
        let (files, as_named) = (self.files.clone(), self.files_as_named.clone());
        let policy = Self::new(settings, self.bounds.clone(), files, as_named, places)?;
        Ok(Self {
            passed_over: self.passed_over.clone(),
            own_state: self.own_state.clone(),
            state_mounts: self.state_mounts.clone(),
            shunned: self.shunned.clone(),
            ..policy
        })
    }

    fn path_rules(&self, settings: &Layer, places: &Places) -> PathRules {
        PathRules::new(settings, &self.bounds.ceiling, &self.files, places)
    }
}

fn check_workspace_is_open(paths: &PathRules, workspace: &Path) -> Result<()> {
    let Some(rule) = paths.private.covering(workspace, workspace) else { return Ok(()) };
    bail!(
        "the workspace {} is private by the rule {} ({})\n\
             Choose another folder. A rule that is meant for the workspace alone starts with ./",
        escaped_path(workspace),
        quoted(&rule.pattern),
        rule.origin
    )
}
