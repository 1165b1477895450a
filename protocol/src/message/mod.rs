//! The brain opens a call with a [`Request`], and the hands close it with an [`Answer`].

mod adoption;
mod boot;
mod fault;
mod fence;
mod file;
mod gate;
pub mod journal;
mod lease;
pub mod lending;
mod limits;
mod live_mount;
mod relay;
mod remark;
mod shield;
mod sync;
mod workflow;

use bincode::{Decode, Encode};

pub use adoption::{Adoption, Expected, HANDS_FOLDER, Reach, SHORTCUT, UNSHARED};
pub use boot::{DeviceFile, Enforcement, HANDS_PROGRAM, Mount, Plan, Source};
pub use fault::{Fault, FaultKind};
pub use fence::{Fence, FenceRule, PathAccess};
pub use file::{
    About, Change, ChangeKind, Cut, Entry, EntryKind, FileCall, FileOp, FileReply, FoundLine, Hit,
    ImageFormat, MAX_IMAGE, MAX_NAMES, MAX_WHOLE_FILE, Name, Page, Query,
};
pub use gate::{
    Beneath, CLAIMS, Claim, DRAFT_PREFIX, HostTree, Interests, NAMES_LOCK, NameGlob, Question,
    Ruling, Stamp, names_a_submodule,
};
pub use lease::{
    Control, Ending, Event, Exec, MAX_LEASES, Program, Survivor, Terminal, WindowSize,
};
pub use limits::{LeaseUsage, Limit, Limits, Mechanism, Mechanisms, Reserve, Usage};
pub use live_mount::LiveMount;
pub use relay::{
    ConnectionId, FIRST_STAND_IN, ListenError, MAX_CONNECTIONS, RESOLV_CONF, RESOLVER, Relay,
    StandIn, is_beneath_localhost,
};
pub use remark::{Remark, RemarkKind, Surroundings};
pub use shield::{Cover, Notice, PUBLISHED, Shield, Shields};
pub use sync::{Machine, Miss, Node, NodeKind, Piece, Step, Survey, SyncOp, SyncReply};
pub use workflow::{
    Guidance, Guide, Memory, Skill, StateOp, StateReply, Stored, Todo, TodoList, TodoOwner,
    TodoStatus,
};

/// What the brain asks of the hands in one call.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Request {
    /// Builds a native cell, and is answered with `Booted`. No other call but `Sync` may come
    /// before it has succeeded.
    Boot(Plan),
    /// Changes the covers before any later request is served, and is answered with `Done`.
    Shield(Shields),
    /// Runs a command, and is answered with `Ended` when its whole process tree is over.
    Exec(Exec),
    /// Carries out a file operation, and is answered with `File`.
    File(FileCall),
    /// Asks what the running leases use, and is answered with `Usage`.
    Usage,
    /// Waits until something in the cell listens on this TCP port, and is answered with `Done`.
    AwaitPort(u16),
    /// Works on the workflow state, and is answered with `State`.
    State(StateOp),
    /// Takes the place of `Boot` in a container, and is answered with `Booted`.
    Adopt(Adoption),
    /// Works on the copies of the brain's folders, and is answered with `Sync`.
    Sync(SyncOp),
    /// Adds a mount before any later request is served, and is answered with `Done`.
    AddMount(LiveMount),
    /// Stops all work, because the brain is about to be suspended, and is answered with `Done`.
    Pause {
        /// For how long the brain may be silent while the work stays stopped.
        patience_ms: u64,
    },
    /// Lets the work that `Pause` stopped go on, and is answered with `Done`.
    Resume,
}

/// What the hands return from a call that succeeded.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Reply {
    /// The request was carried out, and has no result.
    Done,
    /// The cell stands behind these walls.
    Booted(Enforcement),
    /// The lease is over.
    Ended(Ending),
    /// The file operation had this outcome.
    File(FileReply),
    /// The running leases use this much.
    Usage(Usage),
    /// The operation on the workflow state found this.
    State(StateReply),
    /// The operation on a copy had this outcome.
    Sync(SyncReply),
}

/// The outcome of a call, which the hands send exactly once.
pub type Answer = Result<Reply, Fault>;
