//! What a checkpoint has at one path.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::Digest;

/// What a folder's manifest says of one name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Entry {
    /// A regular file.
    File {
        /// Its permission bits.
        mode: u32,
        /// Its length in bytes.
        size: u64,
        /// The object that has its bytes.
        content: Digest,
    },
    /// A symlink, which is never followed.
    Symlink {
        /// The text of the link.
        target: OsString,
    },
    /// A folder, which may be empty.
    Folder {
        /// Its permission bits.
        mode: u32,
        /// The manifest that lists what is in it.
        sealed: Sealed,
    },
    /// Something that was there, and that the checkpoint does not hold.
    LeftOut(Why),
}

/// Why a checkpoint does not hold something.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Why {
    /// It is a `.git`.
    Git,
    /// Git ignores it.
    Ignored,
    /// It is a private path, or was one under another name.
    Private,
    /// It is over `checkpoint.max_file`.
    TooLarge,
    /// It lies too deep, or its path is too long.
    TooDeep,
    /// It is a socket, a FIFO or a device.
    Special,
    /// The user may not read it.
    Unreadable,
    /// It kept changing while it was read.
    Unstable,
    /// Its bytes could not be stored, as on a full disk.
    Unkept,
}

/// A folder whose manifest has been written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sealed {
    /// The object that lists the folder's entries, or its parts.
    pub manifest: Digest,
    /// What lies beneath the folder, at any depth.
    pub totals: Totals,
}

/// What a tree holds, in sum.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    /// How many files and symlinks it holds.
    pub files: u64,
    /// How many paths it leaves out.
    pub left_out: u64,
    /// How many bytes its files have.
    pub size: u64,
}

impl Why {
    /// Returns the word that manifests and results have for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Git => "git",
            Self::Ignored => "ignored",
            Self::Private => "private",
            Self::TooLarge => "too_large",
            Self::TooDeep => "too_deep",
            Self::Special => "special",
            Self::Unreadable => "unreadable",
            Self::Unstable => "unstable",
            Self::Unkept => "unkept",
        }
    }
}

impl Entry {
    /// Says whether it is a folder that the checkpoint holds.
    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    /// Says why it is left out, if it is.
    pub fn left_out(&self) -> Option<Why> {
        if let Self::LeftOut(why) = self { Some(*why) } else { None }
    }

    /// Returns its length, if it is a file.
    pub fn size(&self) -> Option<u64> {
        if let Self::File { size, .. } = self { Some(*size) } else { None }
    }

    /// Returns the digest of its bytes, if it is a file.
    pub fn content(&self) -> Option<Digest> {
        if let Self::File { content, .. } = self { Some(*content) } else { None }
    }

    /// Returns the word that manifests and results have for its kind.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::File { .. } => "file",
            Self::Symlink { .. } => "symlink",
            Self::Folder { .. } => "folder",
            Self::LeftOut(_) => "left_out",
        }
    }

    /// Says whether two entries are the same, without regard to what is in a folder.
    pub fn alike(a: Option<&Self>, b: Option<&Self>) -> bool {
        match (a, b) {
            (Some(Self::Folder { mode: a, .. }), Some(Self::Folder { mode: b, .. })) => a == b,
            _ => a == b,
        }
    }

    pub(super) fn totals(&self) -> Totals {
        match self {
            Self::File { size, .. } => Totals { files: 1, left_out: 0, size: *size },
            Self::Symlink { .. } => Totals { files: 1, ..Totals::default() },
            Self::Folder { sealed, .. } => sealed.totals,
            Self::LeftOut(_) => Totals { left_out: 1, ..Totals::default() },
        }
    }
}

impl std::iter::Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            files: a.files.saturating_add(b.files),
            left_out: a.left_out.saturating_add(b.left_out),
            size: a.size.saturating_add(b.size),
        })
    }
}
