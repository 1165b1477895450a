use bincode::{Decode, Encode};

use super::Limits;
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
    /// Every mount but the engine's usual ones.
    pub mounts: Vec<Expected>,
    /// With the defaults filled in. The watchdog stands in for any that the engine did not set.
    pub limits: Limits,
    /// These three are as in `Plan`, but `state` is a path in the container.
    pub landlock_optional: bool,
    pub silence_ms: u64,
    pub state: Option<WirePath>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Expected {
    pub path: WirePath,
    pub reach: Reach,
    /// The device and inode of what is mounted, where it is the host's.
    pub identity: Option<(u64, u64)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub enum Reach {
    Writable,
    ReadOnly,
    /// Read-only, and it does not open.
    Hidden,
    /// Beneath a hidden folder.
    Unreachable,
    /// An image's volume. It need not be there, and work may not write to it.
    Tolerated,
}
