//! What one policy file says, and how it is laid over others.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use hotcell_protocol::message::Reserve;

use super::agents::Agents;
use super::backend::BackendKeys;
use super::devices::Device;
use super::git::GitKeys;
use super::mount::Mount;
use super::network::NetworkKeys;
use super::oversight::OversightKeys;
use super::pattern::Pattern;
use super::roles::Roles;
use super::secrets::Secrets;
use super::source::Located;

/// A value and where it was set: a shipped policy's name, or a file and line.
#[derive(Debug, Clone)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: String,
}

/// `None` is a key that was left out. For a list that differs from an empty one only in the
/// ceiling, where it means unconstrained.
pub type Setting<T> = Option<Sourced<T>>;
pub type Listing<T> = Option<Vec<Sourced<T>>>;

/// The settings of one file, or of several merged.
#[derive(Debug, Clone, Default)]
pub struct Layer {
    /// Followed by whoever read the file, and so never merged.
    pub extends: Vec<Sourced<String>>,
    pub choices: BackendKeys,
    pub landlock_optional: Setting<bool>,
    pub workspace_writable: Setting<bool>,
    pub mounts: Listing<Mount>,
    pub devices: Listing<Device>,
    pub private: Vec<Pattern>,
    pub protected: Vec<Pattern>,
    pub persist: Listing<PathBuf>,
    pub env_pass: Listing<String>,
    pub env_files: Listing<Located>,
    pub env_set: BTreeMap<String, Sourced<String>>,
    pub memory: Setting<u64>,
    pub pids: Setting<u32>,
    pub millicpus: Setting<u32>,
    pub tmp: Setting<u64>,
    pub disk: Setting<Reserve>,
    pub kernel_only: Setting<bool>,
    pub idle: Setting<Duration>,
    pub start_hooks: Listing<String>,
    pub stop_hooks: Listing<String>,
    pub roles: Roles,
    pub hidden_tools: Listing<&'static str>,
    pub network: NetworkKeys,
    pub secrets: Secrets,
    pub git: GitKeys,
    pub oversight: OversightKeys,
    pub agents: Agents,
}

impl Layer {
    /// Lays `over` on this: its values win and its lists add up.
    pub fn overlay(&mut self, over: Layer) {
        // Taken apart, so that a new field cannot be forgotten here.
        let Layer {
            extends: _,
            choices,
            landlock_optional,
            workspace_writable,
            mounts,
            devices,
            private,
            protected,
            persist,
            env_pass,
            env_files,
            env_set,
            memory,
            pids,
            millicpus,
            tmp,
            disk,
            kernel_only,
            idle,
            start_hooks,
            stop_hooks,
            roles,
            hidden_tools,
            network,
            secrets,
            git,
            oversight,
            agents,
        } = over;
        self.choices.overlay(choices);
        replace(&mut self.landlock_optional, landlock_optional);
        replace(&mut self.workspace_writable, workspace_writable);
        add(&mut self.mounts, mounts, |a, b| a.guest == b.guest);
        add(&mut self.devices, devices, PartialEq::eq);
        self.private.extend(private);
        self.protected.extend(protected);
        add(&mut self.persist, persist, PartialEq::eq);
        add(&mut self.env_pass, env_pass, PartialEq::eq);
        add(&mut self.env_files, env_files, PartialEq::eq);
        self.env_set.extend(env_set);
        replace(&mut self.memory, memory);
        replace(&mut self.pids, pids);
        replace(&mut self.millicpus, millicpus);
        replace(&mut self.tmp, tmp);
        replace(&mut self.disk, disk);
        replace(&mut self.kernel_only, kernel_only);
        replace(&mut self.idle, idle);
        // A command may be meant to run twice.
        add(&mut self.start_hooks, start_hooks, |_, _| false);
        add(&mut self.stop_hooks, stop_hooks, |_, _| false);
        self.roles.overlay(roles);
        add(&mut self.hidden_tools, hidden_tools, PartialEq::eq);
        self.network.overlay(network);
        self.secrets.overlay(secrets);
        self.git.overlay(git);
        self.oversight.overlay(oversight);
        self.agents.overlay(agents);
    }

    /// The memory limit in effect, where `default` stands in for none.
    pub fn memory_or(&self, default: u64) -> u64 {
        value(&self.memory).unwrap_or(default)
    }

    /// The limit on temporary files in effect, where `default` stands in for no memory limit.
    pub fn tmp_or(&self, default: u64) -> u64 {
        value(&self.tmp).unwrap_or(self.memory_or(default) / 2)
    }

    /// The reserve in effect on each disk.
    pub fn reserve(&self) -> Reserve {
        value(&self.disk).unwrap_or(Reserve::DEFAULT)
    }
}

pub fn value<T: Copy>(setting: &Setting<T>) -> Option<T> {
    setting.as_ref().map(|set| set.value)
}

pub fn entries<T>(listing: &Listing<T>) -> &[Sourced<T>] {
    listing.as_deref().unwrap_or_default()
}

pub fn values<T>(listing: &Listing<T>) -> impl Iterator<Item = &T> + Clone {
    entries(listing).iter().map(|set| &set.value)
}

pub fn replace<T>(under: &mut Setting<T>, over: Setting<T>) {
    if over.is_some() {
        *under = over;
    }
}

/// An entry replaces an earlier one that is the `same`.
pub fn add<T>(under: &mut Listing<T>, over: Listing<T>, same: fn(&T, &T) -> bool) {
    let Some(over) = over else { return };
    let list = under.get_or_insert_default();
    for entry in over {
        list.retain(|earlier| !same(&earlier.value, &entry.value));
        list.push(entry);
    }
}
