//! What a cell may do.
//!
//! `source` reads a file, `document` and `keys` turn it into a `layer`, and `stack` merges the
//! layers. What the workspace's own layer adds is a `widening`, and needs `trust`. The `ceiling`
//! then bounds the whole.
#![forbid(unsafe_code)]

mod access;
mod agent_cell;
mod agents;
mod backend;
mod base_url;
mod ceiling;
mod command_line;
mod contents;
mod destination;
mod document;
mod dotenv;
mod env;
mod explain;
mod exposed;
mod granted;
mod keys;
mod layer;
mod loop_cells;
mod mount;
mod neighbour;
mod network;
mod oversight;
mod paths;
mod pattern;
mod report;
mod roles;
mod saved;
mod saved_list;
mod schema;
mod secrets;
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
pub use self::agents::PROMPT;
pub use self::backend::{Backend, Container, Hands};
pub use self::destination::{Destination, HostPattern, WEB_PORTS};
pub use self::env::{Env, SET_ASIDE};
pub use self::exposed::Exposed;
pub use self::granted::GrantedFiles;
use self::layer::{Layer, Sourced, entries, value};
pub use self::mount::{Mode, Mount, cells_can_change};
pub use self::neighbour::{Neighbour, POLICY_NAME};
pub use self::network::{Network, Verdict};
use self::oversight::OversightKeys;
pub use self::oversight::{CheckpointSettings, GrantSettings};
pub use self::paths::{HostRule, PathRules};
pub use self::pattern::Rule;
pub use self::roles::Role;
pub use self::saved::{forget_grant, save_grant};
pub use self::saved_list::saved_grants;
pub use self::schema::schema;
pub use self::secrets::{Secret, SecretReach, SecretSource};
pub use self::source::{follow as follow_links, read_text, read_text_within};
pub use self::stack::grants_file;
use self::stack::{Reader, Stack};
pub use self::trust::trust_widenings;
pub use self::units::{format_duration, format_reserve, format_size, parse_duration, parse_size};
pub use self::widening::Widening;
use self::wording::quoted;

/// No variable or flag moves this folder: a user could then dodge the ceiling.
const OPERATOR_FOLDER: &str = "/etc/hotcell";

/// What the command line lays over the policy files.
#[derive(Debug, Clone, Copy, Default)]
pub struct Request<'a> {
    /// A file, or the name of a shipped policy.
    pub file: Option<&'a Path>,
    pub backend: Option<&'a str>,
    pub image: Option<&'a str>,
}

#[derive(Debug, Clone)]
pub struct Policy {
    pub backend: Backend,
    pub container: Container,
    /// Empty if none is set.
    pub remote_command: Vec<String>,
    /// Paths from the cell's home.
    pub persist: Vec<PathBuf>,
    pub workspace_writable: bool,
    /// Sorted by guest path, so a mount comes before those beneath it.
    pub mounts: Vec<Mount>,
    /// The host paths of those that are grants. The shipped patterns hold beneath them.
    pub granted: Vec<PathBuf>,
    /// A note for each saved grant that is left out.
    pub passed_over: Vec<String>,
    pub landlock_optional: bool,
    pub paths: PathRules,
    pub env: Env,
    pub limits: Limits,
    /// How long a lasting cell outlives its last client and job.
    pub idle: Duration,
    pub start_hooks: Vec<Hook>,
    pub stop_hooks: Vec<Hook>,
    /// The tools that are neither listed nor served.
    pub hidden_tools: Vec<&'static str>,
    pub network: Network,
    /// Sorted by name.
    pub secrets: Vec<Secret>,
    pub grants: GrantSettings,
    pub checkpoint: CheckpointSettings,
    /// Every policy file that was read. `paths` protects them.
    pub files: Vec<PathBuf>,
    /// The same, by way of their symlinks, which a cell must not change either.
    pub files_as_named: Vec<PathBuf>,
    /// For a cell that shares no home with the others.
    own_state: Option<PathBuf>,
    /// All of the above, with where each value came from.
    settings: Layer,
    bounds: Arc<Bounds>,
}

/// What a policy's settings are judged by, also when a grant changes them.
#[derive(Debug)]
struct Bounds {
    ceiling: Layer,
    default_memory: Option<u64>,
    /// As it is shipped.
    usual: OversightKeys,
}

/// A shell command, and the file and line that ask for it.
#[derive(Debug, Clone)]
pub struct Hook {
    pub line: String,
    pub origin: String,
}

