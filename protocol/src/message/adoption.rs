//! Describes a container, which an engine builds and the hands only check.

use bincode::{Decode, Encode};

use super::{DeviceFile, Limits, Surroundings};
use crate::WirePath;

/// In a container, the folder for the hands' own things. Work is kept out of it.
pub const HANDS_FOLDER: &str = "/.hotcell";

/// Named pipes in `PUBLISHED`, to the hands and from them. Hands that find them in a container
/// take them for their standard input and output.
pub const SHORTCUT: [&str; 2] = ["to-hands", "from-hands"];

/// The exit status of hands that find a [`SHORTCUT`] with no brain at its end. The engine then
/// shows them our files from another kernel.
pub const UNSHARED: u8 = 121;

/// A container, as its engine was told to make it. The hands serve only if that is what they find.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Adoption {
    /// Every mount that the container must have, beside the engine's usual ones.
    pub mounts: Vec<Expected>,
    /// The host's devices that the container must have, and work may use.
    pub devices: Vec<DeviceFile>,
    /// The limits, with the defaults filled in. The watchdog stands in for any that the engine did
    /// not set.
    pub limits: Limits,
    /// Whether the cell may start without a working Landlock.
    pub landlock_optional: bool,
    /// The hands end the cell after this long without a frame.
    pub silence_ms: u64,
    /// The folder in the container that [`super::StateOp`] works in.
    pub state: Option<WirePath>,
    /// The folder of the cell's drafts, in the container. See [`super::Plan::drafts`].
    pub drafts: Option<WirePath>,
    /// Where the workspace and the home folder are.
    pub surroundings: Surroundings,
}

/// A mount that the hands must find in the container.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Expected {
    /// Where the mount is, as the container sees it.
    pub path: WirePath,
    /// What work may do with the mount.
    pub reach: Reach,
    /// The device and inode of what is mounted, where it is the host's.
    pub identity: Option<(u64, u64)>,
}

/// Says what work may do with a mount of a container.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub enum Reach {
    /// Work may read and change it.
    Writable,
    /// Work may read it, and not change it.
    ReadOnly,
    /// It is read-only, and does not open.
    Hidden,
    /// It lies beneath a hidden folder.
    Unreachable,
    /// It is an image's volume. It need not be there, and work may not write to it.
    Tolerated,
}
