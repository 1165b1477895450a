//! A host tree for a cell that is running.
//!
//! PID 1 has dropped the host's mounts and cannot get one back by itself. The brain starts a
//! *lender* outside the cell, which copies the one tree that it is told to, sends that copy to
//! PID 1 and exits. PID 1 covers the tree on the stage, and moves it into the cell in one step.

use std::ffi::OsString;
use std::io::stdout;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hotcell_protocol::message::{Fault, FaultKind, Graft, Shields};
use nix::sched::CloneFlags;
use rustix::fs::fstat;
use rustix::net::RecvFlags;

use super::Shielding;
use super::root::Region;
use super::tree::{self, Access};
use crate::fault::OrFault;
use crate::hands::Hands;
use crate::keeper::enter_namespaces;
use crate::rights;

/// The lender's life. Its standard output is the brain's end of the hands' output.
pub fn lend(mut arguments: impl Iterator<Item = OsString>) -> Result<()> {
    let (Some(mode), Some(path)) = (arguments.next(), arguments.next()) else {
        bail!("a mode and a path are needed");
    };
    // Only mounts of one's own namespace can be copied.
    enter_namespaces(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    let access = if mode == "rw" { Access::ReadWrite } else { Access::ReadOnly };
    let tree = tree::of_host(path.as_ref(), access)?;
    rights::send(stdout(), [tree.as_fd()], &[]).context("cannot pass the mount to the cell")?;
    Ok(())
}

/// The outer error is a shield that could not be raised. After the inner one the cell is as it was.
pub fn graft(hands: &Hands, graft: &Graft) -> Result<Result<(), Fault>, Fault> {
    let Some(shielding) = &hands.shielding else {
        return Ok(Err(Fault::new(FaultKind::Unsupported, "a container's mounts cannot change")));
    };
    let shielding = &mut shielding.borrow_mut();
    let attached = attach(hands, shielding, graft);
    shielding.apply(&graft.shields).or_fault(FaultKind::Mount)?;
    Ok(attached
        .with_context(|| format!("cannot mount {}", graft.target))
        .or_fault(FaultKind::Mount))
}

fn attach(hands: &Hands, shielding: &mut Shielding, graft: &Graft) -> Result<()> {
    let tree = last_lent().context("no mount came")?;
    let top = fstat(&tree)?;
    ensure!((top.st_dev, top.st_ino) == (graft.device, graft.inode), "it was swapped for another");
    let target = graft.target.as_path();
    let region = if graft.writable { Region::Shared } else { Region::ReadOnly };
    shielding.root_mut().dock(target, &tree, region)?;
    let prepared = prepare(hands, shielding, &tree, target, graft);
    let root = shielding.root_mut();
    let moved = prepared.and_then(|()| root.undock(&tree, hands.leases.any_read_only()));
    moved.inspect_err(|_| root.abandon_dock())
}

fn prepare(
    hands: &Hands,
    shielding: &mut Shielding,
    tree: &OwnedFd,
    target: &Path,
    graft: &Graft,
) -> Result<()> {
    shielding.root_mut().carry_inner_mounts()?;
    let within = graft.shields.raise.iter().filter(|it| it.path.as_path().starts_with(target));
    shielding.apply(&Shields { raise: within.cloned().collect(), ..Shields::default() })?;
    if graft.writable {
        hands.confinement.allow_writing(tree)?;
        // These were confined ahead of time, without that rule.
        hands.leases.drop_spare(hands);
        hands.limiter.disks.mounts_changed();
    }
    // A read-only one has a namespace of its own, which a writable mount must not reach.
    hands.workers.retire();
    Ok(())
}

/// An earlier one is of a graft that the brain gave up.
fn last_lent() -> Option<OwnedFd> {
    std::iter::from_fn(|| rights::receive(stdout(), RecvFlags::DONTWAIT).ok().map(|[tree]| tree))
        .last()
}
