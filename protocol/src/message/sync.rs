use bincode::{Decode, Encode};

use super::Mount;
use crate::WirePath;

/// Work on another machine, outside the cell. It may come before `Boot`, is served in order, and
/// cannot be cancelled. An *area* is a folder there that mirrors one of the brain's, and paths in
/// it are relative, in their plainest form.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum SyncOp {
    /// The first. Answered with `Machine`. A ferry takes it again, for other probes.
    Survey(Survey),
    /// Empties the area, unless `resume` is the token of what it holds. Answered with `Opened`.
    Open {
        area: String,
        /// If given, only these paths and what lies beneath them belong to the area, and its SQLite
        /// databases are read from snapshots.
        only: Option<Vec<WirePath>>,
        resume: Option<String>,
    },
    /// What differs from all that was reported or applied so far: at first, everything.
    Changes {
        area: String,
    },
    Read {
        area: String,
        pieces: Vec<Piece>,
    },
    Apply {
        area: String,
        steps: Vec<Step>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum SyncReply {
    Machine(Machine),
    Opened {
        token: String,
    },
    /// With `more`, the next `Changes` goes on with this list.
    Changes {
        found: Vec<(WirePath, Option<Node>)>,
        more: bool,
    },
    /// One for each piece.
    Read(Vec<Result<Vec<u8>, Miss>>),
    /// For each step, what is at its path now. It means nothing before a file's last step.
    Applied(Vec<Result<Option<Node>, Miss>>),
    /// Old and new names, in order. It answers `Changes`, and the next `Changes` goes on with the
    /// report that they belong to.
    Renamed(Vec<(WirePath, WirePath)>),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Survey {
    /// Names the folder of the areas, which one cell has at a time.
    pub copy: String,
    /// These are made if they are missing.
    pub areas: Vec<String>,
    /// The machine's folders that the cell is to see.
    pub system: Vec<WirePath>,
    /// What it must not see in them.
    pub private: Vec<WirePath>,
    /// The cell's home, for a user whom `/etc/passwd` lacks.
    pub home: WirePath,
    /// Folders that the two machines may share.
    pub probes: Vec<WirePath>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Machine {
    /// The folder of the areas.
    pub copy: WirePath,
    /// For the system folders.
    pub mounts: Vec<Mount>,
    pub hidden: Vec<WirePath>,
    /// The part of its `PATH` that lies in those.
    pub search_path: Vec<WirePath>,
    pub user: String,
    pub uid: u32,
    pub boot_id: String,
    /// The device and inode of each probe.
    pub probed: Vec<Option<(u64, u64)>>,
}

/// What is at a path. A folder has only its mode, a symlink only its kind, and the rest is zero.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Node {
    pub kind: NodeKind,
    pub mode: u32,
    pub size: u64,
    /// Seconds and nanoseconds.
    pub mtime: (i64, u32),
    pub inode: u64,
    /// Absent for a file with several names, where it also moves when another name does.
    pub ctime: Option<(i64, u32)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum NodeKind {
    File,
    Folder,
    Symlink(WirePath),
}

/// Part of a file, provided that the file is still `node`.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Piece {
    pub path: WirePath,
    pub node: Node,
    pub offset: u64,
    pub length: u32,
}

/// Puts `to` in the place of `over`, provided that this is still there. A file may take several
/// steps in a row, and appears with the last. A folder that is not empty is not removed.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Step {
    pub path: WirePath,
    pub over: Option<Node>,
    pub to: Option<Node>,
    pub offset: u64,
    pub bytes: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Miss {
    /// The path is no longer as the request said.
    Changed,
    /// With the cause.
    Failed(String),
}
