//! What a call asks, and how it is answered.

mod adoption;
mod boot;
mod fault;
mod file;
mod graft;
mod lease;
mod limits;
mod relay;
mod shield;
mod sync;
mod workflow;

use bincode::{Decode, Encode};

pub use adoption::{Adoption, Expected, HANDS_FOLDER, Reach, SHORTCUT, UNSHARED};
pub use boot::{Enforcement, Mount, Plan, Source};
pub use fault::{Fault, FaultKind};
pub use file::{
    Change, ChangeKind, Cut, Entry, EntryKind, FileCall, FileOp, FileReply, FoundLine, Hit,
    ImageFormat, MAX_IMAGE, Page, Query, Written,
};
pub use graft::Graft;
pub use lease::{
    Control, Ending, Event, Exec, MAX_LEASES, Program, Survivor, Terminal, WindowSize,
};
pub use limits::{LeaseUsage, Limit, Limits, Mechanism, Mechanisms, Reserve, Usage};
pub use relay::{
    ConnectionId, Deafness, FIRST_STAND_IN, MAX_CONNECTIONS, RESOLV_CONF, RESOLVER, Relay, StandIn,
};
pub use shield::{Cover, PUBLISHED, Shield, Shields};
pub use sync::{Machine, Miss, Node, NodeKind, Piece, Step, Survey, SyncOp, SyncReply};
pub use workflow::{
    Guidance, Guide, Memory, Skill, StateOp, StateReply, Stored, Todo, TodoList, TodoOwner,
    TodoStatus,
};

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Request {
    /// Builds the cell. It is the first call, and the only one until it succeeds.
    Boot(Plan),
    /// Takes effect before any later request does. Answered with `Done`.
    Shield(Shields),
    /// Answered with `Ended` when the whole process tree is over.
    Exec(Exec),
    File(FileCall),
    Usage,
    /// Answered with `Done` once something in the cell listens on this TCP port.
    AwaitPort(u16),
    State(StateOp),
    /// In place of `Boot`, in a container. Answered with `Booted`.
    Adopt(Adoption),
    Sync(SyncOp),
    /// Takes effect before any later request does. Answered with `Done`.
    Graft(Graft),
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Reply {
    Done,
    Booted(Enforcement),
    Ended(Ending),
    File(FileReply),
    Usage(Usage),
    State(StateReply),
    Sync(SyncReply),
}

pub type Answer = Result<Reply, Fault>;
