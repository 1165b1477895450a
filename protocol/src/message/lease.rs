use bincode::{Decode, Encode};

use super::Limit;
use crate::WirePath;

/// How many leases a cell holds at once.
pub const MAX_LEASES: usize = 1024;

/// A command, and the lease on every process that it starts.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Exec {
    pub program: Program,
    pub cwd: WirePath,
    /// The whole environment.
    pub env: Vec<(Vec<u8>, Vec<u8>)>,
    /// Whether the brain will send input. If not, and there is no terminal, it is `/dev/null`.
    pub stdin: bool,
    pub terminal: Option<Terminal>,
    /// The lease ends this long after the command starts.
    pub deadline_ms: Option<u64>,
    /// Whether the deadline still holds for what the command leaves running.
    pub deadline_outlives_command: bool,
    /// The command sees every mount read-only.
    pub read_only: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Program {
    /// The first word is looked up in the command's `PATH`.
    Argv(Vec<Vec<u8>>),
    /// A line for bash, or for sh where there is no bash.
    Shell(Vec<u8>),
}

/// A new terminal, and which standard streams are connected to it. If its
/// input is not, it passes output through unchanged.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub struct Terminal {
    pub size: WindowSize,
    pub stdin: bool,
    pub stdout: bool,
    pub stderr: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub struct WindowSize {
    pub rows: u16,
    pub cols: u16,
}

/// `Frame::Cancel` ends the lease: TERM to every process, then KILL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub enum Control {
    /// A Linux signal number, for the command or for its whole process group.
    Signal {
        number: i32,
        group: bool,
    },
    Resize(WindowSize),
    /// A new deadline, counted from now. It outlives the command.
    Renew {
        deadline_ms: Option<u64>,
    },
    /// Nobody reads this output any more, so the command's next write meets a broken pipe.
    Close(crate::Channel),
}

/// In order: `Started`, then at most one each of `Expired`, `Exited` and
/// `Signalled`, with `Hit` at any point. A command that cannot start sends
/// none, and its call fails. One that the kernel holds up for long counts as
/// started, and if it then cannot start it exits as it would in a shell.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub enum Event {
    Started,
    /// The deadline passed, and the lease is being ended.
    Expired,
    /// A limit stopped a process of this lease. Sent once for each limit, and
    /// ahead of the exit that it caused.
    Hit(Limit),
    /// The command itself ended, and all that it wrote was sent before this.
    Exited {
        code: u8,
        left_running: bool,
    },
    /// As `Exited`, for a command that a signal ended.
    Signalled {
        signal: u8,
        left_running: bool,
    },
}

/// How a lease ended.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Ending {
    /// The kernel confirmed that no process of the lease is left.
    pub gone: bool,
    /// If not, those that outlasted KILL, such as ones stuck in a driver.
    pub residual: Vec<Survivor>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Survivor {
    /// As the cell sees it.
    pub pid: i32,
    pub name: String,
}
