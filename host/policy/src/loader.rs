//! Loads a workspace's policy: reads the layers, requires trust, and builds the [`Policy`].

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use hotcell_places::Places;
use hotcell_text::escaped_path;

use super::layer::{Sourced, entries};
use super::stack::{Reader, Stack, own_grants_file};
use super::{Bounds, Policy, Widening, agents, granted, mount, repository, shipped, trust};

/// No variable or flag moves this folder: a user could then dodge the ceiling.
const OPERATOR_FOLDER: &str = "/etc/hotcell";

/// What the command line lays over the policy files.
#[derive(Debug, Clone, Copy, Default)]
pub struct Request<'a> {
    /// A file, or the name of a shipped policy.
    pub file: Option<&'a Path>,
    /// The value of `--backend`.
    pub backend: Option<&'a str>,
    /// The value of `--image`.
    pub image: Option<&'a str>,
}

/// A policy as it would be if the workspace were trusted. No cell may start with it.
pub struct Review {
    /// The policy with every widening in force.
    pub policy: Policy,
    /// All that the workspace's own policy widens.
    pub widenings: Vec<Widening>,
    /// The widenings that nobody has accepted yet.
    pub untrusted: Vec<Widening>,
}

/// Loads the policy for a cell on this workspace, and refuses one with untrusted widenings.
pub fn load(places: &Places, request: &Request) -> Result<Policy> {
    Loader::here(places).load(request)
}

/// As [`load`], but for a person, so what is not trusted is reported and not refused.
pub fn review(places: &Places, request: &Request) -> Result<Review> {
    Loader::here(places).review(request)
}

/// Refuses a workspace that nobody named if it lies in another that has rules. A cell can make a
/// repository in any folder of its own workspace, and a cell started there would take that for the
/// workspace and lose the outer rules.
pub fn check_found_workspace(places: &Places) -> Result<()> {
    let has_own_file = |places: &Places| places.workspace.join("hotcell.toml").exists();
    let has_rules = |outer: &Places| has_own_file(outer) || own_grants_file(outer).exists();
    if places.workspace_state().exists()
        || has_rules(places)
        || !places.workspace.join(".git").exists()
    {
        return Ok(());
    }
    let mut above = places.workspaces_above(&places.workspace);
    // The user's own file for a repository holds in its linked work trees too.
    let main = repository(places).workspace;
    let is_lost = |outer: &&Path| match *outer == main {
        true => has_own_file(&places.at(outer)),
        false => has_rules(&places.at(outer)),
    };
    let Some(outer) = above.find(is_lost) else { return Ok(()) };
    bail!(
        "the repository {} lies in the workspace {}, whose policy would not apply to it\n\
         A cell may have made it. Say which of the two you mean with --workspace.",
        escaped_path(&places.workspace),
        escaped_path(outer)
    )
}

/// Makes a [`Request::file`] mean the same from any folder. A shipped policy's name stays.
pub fn absolute_policy_file(file: &Path) -> std::io::Result<PathBuf> {
    match file.to_str().and_then(shipped::find) {
        Some(_) => Ok(file.to_owned()),
        None => std::path::absolute(file),
    }
}

/// Loads policies on one machine. Tests give it an operator's folder and a memory of their own.
pub(crate) struct Loader<'a> {
    pub places: &'a Places,
    /// The folder of the operator's policy and ceiling.
    pub operator: &'a Path,
    /// The memory limit where no policy sets one, if it is known.
    pub default_memory: Option<u64>,
}

impl<'a> Loader<'a> {
    fn here(places: &'a Places) -> Self {
        let default_memory = machine_memory().map(|bytes| bytes / 2);
        Self { places, operator: Path::new(OPERATOR_FOLDER), default_memory }
    }

    pub fn load(&self, request: &Request) -> Result<Policy> {
        self.places.check_workspace()?;
        let stack = Stack::read(self, request, Reader::Anyone)?;
        // First, because later errors tell what exists on the host.
        trust::require(&stack.untrusted(), self.places)?;
        self.finish(stack)
    }

    pub fn review(&self, request: &Request) -> Result<Review> {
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

/// Gives the machine's memory in bytes, where the system tells it.
pub fn machine_memory() -> Option<u64> {
    #[cfg(target_os = "linux")]
    {
        let machine = rustix::system::sysinfo();
        u64::try_from(u128::from(machine.totalram) * u128::from(machine.mem_unit)).ok()
    }
    #[cfg(not(target_os = "linux"))]
    None
}
