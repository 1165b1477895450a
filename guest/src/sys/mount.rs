//! Changes the attributes of mounts with `mount_setattr`.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::mount::{MountAttrFlags, MountPropagationFlags};

#[derive(Clone, Copy)]
pub struct MountChange {
    pub set: MountAttrFlags,
    /// Empty leaves it as it is.
    pub propagation: MountPropagationFlags,
    /// Whether the mounts beneath change too.
    pub recursive: bool,
}

/// `mount_setattr`, from Linux 5.12.
pub fn change_mount(mount: impl AsFd, change: MountChange) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: change.set.bits().into(),
        attr_clr: 0,
        propagation: change.propagation.bits().into(),
        userns_fd: 0,
    };
    set_attributes(mount, attributes, change.recursive)
}

/// For this mount alone, and none of its copies.
pub fn make_writable(mount: impl AsFd) -> io::Result<()> {
    let attr_clr = MountAttrFlags::MOUNT_ATTR_RDONLY.bits().into();
    let attributes = libc::mount_attr { attr_set: 0, attr_clr, propagation: 0, userns_fd: 0 };
    set_attributes(mount, attributes, false)
}

fn set_attributes(
    mount: impl AsFd,
    attributes: libc::mount_attr,
    recursive: bool,
) -> io::Result<()> {
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the kernel only reads the empty string and `attributes`, whose size it is given.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_fd().as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const attributes,
            size_of_val(&attributes),
        )
    };
    super::checked(result).map(drop)
}
