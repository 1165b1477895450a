use bincode::{Decode, Encode};

use crate::WirePath;

/// The read-only folder of the cell that holds the files of [`Shields::publish`].
pub const PUBLISHED: &str = "/run/hotcell";

/// A change to what is hidden or read-only. The fields apply in their order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
pub struct Shields {
    /// Paths whose [mask](Cover::is_mask) comes off. Other covers last for the cell's life.
    pub lift: Vec<WirePath>,
    /// Raising a shield that still stands does nothing, and a path that does
    /// not exist is passed over.
    pub raise: Vec<Shield>,
    /// File names in [`PUBLISHED`] with their content, each replaced atomically.
    pub publish: Vec<(String, Vec<u8>)>,
}

impl Shields {
    pub fn is_empty(&self) -> bool {
        self.lift.is_empty() && self.raise.is_empty() && self.publish.is_empty()
    }
}

/// Work can neither rename nor remove a shielded path, or any folder above it.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Shield {
    /// Absolute in the cell, with no symlink above it. A symlink at the path
    /// itself is not followed: it is only pinned, whatever the cover.
    pub path: WirePath,
    pub cover: Cover,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Cover {
    /// Every access fails. A file looks like a device.
    Hide,
    /// As `Hide`, but it looks like a regular file with this metadata, so that
    /// git takes a tracked file for unchanged.
    Decoy {
        size: u64,
        mtime: i64,
        executable: bool,
    },
    ReadOnly,
    /// Only the name is held in place.
    Pin,
    /// A read-only file with this content takes the file's place.
    StandIn {
        content: Vec<u8>,
        executable: bool,
    },
}

impl Cover {
    /// Whether it keeps the content of the path from the cell.
    pub fn is_mask(&self) -> bool {
        !matches!(self, Self::ReadOnly | Self::Pin)
    }
}
