//! What is said on a control connection.
//!
//! The client sends an [`Opening`] and the brain an [`Admission`]. The request
//! decides what follows, and `Reply::Failed` may stand in for any reply.
//!
//! A lasting brain may be older than its client. It refuses a request that it
//! does not know and ignores a field, so neither needs a new [`VERSION`], unless
//! ignoring that field would be unsafe.

use std::ffi::OsString;
use std::time::Duration;

use hotcell_cell::jobs::JobId;
use hotcell_cell::{CallError, Cell, Command, Exit, Progress};
use hotcell_protocol::message::{Control, Ending, Fault, Program, Terminal};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Ledger, Order, Status};
use crate::tools::{Closed, Folder, Outcome, Settings};

pub const VERSION: u32 = 1;

/// Its shape and that of [`Admission`] are the same in every version.
#[derive(Serialize, Deserialize)]
pub struct Opening<R> {
    pub version: u32,
    pub request: R,
}

/// Nothing of a request is done before it is accepted.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Admission {
    Accepted,
    Refused(String),
    Stopping,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// `Status`.
    Status,
    /// `Joined` once the cell works. The connection then keeps it from idling, until `Stopped`.
    Join,
    /// `Attending`. The locks that calls of this `connection` take last until the client leaves.
    Attend { connection: String },
    /// `Notes`.
    Notes,
    /// Any number of `Progress`, then `Outcome`.
    Call { tool: String, arguments: Value, settings: Settings, progress: bool },
    /// `NotStarted`, or `Started` and then output and [`Event`]s. The client sends [`Steer`]s.
    Exec(Exec),
    /// The client sends the input of a job that `Exec` started. It has a connection to itself, so
    /// that a command which does not read still gets its signals.
    Input { job: JobId },
    /// `Attached`, then output and [`Told`]s. The client sends input and [`Steer`]s.
    Attach { job: JobId },
    /// `Down`.
    Down,
    /// `Ledger`. It is carried out even if the client leaves.
    Access(Order),
}

impl Request {
    /// Looking at a cell is no use of it.
    pub fn is_use(&self) -> bool {
        !matches!(self, Self::Status | Self::Down | Self::Access(Order::List))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// The cause, and on later lines the remedy.
    Failed(String),
    Status(Box<Status>),
    Joined {
        digest: String,
    },
    Attending {
        hidden_tools: Vec<String>,
    },
    Stopped,
    Notes(Vec<String>),
    Progress(String),
    Outcome(Outcome),
    Started {
        job: JobId,
        /// Its role took the input and the terminal from it.
        #[serde(default)]
        unattended: bool,
    },
    NotStarted(#[serde(with = "coded")] Fault),
    Attached {
        terminal: bool,
    },
    Down(Closed),
    Ledger(Box<Ledger>),
}

/// A command that a person starts.
#[derive(Serialize, Deserialize)]
pub struct Exec {
    pub argv: Vec<Vec<u8>>,
    pub folder: Folder,
    /// The client's own variables, of which the policy passes some.
    pub offered: Vec<(OsString, OsString)>,
    pub env: Vec<(OsString, OsString)>,
    pub stdin: bool,
    #[serde(with = "coded")]
    pub terminal: Option<Terminal>,
    pub deadline: Option<Duration>,
    pub role: Option<String>,
    /// Whether it is a whole agent, beside which the person works.
    pub is_agent: bool,
}

impl Exec {
    pub fn command(mut self, cell: &Cell) -> anyhow::Result<Command> {
        let role = self.role.as_deref().map(|name| cell.policy().role(name)).transpose()?;
        let program = Program::Argv(self.argv);
        if let Some(role) = role.as_ref().filter(|role| role.filters()) {
            role.check_program(&program).map_err(|why| cell.recorder().refused(why))?;
            if !self.env.is_empty() {
                role.check_steering("variables").map_err(|why| cell.recorder().refused(why))?;
            }
            (self.offered, self.stdin, self.terminal) = (Vec::new(), false, None);
        }
        let mut env = Vec::new();
        if !self.offered.is_empty() {
            env = cell.policy().env.passed_from(self.offered, cell.places())?;
            env.retain(|(name, value)| cell.secrets().may_pass(name, value));
        }
        env.extend(self.env);
        Ok(Command {
            env,
            stdin: self.stdin,
            terminal: self.terminal,
            deadline: self.deadline,
            read_only: role.is_some_and(|role| role.read_only),
            foreground: !self.is_agent,
            ..Command::new(program, self.folder.within(&cell.places().workspace))
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Steer {
    Control(#[serde(with = "coded")] Control),
    CloseInput,
    End,
}

/// The [`Progress`] of a command that is not output.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Expired,
    Exited { code: u8, signalled: bool, left_running: bool, notes: Vec<String> },
    Ended(#[serde(with = "coded")] Ending),
    Lost(String),
}

impl Event {
    pub fn of(progress: Progress) -> Option<Self> {
        Some(match progress {
            // The notes of the exit tell of limits.
            Progress::Output(..) | Progress::Diverted(_) | Progress::Hit(_) => return None,
            Progress::Expired => Self::Expired,
            Progress::Exited(Exit { status, left_running, notes, .. }) => {
                let (hotcell_cell::Status::Code(code) | hotcell_cell::Status::Signal(code)) =
                    status;
                let signalled = matches!(status, hotcell_cell::Status::Signal(_));
                Self::Exited { code, signalled, left_running, notes }
            }
            Progress::Ended(Ok(ending)) => Self::Ended(ending),
            Progress::Ended(Err(CallError::Lost(why))) => Self::Lost(why),
            Progress::Ended(Err(CallError::Fault(fault))) => Self::Lost(fault.message),
        })
    }

    pub fn progress(self) -> Progress {
        match self {
            Self::Expired => Progress::Expired,
            Self::Exited { code, signalled, left_running, notes } => {
                let status = if signalled {
                    hotcell_cell::Status::Signal(code)
                } else {
                    hotcell_cell::Status::Code(code)
                };
                Progress::Exited(Exit { status, left_running, notes, refusals: Vec::new() })
            }
            Self::Ended(ending) => Progress::Ended(Ok(ending)),
            Self::Lost(why) => Progress::Ended(Err(CallError::Lost(why))),
        }
    }
}

/// What an attached client learns besides output.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Told {
    Note(String),
    /// The last.
    Ended(super::JobStatus),
}

/// A type of the hands' protocol in its own encoding, which never changes.
mod coded {
    use bincode::{Decode, Encode};
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub fn serialize<S: Serializer>(value: &impl Encode, to: S) -> Result<S::Ok, S::Error> {
        hotcell_protocol::encode(value).serialize(to)
    }

    pub fn deserialize<'a, T: Decode<()>, D: Deserializer<'a>>(from: D) -> Result<T, D::Error> {
        hotcell_protocol::decode(&Vec::<u8>::deserialize(from)?).map_err(de::Error::custom)
    }
}