/// A policy as it would be if the workspace were trusted. Not for starting a cell.
pub struct Review {
    pub policy: Policy,
    /// All that the workspace's own policy widens.
    pub widenings: Vec<Widening>,
    /// Those of them that nobody has accepted yet.
    pub untrusted: Vec<Widening>,
}

/// The policy for a cell on this workspace: every layer, trusted and under the ceiling.
pub fn load(places: &Places, request: &Request) -> Result<Policy> {
    Loader::here(places).load(request)
}

/// As [`load`], but for a person, so what is not trusted is reported and not refused.
pub fn review(places: &Places, request: &Request) -> Result<Review> {
    Loader::here(places).review(request)
}

/// For a workspace that nobody named. A cell can make a repository in any folder of its own
/// workspace, and a cell started there would take that for the workspace and lose the outer rules.
pub fn check_found_workspace(places: &Places) -> Result<()> {
    let has_own_file = |places: &Places| places.workspace.join("hotcell.toml").exists();
    let has_rules = |outer: &Places| has_own_file(outer) || grants_file(outer).exists();
    if places.workspace_state().exists()
        || has_rules(places)
        || !places.workspace.join(".git").exists()
    {
        return Ok(());
    }
    let mut above = places.workspaces_above(&places.workspace);
    let Some(outer) = above.find(|outer| has_rules(&places.at(outer))) else { return Ok(()) };
    bail!(
        "the repository {} lies in the workspace {}, whose policy would not apply to it\n\
         A cell may have made it. Say which of the two you mean with --workspace.",
        escaped_path(&places.workspace),
        escaped_path(outer)
    )
}

/// A [`Request::file`] that means the same from any folder.
pub fn absolute_policy_file(file: &Path) -> std::io::Result<PathBuf> {
    match file.to_str().and_then(shipped::find) {
        Some(_) => Ok(file.to_owned()),
        None => std::path::absolute(file),
    }
}

/// The machine that a policy is loaded on.
struct Loader<'a> {
    places: &'a Places,
    operator: &'a Path,
    /// The memory limit where no policy sets one, if it is known.
    default_memory: Option<u64>,
}

impl<'a> Loader<'a> {
    fn here(places: &'a Places) -> Self {
        let default_memory = machine_memory().map(|bytes| bytes / 2);
        Self { places, operator: Path::new(OPERATOR_FOLDER), default_memory }
    }

    fn load(&self, request: &Request) -> Result<Policy> {
        self.places.check_workspace()?;
        let stack = Stack::read(self, request, Reader::Anyone)?;
        // First, because later errors tell what exists on the host.
        trust::require(&stack.untrusted(), self.places)?;
        self.finish(stack)
    }

    fn review(&self, request: &Request) -> Result<Review> {
        self.places.check_workspace()?;
        let stack = Stack::read(self, request, Reader::Reviewer)?;
        let (widenings, untrusted) = (stack.widenings.clone(), stack.untrusted());
        Ok(Review { policy: self.finish(stack)?, widenings, untrusted })
    }

    fn finish(&self, stack: Stack) -> Result<Policy> {
        let Stack { mut merged, ceiling, usual, files: read, files_as_named, .. } = stack;
        agents::add_to_image(&mut merged, self.places)?;
        let mut files = Vec::new();
        for file in read {
            if !files.contains(&file) {
                files.push(file);
            }
        }
        let bounds = Arc::new(Bounds { ceiling, default_memory: self.default_memory, usual });
        let passed_over = granted::pass_over_lost(&mut merged, self.places);
        let policy = Policy::new(merged, bounds, files, files_as_named, self.places)?;
        for Sourced { value: mount, origin } in entries(&policy.settings.mounts) {
            mount::check_present(mount).map_err(|error| anyhow!("{origin}: {error:#}"))?;
        }
        Ok(Policy { passed_over, ..policy })
    }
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
            grants: merged.oversight.grants(),
            checkpoint: merged.oversight.checkpoint()?,
            granted: granted::mounts(&merged, places),
            passed_over: Vec::new(),
            bounds,
            mounts,
            paths,
            files,
            files_as_named,
            own_state: None,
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

pub fn machine_memory() -> Option<u64> {
    #[cfg(target_os = "linux")]
    {
        let machine = rustix::system::sysinfo();
        u64::try_from(u128::from(machine.totalram) * u128::from(machine.mem_unit)).ok()
    }
    #[cfg(not(target_os = "linux"))]
    None
}
