//! What the hands' gate asks before it makes a call for work, and what the brain rules.
//!
//! The gate knows only which paths may matter. The brain knows what is to happen to them.

use bincode::{Decode, Encode};

use crate::WirePath;

/// In a cell's folder of drafts: every gate of a workspace locks this file while it changes a name
/// that could matter, so that nothing moves between a ruling and the call.
pub const NAMES_LOCK: &str = "lock";

/// In that folder: the gate appends a [`Claim`] for each file that work writes and that could
/// come to hold a secret.
pub const CLAIMS: &str = "claims";

/// In that folder: the name of each draft starts so.
pub const DRAFT_PREFIX: &str = "draft-";

/// The paths that the gate must ask about. It errs towards asking.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
pub struct Interests {
    /// The host's trees that the cell sees. No other path matters.
    pub trees: Vec<HostTree>,
    /// The names that matter in every tree.
    pub globs: Vec<NameGlob>,
    /// Paths on the host that work may not change unasked, with all beneath them.
    pub protected: Vec<WirePath>,
    /// Paths on the host that work may not even read unasked, with all beneath them.
    pub private: Vec<WirePath>,
    /// Further paths on the host at which a symlink matters.
    pub ways: Vec<WirePath>,
    /// A file may hold a secret if its name, in lower case, starts with one of these.
    pub suspect_heads: Vec<String>,
    /// The same if it ends with one of these, or has no extension.
    pub suspect_tails: Vec<String>,
    /// The names of the folders of dependencies and builds, in which no file is suspect.
    pub bulk: Vec<String>,
    /// Those names and more, of the folders that the [journal](super::journal) may leave out.
    pub rebuilt: Vec<String>,
    /// The workspace's path on the host. The journal has what is beneath it.
    pub workspace: WirePath,
    /// Its git folder, if that is outside. The journal has its files as if they were beneath `.git`.
    pub outer_git: Option<WirePath>,
}

/// A tree of the host in a cell.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct HostTree {
    /// Its path in the cell.
    pub guest: WirePath,
    /// Its path on the host.
    pub host: WirePath,
    /// Whether the brain searches it for files that hold a secret.
    pub is_searched: bool,
}

/// Names that follow each other in a path. The last of them lies beneath the top of a tree.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct NameGlob {
    /// A glob for each name, as git matches them.
    pub names: Vec<Vec<u8>>,
    /// Whether work may not even read a match unasked.
    pub is_private: bool,
    /// What matters beneath a match.
    pub beneath: Beneath,
}

/// Says which of the paths beneath a match of a [`NameGlob`] matter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub enum Beneath {
    /// None of them.
    Nothing,
    /// All of them.
    All,
    /// All but those in `worktrees/NAME`, where agents keep whole checkouts. Nor does the glob
    /// itself hold where it [names a submodule](names_a_submodule).
    AllButWorkTrees,
    /// Git's refs: all but its locks and its logs.
    Refs,
}

/// One state of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub struct Stamp {
    /// The number of its inode.
    pub inode: u64,
    /// Its change time, in seconds and nanoseconds.
    pub changed: (i64, u32),
}

/// A file that work is about to write, as [`CLAIMS`] has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Claim {
    /// The number of its inode.
    pub inode: u64,
    /// Its birth time, or zeros where the disk records none.
    pub born: (i64, u32),
}

impl Claim {
    /// How long each is when it is encoded.
    pub const SIZE: usize = 20;
}

/// A call that work wants made. Each path is the cell's, and has no symlink above it.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Question {
    /// Work opens or moves a regular file that may be private.
    Read {
        /// The file.
        path: WirePath,
        /// The state that the gate found it in. A ruling holds for no other.
        stamp: Stamp,
    },
    /// A watcher is to hear of this path. It is refused without a note.
    Watch(WirePath),
    /// Work opens a file for writing, or changes its mode.
    Write {
        /// The file.
        path: WirePath,
        /// Whether it is made if it is missing.
        creates: bool,
        /// Whether it must be missing.
        is_exclusive: bool,
    },
    /// Work removes something that is no folder.
    Remove {
        /// What it removes.
        path: WirePath,
        /// Whether the program is git or an archiver, which remove a file before they write it anew.
        is_rewriting: bool,
    },
    /// Work renames something.
    Rename {
        /// Its old name.
        from: WirePath,
        /// Its new name.
        to: WirePath,
        /// The flags of `renameat2`.
        flags: u32,
    },
    /// Work makes a symlink.
    Symlink {
        /// The symlink.
        path: WirePath,
        /// What it says.
        target: WirePath,
    },
    /// Work gives this file another name, or makes a FIFO or the like here. It has no version that
    /// could be judged.
    Share(WirePath),
    /// Work makes a folder.
    Folder(WirePath),
    /// This is for the journal, and the guard has no say.
    Journal(super::journal::Errand),
}

/// What the gate is to do. The shields that were sent before it stand by then.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Ruling {
    /// It makes the call.
    Go,
    /// It looks at the path again, since that has changed.
    Again,
    /// The brain has done what the call was to do.
    Done,
    /// It makes the call on a draft.
    Draft {
        /// The draft's name in the cell's folder of drafts.
        name: String,
        /// Whether the call makes the file, which then still needs its mode.
        is_new: bool,
    },
    /// The call fails with this error number.
    Refuse(i32),
}

/// Says whether the last of these `names` of a path lies among the git folders of submodules. Each of
/// those is named after its work tree, which may be beneath a protected name.
pub fn names_a_submodule(names: &[&[u8]]) -> bool {
    (0..names.len()).any(|start| {
        matches!(
            names[start..],
            [b".git", b"modules", _, ..] | [b".git", b"worktrees", _, b"modules", _, ..]
        )
    })
}
