//! What a workspace's own policy allows that the layers beneath it did not.

use std::fmt;
use std::path::Path;

use hotcell_text::escaped;
use serde::Serialize;

use super::layer::{Layer, Setting, Sourced, entries, value};
use super::units::{format_duration, format_size};
use super::wording::{literal, spelled};

/// One setting by which a workspace's own policy allows more than the layers beneath it. It has no
/// effect until a person trusts it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Widening {
    /// The dotted key.
    pub key: &'static str,
    /// The value, in one spelling and with host paths resolved, because trust remembers it.
    pub value: String,
    /// The file and line that set the value.
    pub origin: String,
}

impl Widening {
    pub(crate) fn extends(file: &Path, origin: &str) -> Self {
        Self { key: "extends", value: path(file), origin: origin.to_owned() }
    }
}

impl fmt::Display for Widening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {}  ({})", self.key, escaped(&self.value), self.origin)
    }
}

/// How laying `over` on `under` widens it. Where the machine's memory is unknown, so is the
/// default limit, and any other may be higher.
pub fn between(under: &Layer, over: &Layer, default_memory: Option<u64>) -> Vec<Widening> {
    // Taken apart, so that a new field cannot be forgotten here.
    let Layer {
        // Reported as each file is followed.
        extends: _,
        // These change nothing outside the cell.
        persist: _,
        env_set: _,
        // They can do only what any command in the cell can.
        start_hooks: _,
        stop_hooks: _,
        // The list only grows.
        hidden_tools: _,
        // Judged against the later layers too, by `Roles::loosened_by`.
        roles: _,
        // The same, by `Secrets::loosened_by`.
        secrets: _,
        network,
        git,
        oversight,
        agents,
        choices,
        landlock_optional,
        workspace_writable,
        mounts,
        devices,
        private,
        protected,
        env_pass,
        env_files,
        memory,
        pids,
        millicpus,
        tmp,
        disk,
        kernel_only,
        idle,
    } = over;
    let mut found = Vec::new();
    let mut widens = |key, value: String, origin: &String| {
        found.push(Widening { key, value, origin: origin.clone() });
    };

    for (key, value, origin) in choices.widenings(&under.choices) {
        widens(key, value, &origin.to_owned());
    }
    if let Some(set) = above(landlock_optional, value(&under.landlock_optional)) {
        widens("landlock", literal("optional"), &set.origin);
    }
    if let Some(set) = above(workspace_writable, value(&under.workspace_writable)) {
        widens("workspace.mode", literal("rw"), &set.origin);
    }
    for Sourced { value: mount, origin } in entries(mounts) {
        let (host, guest, mode) = (path(&mount.host), path(&mount.guest), mount.mode.name());
        widens("mount", format!("{{ host = {host}, guest = {guest}, mode = \"{mode}\" }}"), origin);
    }
    for Sourced { value: device, origin } in entries(devices) {
        if !entries(&under.devices).iter().any(|given| given.value.includes(device)) {
            widens("devices", literal(&device.to_string()), origin);
        }
    }
    for (key, patterns) in [("paths.private", private), ("paths.protected", protected)] {
        for lift in patterns.iter().filter(|pattern| pattern.lifts) {
            widens(key, literal(&lift.rule.pattern), &lift.rule.origin);
        }
    }
    for Sourced { value: name, origin } in entries(env_pass) {
        if entries(&under.env_pass).iter().all(|passed| passed.value != *name) {
            widens("env.pass", literal(name), origin);
        }
    }
    for Sourced { value: file, origin } in entries(env_files) {
        widens("env.files", path(&file.path), origin);
    }

    let default_memory = default_memory.unwrap_or(0);
    if let Some(set) = above(memory, Some(under.memory_or(default_memory))) {
        widens("limits.memory", literal(&format_size(set.value)), &set.origin);
    }
    if let Some(set) = above(tmp, Some(under.tmp_or(default_memory))) {
        widens("limits.tmp", literal(&format_size(set.value)), &set.origin);
    }
    if let Some(set) = disk.as_ref().filter(|set| set.value.least < under.reserve().most) {
        widens("limits.disk", literal(&format_size(set.value.least)), &set.origin);
    }
    if let Some(set) = above(pids, value(&under.pids)) {
        widens("limits.pids", set.value.to_string(), &set.origin);
    }
    if let Some(set) = above(millicpus, value(&under.millicpus)) {
        widens("limits.cpus", (f64::from(set.value) / 1000.0).to_string(), &set.origin);
    }
    if let Some(set) = above(idle, value(&under.idle)) {
        widens("limits.idle", literal(&format_duration(set.value)), &set.origin);
    }
    if let (Some(Sourced { value: false, origin }), Some(true)) =
        (kernel_only, value(&under.kernel_only))
    {
        widens("limits.enforce", literal("any"), origin);
    }
    found.extend(network.widenings(&under.network));
    found.extend(git.widenings(&under.git));
    found.extend(oversight.widenings(&under.oversight));
    found.extend(agents.widenings());
    found
}

/// `setting`, if it is higher than `before`. Nothing is higher than no bound.
fn above<T: Copy + Ord>(setting: &Setting<T>, before: Option<T>) -> Option<&Sourced<T>> {
    setting.as_ref().filter(|set| before.is_some_and(|before| set.value > before))
}

fn path(path: &Path) -> String {
    literal(&spelled(path))
}
