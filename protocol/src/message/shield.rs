//! Describes the covers that hide private paths from work, and show it its own drafts.

use bincode::{Decode, Encode};

use super::Interests;
use crate::WirePath;

/// The read-only folder of the cell that holds the files of [`Shields::publish`].
pub const PUBLISHED: &str = "/run/hotcell";

/// A change to what is covered. The fields apply in their order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
pub struct Shields {
    /// Paths whose [mask](Cover::is_mask) comes off. Other covers last for the cell's life.
    pub lift: Vec<WirePath>,
    /// Raising a shield that still stands does nothing, and a path that does
    /// not exist is passed over.
    pub raise: Vec<Shield>,
    /// File names in [`PUBLISHED`] with their content, each replaced atomically.
    pub publish: Vec<(String, Vec<u8>)>,
    /// What the gate asks about from now on, if that has changed.
    pub interests: Option<Interests>,
}

impl Shields {
    /// Whether applying it would change nothing.
    pub fn is_empty(&self) -> bool {
        self.lift.is_empty()
            && self.raise.is_empty()
            && self.publish.is_empty()
            && self.interests.is_none()
    }
}

/// Work can neither rename nor remove a shielded path, or any folder above it, unless the cover is
/// a draft.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Shield {
    /// An absolute path in the cell, with no symlink above it. A symlink at the path itself is not
    /// followed: it is only pinned, unless the cover is a draft.
    pub path: WirePath,
    /// What work finds at the path.
    pub cover: Cover,
}

/// Says what work finds at a shielded path.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Cover {
    /// Every access fails. A file looks like a device.
    Hide,
    /// Every access fails, but the path looks like a regular file with this metadata, so that git
    /// takes a tracked file for unchanged.
    Decoy {
        /// The length that the file seems to have.
        size: u64,
        /// When it seems to have been changed, in seconds since 1970.
        mtime: i64,
        /// Whether it seems to be executable.
        executable: bool,
    },
    /// The file of this name in the cell's folder of drafts takes the file's place.
    Draft(String),
    /// Only the name is held in place.
    Pin,
    /// A read-only file with this content takes the file's place.
    StandIn {
        /// The bytes that work reads.
        content: Vec<u8>,
        /// Whether work may run the file.
        executable: bool,
    },
    /// A read-only file that has nothing of the private one takes its place, so that programs can
    /// copy and search the tree.
    Notice(Notice),
}

/// The comments that work reads in the place of a private file.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Notice {
    /// It starts with [`Self::MARK`].
    pub text: Vec<u8>,
    /// If git tracks the file, the text is cut or padded to this size from its index.
    pub tracked_size: Option<u64>,
    /// When the file seems to have been changed, in seconds since 1970.
    pub mtime: i64,
    /// Whether it seems to be executable.
    pub executable: bool,
}

impl Notice {
    /// The first words of every notice.
    pub const MARK: &str = "# hotcell withholds";

    /// The length of the file.
    pub fn size(&self) -> u64 {
        self.tracked_size.unwrap_or(self.text.len() as u64)
    }

    /// The file's first MiB. The rest is a hole.
    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = self.text.clone();
        bytes.resize(self.size().min(1 << 20) as usize, b'\n');
        bytes
    }
}

impl Cover {
    /// Whether it keeps the content of the path from the cell.
    pub fn is_mask(&self) -> bool {
        *self != Self::Pin
    }
}
