//! Describes a command, how the brain steers it, and what the hands report of it.

use bincode::{Decode, Encode};

use super::{Fence, Limit, Remark};
use crate::WirePath;

/// How many leases a cell holds at once.
pub const MAX_LEASES: usize = 1024;

/// A command, and the lease on every process that it starts.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Exec {
    /// What to run.
    pub program: Program,
    /// The folder of the cell in which the command starts.
    pub cwd: WirePath,
    /// The names and values of the command's whole environment.
    pub env: Vec<(Vec<u8>, Vec<u8>)>,
    /// Whether the brain will send input. If not, and there is no terminal, it is `/dev/null`.
    pub stdin: bool,
    /// The command gets a terminal of its own if this is set.
    pub terminal: Option<Terminal>,
    /// The lease ends this long after the command starts.
    pub deadline_ms: Option<u64>,
    /// Whether the deadline still holds for what the command leaves running.
    pub deadline_outlives_command: bool,
    /// The command sees every mount read-only.
    pub read_only: bool,
    /// The command may run for long while a person saves files, so the gate sees all that it opens.
    pub is_lasting: bool,
    /// The command is the foreground job of its terminal, as under a shell. So Ctrl-Z can stop it,
    /// which is reported as [`Event::Stopped`].
    pub job_control: bool,
    /// The gate notes the changes of the command under this name, if it has one.
    pub author: Option<super::journal::Author>,
    /// The bounds that the client has asked for, if any.
    pub fence: Option<Fence>,
}

/// Says what an [`Exec`] runs.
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
    /// The size that the terminal has at first.
    pub size: WindowSize,
    /// Whether the command's standard input is the terminal.
    pub stdin: bool,
    /// Whether its standard output is the terminal, and not a pipe.
    pub stdout: bool,
    /// Whether its standard error is the terminal, and not a pipe.
    pub stderr: bool,
}

/// The size of a terminal, in characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub struct WindowSize {
    /// How many lines it shows.
    pub rows: u16,
    /// How many characters fit in a line.
    pub cols: u16,
}

/// What the brain can do to a running lease. To end one it sends `Frame::Cancel`, and the hands
/// send TERM to every process, then KILL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub enum Control {
    /// Sends a signal to the command.
    Signal {
        /// The signal's number on Linux.
        number: i32,
        /// Whether the command's whole process group gets the signal.
        group: bool,
    },
    /// Gives the command's terminal a new size.
    Resize(WindowSize),
    /// Sets a new deadline, which outlives the command.
    Renew {
        /// The deadline, counted from now. Without one, the lease has no deadline.
        deadline_ms: Option<u64>,
    },
    /// Nobody reads this output any more, so the command's next write meets a broken pipe.
    Close(crate::Channel),
}

/// What the hands report of a lease. `Started` comes first, then at most one each of `Expired`,
/// `Exited` and `Signalled`, with `Hit` and `Remark` at any point. A command that cannot start sends none, and
/// its call fails. One that the kernel holds up for long counts as started, and if it then cannot
/// start it exits as it would in a shell.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Event {
    /// The command runs, and its deadline counts from here.
    Started,
    /// The deadline passed, and the lease is being ended.
    Expired,
    /// A limit stopped a process of this lease. Sent once for each limit, and
    /// ahead of the exit that it caused.
    Hit(Limit),
    /// The command itself ended, and all that it wrote was sent before this.
    Exited {
        /// The command's exit status.
        code: u8,
        /// Whether other processes of the lease live on.
        left_running: bool,
    },
    /// A signal ended the command, and all that it wrote was sent before this.
    Signalled {
        /// The signal's number on Linux.
        signal: u8,
        /// Whether other processes of the lease live on.
        left_running: bool,
    },
    /// A process was killed for a system call of another architecture, as every 32-bit program is.
    /// Sent at most once, ahead of the exit.
    ForeignCall,
    /// A command under job control has stopped, and all that it wrote was sent before this. Sent
    /// again only after a [`Control::Signal`].
    Stopped,
    /// The lease did something that its result is to mention. It has only a few of these.
    Remark(Remark),
}

/// Says whether the end of a lease is confirmed.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Ending {
    /// The kernel confirmed that no process of the lease is left.
    pub gone: bool,
    /// The processes that outlasted KILL, such as ones stuck in a driver.
    pub residual: Vec<Survivor>,
}

/// A process that the hands could not end.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Survivor {
    /// Its number, as the cell sees it.
    pub pid: i32,
    /// The name that it gave itself, which may be any text.
    pub name: String,
}
