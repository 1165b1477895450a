//! Adds a tree of the host to a cell that is running.
//!
//! PID 1 has dropped the host's mounts and cannot get one back by itself. The brain starts a *mount
//! helper* outside the cell and waits for it. The helper copies the one tree that it is told to,
//! sends that copy to PID 1 as a descriptor, and exits. PID 1 covers the tree on the stage, moves
//! it into the cell in one step, and closes the descriptor.

use std::ffi::OsString;
use std::io::stdout;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, bail, ensure};
use hotcell_protocol::descriptors;
use hotcell_protocol::message::{LiveMount, Shields};
use nix::sched::CloneFlags;
use rustix::fs::fstat;
use rustix::net::{RecvFlags, SendFlags};

use super::root::Region;
use super::shielding::Shielding;
use super::tree::{self, Access};
use crate::namespaces;

/// The mount helper's life. Its standard output is the brain's end of the hands' output.
pub fn run_mount_helper(mut arguments: impl Iterator<Item = OsString>) -> Result<()> {
    let (Some(mode), Some(path)) = (arguments.next(), arguments.next()) else {
        bail!("a mode and a path are needed");
    };
    // Only mounts of one's own namespace can be copied.
    namespaces::enter(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    let access = if mode == "rw" { Access::ReadWrite } else { Access::ReadOnly };
    let tree = tree::of_host(path.as_ref(), access)?;
    descriptors::send(stdout(), [tree.as_fd()], &[], SendFlags::empty())
        .context("cannot pass the mount to the cell")?;
    Ok(())
}

/// Attaches the tree that the mount helper has sent. `admit` runs once the tree's covers stand and
/// before work can see it. After an error the cell's mounts are as they were.
pub fn add_mount(
    shielding: &mut Shielding,
    mount: &LiveMount,
    has_read_only_work: bool,
    admit: impl FnOnce(&OwnedFd) -> Result<()>,
) -> Result<()> {
    let tree = last_sent().context("no mount came")?;
    let top = fstat(&tree)?;
    ensure!((top.st_dev, top.st_ino) == (mount.device, mount.inode), "it was swapped for another");
    let region = if mount.writable { Region::Shared } else { Region::ReadOnly };
    shielding.root_mut().begin_pending(mount.target.as_path(), &tree, region)?;
    let prepared = cover(shielding, mount).and_then(|()| admit(&tree));
    let root = shielding.root_mut();
    let moved = prepared.and_then(|()| root.commit_pending(&tree, has_read_only_work));
    moved.inspect_err(|_| root.abandon_pending())
}

fn cover(shielding: &mut Shielding, mount: &LiveMount) -> Result<()> {
    shielding.root_mut().carry_inner_mounts()?;
    let target = mount.target.as_path();
    let within = mount.shields.raise.iter().filter(|it| it.path.as_path().starts_with(target));
    shielding.apply(&Shields { raise: within.cloned().collect(), ..Shields::default() })
}

/// Any earlier tree in the socket belongs to a request that the brain gave up.
fn last_sent() -> Option<OwnedFd> {
    std::iter::from_fn(|| {
        descriptors::receive(stdout(), RecvFlags::DONTWAIT).ok().map(|[tree]| tree)
    })
    .last()
}
