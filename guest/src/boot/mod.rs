//! Builds the cell's file system.
//!
//! The root of the mount namespace is the *stage*, a tmpfs that holds the
//! hands' own things. The cell's root is one folder of it, and PID 1 changes
//! root into that, keeping descriptors to the rest. Work has no capability to
//! change root back.

mod builtin;
mod live_mount;
mod pins;
mod root;
mod shielding;
mod stage;
mod tree;

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hotcell_protocol::message::{DeviceFile, Mount, Plan, Source};
use rustix::process::{chdir, chroot, fchdir};

pub use self::live_mount::{add_mount, run_mount_helper};
use self::root::{Region, Root};
pub use self::shielding::Shielding;
use self::stage::Stage;
use self::tree::Access;
use crate::limits::Limiter;

pub struct Built {
    /// Absent where the hands cannot mount.
    pub shielding: Option<Shielding>,
    /// The mounts that work may write to.
    pub writable: Vec<OwnedFd>,
    /// The host's devices that the policy gives to work.
    pub devices: Vec<OwnedFd>,
    /// The `/proc` of PID 1.
    pub proc: OwnedFd,
    /// The folder of the workflow state, on the stage.
    pub state: Option<OwnedFd>,
    /// The folder of the drafts, which work cannot reach either.
    pub drafts: Option<OwnedFd>,
    pub notes: Vec<String>,
}

pub fn build(plan: &Plan, limiter: &Limiter) -> Result<Built> {
    let mut root = Root::new(Stage::new()?)?;
    let proc = builtin::mount_all(&mut root, limiter.tmp_bytes())?;
    for (name, content) in limiter.sizes.cgroup_files() {
        let file = root.stage.file(content.as_bytes())?;
        root.attach(&Path::new("/sys/fs/cgroup").join(name), file, Region::ReadOnly)?;
    }
    let (mut notes, mut devices) = (Vec::new(), Vec::new());
    for mount in &plan.mounts {
        attach(&mut root, mount, &mut notes, &mut devices)
            .with_context(|| format!("cannot mount {}", mount.target))?;
    }
    let state = plan.state.as_ref().map(|folder| keep_on_stage(&mut root, folder.as_path()));
    let state = state.transpose().context("cannot mount the workflow state")?;
    let drafts = plan.drafts.as_ref().map(|folder| keep_on_stage(&mut root, folder.as_path()));
    let drafts = drafts.transpose().context("cannot mount the folder of drafts")?;
    let writable = root.take_writable();
    root.stage.leave_host().context("cannot leave the host's file system")?;
    fchdir(root.fd())
        .and_then(|()| chroot("."))
        .and_then(|()| chdir("/"))
        .context("cannot enter the cell's root")?;
    let mut shielding = Shielding::new(root, drafts.as_ref().map(OwnedFd::try_clone).transpose()?);
    shielding.apply(&builtin::kernel_secrets())?;
    shielding.root_mut().seal().context("cannot make the cell's root read-only")?;
    Ok(Built { shielding: Some(shielding), writable, devices, proc, state, drafts, notes })
}

/// Returns `node` if it is the device that the brain has judged.
pub fn checked_device(node: OwnedFd, device: &DeviceFile) -> Result<OwnedFd> {
    let number = rustix::fs::fstat(&node)?.st_rdev;
    let is_it = root::kind_of(&node)?.is_char_device() && number == device.number;
    ensure!(is_it, "{} is not the device that the policy names", device.path);
    Ok(node)
}

fn keep_on_stage(root: &mut Root, folder: &Path) -> Result<OwnedFd> {
    let mount = tree::of_host(folder, Access::ReadWrite)?;
    root.stage.keep(&mount, true)?;
    Ok(mount)
}

fn attach(
    root: &mut Root,
    mount: &Mount,
    notes: &mut Vec<String>,
    devices: &mut Vec<OwnedFd>,
) -> Result<()> {
    let target = mount.target.as_path();
    let (tree, region) = match &mount.source {
        Source::Bind { path, writable: true } => {
            (tree::of_host(path.as_path(), Access::ReadWrite)?, Region::Shared)
        }
        Source::Bind { path, writable: false } => {
            (tree::of_host(path.as_path(), Access::ReadOnly)?, Region::ReadOnly)
        }
        Source::Home { path } => (tree::of_host(path.as_path(), Access::ReadWrite)?, Region::Own),
        Source::Overlay { lower, upper, work } => {
            match tree::overlay(lower.as_path(), upper.as_path(), work.as_path()) {
                Ok(overlay) => (overlay, Region::Own),
                Err(cause) => {
                    notes.push(format!(
                    "{lower} is read-only in this cell, because the kernel refused a copy-on-write \
                     view of it ({cause:#}); a mount beneath it is the usual reason."
                ));
                    (tree::of_host(lower.as_path(), Access::ReadOnly)?, Region::ReadOnly)
                }
            }
        }
        Source::File { content } => (root.stage.file(content)?, Region::ReadOnly),
        Source::Device(device) => {
            let node = tree::of_host(device.path.as_path(), Access::Device)?;
            devices.push(checked_device(node.try_clone()?, device)?);
            (node, Region::ReadOnly)
        }
        Source::Symlink { to } => return root.symlink(target, to.as_path()),
    };
    root.attach(target, tree, region)
}
