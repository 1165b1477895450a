//! Steps that set a process apart: entering new namespaces, and refusing to be traced.

use std::fs;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use rustix::process::{self, DumpableBehavior};

/// Enters new `namespaces`. They must include a user namespace, where the user keeps the same ids.
pub fn enter(namespaces: CloneFlags) -> Result<()> {
    let (uid, gid) = (process::geteuid().as_raw(), process::getegid().as_raw());
    unshare(namespaces).map_err(std::io::Error::from).context("cannot make a user namespace")?;
    for (file, content) in [
        ("setgroups", "deny".to_owned()),
        ("uid_map", format!("{uid} {uid} 1")),
        ("gid_map", format!("{gid} {gid} 1")),
    ] {
        fs::write(format!("/proc/self/{file}"), content)
            .with_context(|| format!("cannot write the {file} of a new user namespace"))?;
    }
    Ok(())
}

/// Keeps work from tracing us or opening our descriptors, Landlock or not.
pub fn refuse_tracing() -> rustix::io::Result<()> {
    // Before Linux 6.4, rustix learns this once from /proc/self/auxv, which the next step closes.
    let _ = rustix::param::page_size();
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
}
