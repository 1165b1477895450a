//! Takes over a cell that an engine built. The hands are its PID 1, with no capability, so they
//! can only check the walls, and refuse to serve behind wrong ones.

mod mounts;

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hotcell_protocol::message::{Adoption, HANDS_FOLDER, Reach};
use rustix::fs::{CWD, Mode, OFlags, open};
use rustix::process;

use crate::boot::{Built, checked_device};
use crate::processes::read_at;

/// Checks the container against `adoption`, and opens what PID 1 needs of it.
pub fn check(adoption: &Adoption) -> Result<Built> {
    check_process()?;
    mounts::check(&adoption.mounts)?;
    let handle = |path: &Path, flags| -> Result<OwnedFd> {
        open(path, flags | OFlags::CLOEXEC, Mode::empty())
            .with_context(|| format!("cannot open {}", path.display()))
    };
    let folder = |path: &hotcell_protocol::WirePath| handle(path.as_path(), OFlags::PATH);
    let writable = adoption.mounts.iter().filter(|mount| mount.reach == Reach::Writable);
    let writable =
        writable.map(|mount| mount.path.as_path()).filter(|path| !path.starts_with(HANDS_FOLDER));
    Ok(Built {
        shielding: None,
        writable: writable.map(|path| handle(path, OFlags::PATH)).collect::<Result<_>>()?,
        devices: (adoption.devices.iter())
            .map(|device| checked_device(folder(&device.path)?, device))
            .collect::<Result<_>>()?,
        proc: handle("/proc".as_ref(), OFlags::PATH)?,
        state: adoption.state.as_ref().map(folder).transpose()?,
        drafts: adoption.drafts.as_ref().map(folder).transpose()?,
        notes: Vec::new(),
    })
}

fn check_process() -> Result<()> {
    ensure!(process::getpid().is_init(), "the hands are not the container's first process");
    let status = read_at(CWD, "/proc/self/status").context("the container has no /proc")?;
    let sets = status.lines().filter_map(|line| line.strip_prefix("Cap")?.split_once(":\t"));
    ensure!(
        sets.map(|(_, bits)| u64::from_str_radix(bits, 16)).all(|bits| bits == Ok(0)),
        "the container has capabilities"
    );
    // Some kernels put idle tunnel devices into every network namespace, so only routes tell.
    let routes = |name| read_at(CWD, &format!("/proc/self/net/{name}")).unwrap_or_default();
    let leads_out = routes("route").lines().skip(1).any(|route| !route.starts_with("lo\t"))
        || routes("ipv6_route").lines().any(|route| !route.ends_with(" lo"));
    ensure!(!leads_out, "the container has a network");
    Ok(())
}
