//! Variables that fit a toolchain to any cell. The policy's own are laid over them.

use std::ffi::OsString;

use hotcell_policy::Policy;

/// The share of the memory limit at which Go collects garbage harder. The rest is for what its
/// runtime does not count, and for the cell's other processes.
const GO_SHARE: (u64, u64) = (3, 4);

pub fn variables(policy: &Policy) -> impl Iterator<Item = (OsString, OsString)> {
    // uv's cache and the workspace are two mounts, and no link leads from one to the other.
    let uv = ("UV_LINK_MODE", "copy".to_owned());
    // Go asks the system for no limit on memory.
    let go = |bytes: u64| ("GOMEMLIMIT", (bytes / GO_SHARE.1 * GO_SHARE.0).to_string());
    let all = [uv].into_iter().chain(policy.limits.memory.map(go));
    all.map(|(name, value)| (name.into(), value.into()))
}
