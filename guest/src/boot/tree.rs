//! Makes detached mounts, and attaches them by descriptor.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags,
};

use crate::sys::{MountChange, change_mount};

#[derive(Clone, Copy)]
pub enum Access {
    ReadWrite,
    ReadOnly,
    /// Devices open, for writing too, but their owner cannot change their mode.
    Device,
}

impl Access {
    fn flags(self) -> MountAttrFlags {
        MountAttrFlags::MOUNT_ATTR_NOSUID
            | match self {
                Self::ReadWrite => MountAttrFlags::MOUNT_ATTR_NODEV,
                Self::ReadOnly => {
                    MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_RDONLY
                }
                Self::Device => MountAttrFlags::MOUNT_ATTR_RDONLY,
            }
    }
}

/// A copy of `path` beneath `folder`, with the mounts in it. An empty path means `folder` itself.
pub fn copy(folder: impl AsFd, path: &str, access: Access) -> io::Result<OwnedFd> {
    copy_with(folder, path, access, OpenTreeFlags::AT_RECURSIVE)
}

/// A copy of `what` without the mounts in it, unless they came from the host and so cannot be left out.
pub fn bare_copy(what: &OwnedFd) -> io::Result<OwnedFd> {
    copy_with(what, "", Access::ReadOnly, OpenTreeFlags::empty())
        .or_else(|_| copy(what, "", Access::ReadOnly))
}

fn copy_with(
    folder: impl AsFd,
    path: &str,
    access: Access,
    depth: OpenTreeFlags,
) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    let tree = mount::open_tree(folder, path, flags | depth)?;
    // Private, or what is mounted on the copy would show on the original.
    change_mount(
        &tree,
        MountChange {
            set: access.flags(),
            propagation: MountPropagationFlags::PRIVATE,
            recursive: true,
        },
    )?;
    Ok(tree)
}

pub fn of_host(path: &Path, access: Access) -> Result<OwnedFd> {
    copy(open_on_host(path)?, "", access).with_context(|| format!("cannot bind {}", path.display()))
}

/// The brain resolved the path, so a symlink on it was swapped in since.
fn open_on_host(path: &Path) -> Result<OwnedFd> {
    openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
        .with_context(|| format!("cannot open {}", path.display()))
}

/// A new file system. An option with an empty value is a flag.
pub fn fresh(kind: &str, options: &[(&str, &str)], flags: MountAttrFlags) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_set_string(&context, "source", kind)?;
    for &(key, value) in options {
        match value {
            "" => mount::fsconfig_set_flag(&context, key)?,
            _ => mount::fsconfig_set_string(&context, key, value)?,
        }
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        flags | MountAttrFlags::MOUNT_ATTR_NOSUID,
    )?)
}

pub fn tmpfs(options: &[(&str, &str)]) -> Result<OwnedFd> {
    fresh("tmpfs", options, Access::ReadWrite.flags()).context("cannot make a tmpfs")
}

pub fn overlay(lower: &Path, upper: &Path, work: &Path) -> Result<OwnedFd> {
    let layers = [open_on_host(lower)?, open_on_host(upper)?, open_on_host(work)?];
    // By descriptor, so that no comma or colon in a name is read as syntax.
    let [lower, upper, work] = layers.each_ref().map(hotcell_fs::handle_path);
    // Without `volatile`, unmounting syncs the whole disk.
    let options = [
        ("lowerdir", &*lower),
        ("upperdir", &upper),
        ("workdir", &work),
        ("userxattr", ""),
        ("volatile", ""),
        // With an index, the kernel refuses an upper while the last cell's idle mount of it is being taken apart.
        ("index", "off"),
    ];
    Ok(fresh("overlay", &options, Access::ReadWrite.flags())?)
}

pub fn attach(tree: impl AsFd, point: impl AsFd) -> rustix::io::Result<()> {
    let by_descriptor =
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    mount::move_mount(tree, "", point, "", by_descriptor)
}
