//! How the gates tell the brain who changed what in the workspace, so that it can be undone.
//!
//! A gate describes a path just [`Before`](Mark::Before) its work changes it, and again
//! [`After`](Mark::After). Whatever happens between the two is that work's doing. It appends these
//! [`Note`]s to a file in the folder of drafts, and waits for nobody. Where it cannot describe the
//! host's file itself, it has the brain do so with an [`Errand`].

use bincode::{Decode, Encode};

use crate::WirePath;

/// Stands for one call or job of a workspace. It is when that began, in microseconds since 1970.
pub type Author = u64;

/// In a cell's folder of drafts: a gate's notes are in files named by this, the [`Author`], a
/// hyphen and a number that counts from 0. The gate makes each when it has a note for it, and
/// never writes to an earlier one again. Each note follows its length, a little-endian `u32`.
pub const NOTES_PREFIX: &str = "notes-";

/// In that folder: all gates of a workspace share this file of [`TAKEOVER_SLOTS`] little-endian
/// `u64`s. Before work changes a file that may not be as that work left it, its gate writes the
/// time into the path's [`takeover_slot`]. So another gate learns that the file is no longer its own.
pub const TAKEOVERS: &str = "takeovers";

/// How many slots [`TAKEOVERS`] has. A slot beyond its end holds zero.
pub const TAKEOVER_SLOTS: u64 = 4096;

/// In that folder: all gates of a workspace share this `Roll` of the folders that work or an undo has
/// put into a left-out one.
pub const ARRIVALS: &str = "arrivals-v1";

/// The path of the workspace's own folder, whose mode work can change. Only an [`Errand`] has it.
pub const TOP: &str = ".";

/// No [`Note`] holds the bytes of a larger file.
pub const LARGEST_NOTED: u64 = 1 << 20;

/// Returns the offset in [`TAKEOVERS`] for a path from the top of the workspace.
pub fn takeover_slot(path: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    (path.iter().fold(0xcbf2_9ce4_8422_2325, step) >> 20) % TAKEOVER_SLOTS * 8
}

/// One thing that a gate saw or did.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Note {
    /// When, in nanoseconds since 1970. It orders the notes of all gates, and never falls in one.
    pub time: u64,
    /// The path, from the top of the workspace.
    pub path: WirePath,
    /// What the note says of it.
    pub mark: Mark,
}

/// What a [`Note`] says of its path.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Mark {
    /// Work is about to change the path, or has opened it for writing.
    Before(Sight),
    /// Work is done with the path, and has no file open for writing that it opened there.
    After(Sight),
    /// Work still has a file open for writing, but that no longer has this path.
    Detached,
    /// Work has renamed a folder, or a file whose bytes are not worth keeping for that. Nothing
    /// was at the new path, or notes before this one say that it went.
    Moved {
        /// The new path, from the top of the workspace.
        to: WirePath,
        /// Whether what is beneath the new path [is left out](Errand::IsLeftOut).
        is_left_out: bool,
    },
}

/// What was at a path.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Sight {
    /// Nothing.
    Nothing,
    /// A regular file.
    File {
        /// Its permission bits.
        mode: u32,
        /// How it looked.
        look: Look,
        /// What it held. A [`Mark::Before`] lacks that only if the file is as this work left it.
        bytes: Option<Vec<u8>>,
    },
    /// A symlink, with its text.
    Symlink(WirePath),
    /// A folder, with its permission bits.
    Folder(u32),
    /// A folder whose content [is left out](Errand::IsLeftOut).
    LeftOut,
    /// A socket, a FIFO or a device.
    Special,
    /// Someone else has replaced or removed the file that work wrote, before the gate looked.
    Lost,
}

/// While this stays the same, so does a file's content. A rename or a new link leaves it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub struct Look {
    /// The number of its inode.
    pub inode: u64,
    /// Its birth time, in nanoseconds since 1970, or zero where the disk records none.
    pub born: i64,
    /// Its length in bytes.
    pub size: u64,
    /// Its modification time, in nanoseconds since 1970.
    pub modified: i64,
}

/// What a gate has the brain do for the journal. Each path is from the top of the workspace. The
/// ruling is `Go` unless it says otherwise: work goes on even if its changes cannot be undone.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Errand {
    /// The brain notes a [`Mark::Before`] from the host's file, and keeps its bytes.
    Before(Author, WirePath),
    /// The brain notes a [`Mark::After`] from the host's file, once it has judged a draft there.
    After(Author, WirePath),
    /// Asks whether no change beneath this folder is to be noted. The ruling `Done` says so. The
    /// folder has one of the names of dependency and build folders, or lies beneath such a one.
    IsLeftOut(WirePath),
    /// The gate has filled a file of notes. The brain takes them in, and removes the file.
    Collect,
    /// The gate could not write notes that no errand can stand in for. The brain says so.
    Unnoted,
}
