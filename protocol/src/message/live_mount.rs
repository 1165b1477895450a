//! Describes a mount that a grant adds to a running cell.

use bincode::{Decode, Encode};

use super::Shields;
use crate::WirePath;

/// A host tree for a running native cell. The mount itself is a descriptor, which the brain has
/// sent beforehand against the direction of the hands' output, a socket.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct LiveMount {
    /// Where the tree appears, under the rules of [`super::Mount`]. Mounts that lie beneath it stay
    /// in sight.
    pub target: WirePath,
    /// Whether work may change the tree.
    pub writable: bool,
    /// The device of the tree's top, by which the hands check that they got the right tree.
    pub device: u64,
    /// The inode of the tree's top, for the same check.
    pub inode: u64,
    /// The covers in the tree stand before work can see it. All are applied even if the mount
    /// fails.
    pub shields: Shields,
}
