use bincode::{Decode, Encode};

use super::Shields;
use crate::WirePath;

/// A host tree for a running native cell. The mount itself is a descriptor, which the brain has
/// sent beforehand against the direction of the hands' output, a socket.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Graft {
    /// As in [`super::Mount`]. Mounts that lie beneath it stay in sight.
    pub target: WirePath,
    pub writable: bool,
    /// Of the tree's top.
    pub device: u64,
    pub inode: u64,
    /// Those in the tree stand before work can see it. All are applied even if the graft fails.
    pub shields: Shields,
}
