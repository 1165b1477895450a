//! Describes how the brain keeps copies of its folders on a machine that cannot see them.

use bincode::{Decode, Encode};

use super::Mount;
use crate::WirePath;

/// Work on another machine, outside the cell. It may come before `Boot`, is served in order, and
/// cannot be cancelled. An *area* is a folder there that mirrors one of the brain's, and paths in
/// it are relative, in their plainest form.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum SyncOp {
    /// Comes first, and is answered with `Machine`. A sync container takes it again, for other
    /// probes.
    Survey(Survey),
    /// Empties an area or resumes it, and is answered with `Opened`.
    Open {
        /// The area's name, from [`Survey::areas`].
        area: String,
        /// If given, only these paths and what lies beneath them belong to the area, and its SQLite
        /// databases are read from snapshots.
        only: Option<Vec<WirePath>>,
        /// If this is the token of what the area holds, the area is not emptied.
        resume: Option<String>,
    },
    /// Asks what differs from all that was reported or applied so far, which at first is
    /// everything.
    Changes {
        /// The name of an open area.
        area: String,
    },
    /// Reads parts of files, and is answered with `Read`.
    Read {
        /// The name of an open area.
        area: String,
        /// The parts to read.
        pieces: Vec<Piece>,
    },
    /// Changes an area, and is answered with `Applied`.
    Apply {
        /// The name of an open area.
        area: String,
        /// The changes, which are made in their order.
        steps: Vec<Step>,
    },
}

/// The outcome of a [`SyncOp`].
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum SyncReply {
    /// Answers `Survey`.
    Machine(Machine),
    /// Answers `Open`.
    Opened {
        /// Names what the area holds, so that a later cell can resume it.
        token: String,
    },
    /// Answers `Changes` with part of a report, or all of it.
    Changes {
        /// Each path that differs, with what is there now, if anything.
        found: Vec<(WirePath, Option<Node>)>,
        /// Whether the next `Changes` goes on with this report.
        more: bool,
    },
    /// Has the bytes of each piece, in the order of the request.
    Read(Vec<Result<Vec<u8>, Miss>>),
    /// For each step, what is at its path now. It means nothing before a file's last step.
    Applied(Vec<Result<Option<Node>, Miss>>),
}

/// What the brain wants to know of the other machine before it plans a cell there.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Survey {
    /// Names the folder of the areas, which one cell has at a time.
    pub copy: String,
    /// The names of the areas, which are made if they are missing.
    pub areas: Vec<String>,
    /// The machine's folders that the cell is to see.
    pub system: Vec<WirePath>,
    /// The paths in those folders that the cell must not see.
    pub private: Vec<WirePath>,
    /// The cell's home, for a user whom `/etc/passwd` lacks.
    pub home: WirePath,
    /// The paths whose identity the brain wants to know.
    pub probes: Vec<WirePath>,
    /// Whether the brain wants Java's stores of trusted certificates.
    pub wants_java_stores: bool,
}

/// What a [`Survey`] found on the other machine.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Machine {
    /// The folder of the areas.
    pub copy: WirePath,
    /// The mounts that show the system folders to the cell.
    pub mounts: Vec<Mount>,
    /// The paths in those folders that the cell must not see.
    pub hidden: Vec<WirePath>,
    /// The part of the machine's `PATH` that lies in those folders.
    pub search_path: Vec<WirePath>,
    /// The name of the user who runs the hands.
    pub user: String,
    /// The device and inode of each probe.
    pub probed: Vec<Option<(u64, u64)>>,
    /// Java's stores of trusted certificates in those folders, each with its content.
    pub java_stores: Vec<(WirePath, Vec<u8>)>,
}

/// What is at a path. A folder has only its mode, a symlink only its kind, and the rest is zero.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Node {
    /// Whether it is a file, a folder or a symlink.
    pub kind: NodeKind,
    /// Its permission bits.
    pub mode: u32,
    /// The file's length in bytes.
    pub size: u64,
    /// When the file's content last changed, in seconds and nanoseconds.
    pub mtime: (i64, u32),
    /// The file's inode number, on the side that reports it.
    pub inode: u64,
    /// When the inode last changed. It is absent for a file with several names, where it also moves
    /// when another name does.
    pub ctime: Option<(i64, u32)>,
}

/// The kinds of thing that are copied.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum NodeKind {
    /// It is a regular file.
    File,
    /// It is a folder.
    Folder,
    /// It is a symbolic link with this target.
    Symlink(WirePath),
}

/// Part of a file, provided that the file is still `node`.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Piece {
    /// The file's path in its area.
    pub path: WirePath,
    /// The file as it was reported.
    pub node: Node,
    /// Where the part starts, in bytes.
    pub offset: u64,
    /// How many bytes to read.
    pub length: u32,
}

/// Puts `to` in the place of `over`, provided that this is still there. A file may take several
/// steps in a row, and appears with the last. A folder that is not empty is not removed.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Step {
    /// The path in its area.
    pub path: WirePath,
    /// What is expected at the path. `None` means that nothing is.
    pub over: Option<Node>,
    /// What is to be at the path. `None` removes what is there.
    pub to: Option<Node>,
    /// Where `bytes` belong in a file.
    pub offset: u64,
    /// This step's part of a file's content.
    pub bytes: Vec<u8>,
}

/// Says why a piece was not read, or a step not taken.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Miss {
    /// The path is no longer as the request said.
    Changed,
    /// The system refused, for this reason.
    Failed(String),
}
