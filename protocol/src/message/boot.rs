//! Describes a native cell, which the hands build from namespaces and mounts.

use bincode::{Decode, Encode};

use super::{Limits, Mechanisms, Surroundings};
use crate::WirePath;

/// Where work finds the hands' program, unless an image has its own. The cell's git runs it.
pub const HANDS_PROGRAM: &str = "/run/hotcell-hands";

/// A cell, as the hands are to build it. They add `/proc`, `/dev`, `/dev/shm`,
/// `/tmp`, `/var/tmp` and [`super::PUBLISHED`] themselves, before `mounts`.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Plan {
    /// The hands attach these in their order, so a parent comes before what lies beneath it.
    pub mounts: Vec<Mount>,
    /// What all the work of the cell may use together.
    pub limits: Limits,
    /// Whether the cell may start without a working Landlock.
    pub landlock_optional: bool,
    /// The hands end the cell after this long without a frame.
    pub silence_ms: u64,
    /// The host folder that [`super::StateOp`] works in. Work cannot reach it.
    pub state: Option<WirePath>,
    /// The host folder of the cell's drafts. Without one the gate asks nothing, since the cell
    /// works on copies.
    pub drafts: Option<WirePath>,
    /// Where the workspace and the home folder are.
    pub surroundings: Surroundings,
}

/// One thing that appears in the cell's file system.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Mount {
    /// Where it appears: an absolute path, with no symlink on the way. The place is made if it lies
    /// in the cell's root, its temporary folders or a `Home`, and must exist elsewhere.
    pub target: WirePath,
    /// What appears there.
    pub source: Source,
}

/// Says what a [`Mount`] shows. Host paths are absolute, with no symlink on the way.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Source {
    /// A host file or folder, with the mounts beneath it.
    Bind {
        /// The file or folder on the host.
        path: WirePath,
        /// Whether work may change it.
        writable: bool,
    },
    /// A writable folder that earlier cells had, so its content is hostile:
    /// what stands in the way of a mount is moved aside.
    Home {
        /// The folder on the host.
        path: WirePath,
    },
    /// A copy-on-write view of a host folder. Where the kernel refuses one, the folder is read-only
    /// and the reply has a note.
    Overlay {
        /// The folder that work sees, and never changes.
        lower: WirePath,
        /// The host folder that takes work's changes.
        upper: WirePath,
        /// The kernel's scratch folder, on the same file system as `upper`.
        work: WirePath,
    },
    /// A read-only file that belongs to the cell's user.
    File {
        /// The bytes of the file.
        content: Vec<u8>,
    },
    /// A symbolic link, which takes no mount.
    Symlink {
        /// The link's target.
        to: WirePath,
    },
    /// A character device of the host, which work may read, write and control.
    Device(DeviceFile),
}

/// A device file that the brain has checked.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct DeviceFile {
    /// Where the hands find it.
    pub path: WirePath,
    /// The major and minor number that it must have.
    pub number: u64,
}

/// The walls that were really built.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Enforcement {
    /// The Landlock ABI in use, if any.
    pub landlock: Option<u32>,
    /// What enforces each limit.
    pub limits: Mechanisms,
    /// Sentences on what differs from the plan.
    pub notes: Vec<String>,
}
