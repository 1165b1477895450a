//! What it takes for a running cell to go from its policy to another.

use std::collections::BTreeSet;
use std::path::Path;

use hotcell_guard::GrantedPath;
use hotcell_policy::{Access, Exposed, Mode, Policy};
use serde_json::Value;

use crate::Cell;

/// Keys and sections that are looked up at each use. The relay cuts what it no longer allows.
const LIVE: &[&str] = &[
    "network.allow",
    "network.deny",
    "network.publish",
    "network.pin",
    "git",
    "network.exceptions",
    "grants",
    "checkpoint.auto",
    "tools",
    "hooks.stop",
    "limits.idle",
];

/// The policy keys that differ, by how the cell can follow them.
#[derive(Default)]
pub struct Difference {
    /// The keys that the running cell can follow.
    pub live: Vec<String>,
    /// The keys that only a new cell can follow.
    pub relaunch: Vec<String>,
    pub(super) openings: Vec<GrantedPath>,
}

impl Difference {
    /// Compares the policy of `cell` with `next`. `granted` is the one access by which the two
    /// differ, if that is so.
    pub fn between(cell: &Cell, next: &Policy, granted: Option<&Access>) -> Self {
        let now = cell.policy();
        let (before, after) = (now.to_json(), next.to_json());
        let live_mounts = cell.features().live_mounts;
        let mut file = granted.filter(|_| live_mounts).and_then(|access| hidden_file(cell, access));
        let opens_file = file.is_some();
        // The cell's authority can vouch only for the hosts that it was made for.
        let same_hosts_are_ruled = now.ruled_hosts() == next.ruled_hosts();
        let mut difference = Self::default();
        for key in changed_keys(&before, &after) {
            let section = key.split('.').next().unwrap_or_default();
            let openings = match key.split_once('.') {
                _ if LIVE.contains(&&*key) || LIVE.contains(&section) => Some(Vec::new()),
                // No job can be running under a role that is new.
                Some(("roles", name)) if before["roles"][name].is_null() => Some(Vec::new()),
                Some(("network", "rules")) if same_hosts_are_ruled => Some(Vec::new()),
                Some(("secrets", name))
                    if without_rules(&before, name) == without_rules(&after, name) =>
                {
                    Some(Vec::new())
                }
                Some(("paths", _)) if opens_file => Some(file.take().into_iter().collect()),
                None if key == "mount" && live_mounts => added_trees(cell, &now, next),
                _ => None,
            };
            match openings {
                Some(openings) => {
                    difference.openings.extend(openings);
                    difference.live.push(key);
                }
                None => difference.relaunch.push(key),
            }
        }
        if !same_hosts_are_ruled && before["network"]["rules"] == after["network"]["rules"] {
            difference.relaunch.push("network.rules".into());
        }
        // Work must not be able to change a policy file, and the guard protects them at the start.
        let is_exposed =
            |file: &&std::path::PathBuf| !now.files.contains(file) && cell.work_could_change(file);
        if next.files.iter().any(|file| is_exposed(&file)) {
            difference.relaunch.push("extends".into());
        }
        if before["env"] == after["env"] && !cell.has_env_of(next) {
            difference.relaunch.push("env.files".into());
        }
        difference
    }

    /// Whether the cell has nothing to follow.
    pub fn is_empty(&self) -> bool {
        self.live.is_empty() && self.relaunch.is_empty()
    }
}

/// The keys of one secret in `policy`, but for its rules, which the broker looks up at each use.
fn without_rules(policy: &Value, secret: &str) -> Value {
    let mut keys = policy["secrets"][secret].clone();
    keys.as_object_mut().map(|keys| keys.remove("rules"));
    keys
}

/// To the depth of `section.key`.
fn changed_keys(before: &Value, after: &Value) -> Vec<String> {
    let names = |one: &Value, other: &Value| -> BTreeSet<String> {
        let tables = [one, other].into_iter().filter_map(Value::as_object);
        let names = tables.flat_map(|table| table.keys());
        names.filter(|&name| one[name] != other[name]).cloned().collect()
    };
    let mut keys = Vec::new();
    for section in names(before, after) {
        let within = names(&before[&section], &after[&section]);
        keys.extend(within.iter().map(|name| format!("{section}.{name}")));
        keys.extend(within.is_empty().then_some(section));
    }
    keys
}

/// A file that is readable now has a read-only cover or none, and neither can change in place.
fn hidden_file(cell: &Cell, access: &Access) -> Option<GrantedPath> {
    let Access::Path { path, writable } = access else { return None };
    let is_hidden = path.starts_with(&cell.places().workspace)
        && cell.walls.consult(|guard| guard.masked().any(|masked| masked == path));
    is_hidden.then(|| GrantedPath::File { path: path.clone(), writable: *writable })
}

/// None unless the new mounts only add to what work has.
fn added_trees(cell: &Cell, now: &Policy, next: &Policy) -> Option<Vec<GrantedPath>> {
    let mode_next = |host: &Path, guest: &Path| {
        next.mounts.iter().find(|it| it.host == host && it.guest == guest).map(|it| it.mode)
    };
    let is_kept = |old: &hotcell_policy::Mount| {
        let mode = mode_next(&old.host, &old.guest);
        mode == Some(old.mode) || (old.mode == Mode::Ro && mode == Some(Mode::Rw))
    };
    if !now.mounts.iter().all(is_kept) {
        return None;
    }
    let added = next.mounts.iter().filter(|mount| !now.mounts.contains(mount));
    let trees = added.map(|mount| {
        let (host, guest, writable) =
            (mount.host.clone(), mount.guest.clone(), mount.mode == Mode::Rw);
        let takes_nothing = match cell.walls.consult(|guard| guard.shown_at(&guest)) {
            Some((shown, was_writable)) => shown == host && writable >= was_writable,
            None => true,
        };
        (takes_nothing && mount.mode != Mode::Cow).then_some(GrantedPath::Tree(Exposed {
            host,
            guest,
            is_searched: false,
            writable,
        }))
    });
    trees.collect()
}
