//! What is said on a control connection.
//!
//! The client sends an [`Opening`] and the brain an [`Admission`]. The request
//! decides what follows, and `Reply::Failed` may stand in for any reply.
//!
//! A lasting brain may be of another version of hotcell than its client. It then
//! refuses every request but `Status` and `Down`, so that a person can still find
//! the cell and end it.

use hotcell_cell::jobs::JobId;
use hotcell_cell::{CallError, Exit, Progress};
use hotcell_protocol::message::{Control, Ending, Fault};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::tools::Outcome;
use crate::{
    AccessCommand, AccessState, Closed, Exec, FileAnswer, FileRequest, Finished, JobStatus,
    Principal, Settings, Status,
};

/// Raise it with any change to a message, or to a type that one carries. Only a new request, which
/// an older brain refuses by itself, and a new optional field need none.
const VERSION: u32 = 3;
/// The version of `Status` and `Down`, which stay as they are, with their replies.
const STABLE_VERSION: u32 = 1;

/// Its shape and that of [`Admission`] are the same in every version.
#[derive(Serialize, Deserialize)]
pub struct Opening<R> {
    /// The request's [`Request::version`].
    pub version: u32,
    pub request: R,
}

/// Nothing of a request is done before it is accepted.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Admission {
    Accepted,
    /// The opening is not of the brain's version of the protocol. The text is for a person who
    /// reads the socket, and no client looks at it.
    #[serde(rename = "refused")]
    OtherVersion(String),
    /// The brain does not trust the client, or has no room for it.
    Declined(String),
    Stopping,
}

/// Each is described by the replies that it gets.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// `Status`.
    Status,
    /// `Joined` once the cell works. The connection then keeps it from idling, until `Stopped`.
    Join,
    /// `Attending`. The locks that calls of this `connection` take last until the client leaves.
    Attend { connection: Option<String> },
    /// `Notes`.
    Notes,
    /// Any number of `Progress`, then `Outcome`.
    Call { settings: Settings, tool: String, arguments: Value, progress: bool },
    /// `NotStarted`, or `Started` and then output and [`Event`]s. The client sends [`JobCommand`]s.
    Exec { settings: Settings, exec: Exec },
    /// The client sends the input of a job that `Exec` started. It has a connection to itself, so
    /// that a command which does not read still gets its signals.
    Input { job: JobId },
    /// `NotStarted` or `Finished`. The client may send [`JobCommand::End`].
    Run { settings: Settings, line: String, exec: Exec },
    /// `File`.
    File { settings: Settings, request: FileRequest },
    /// `Attached`, then output and [`AttachMessage`]s. The client sends input and [`JobCommand`]s.
    Attach { principal: Principal, job: JobId },
    /// `Down`.
    Down,
    /// `Access`. It is carried out even if the client leaves.
    Access(AccessCommand),
    /// `JobEnded`, once the job is gone. A cell of another run says at once that it has none.
    EndJob { run: String, job: JobId },
}

impl Request {
    /// The version of the protocol that both ends must speak for this request.
    pub fn version(&self) -> u32 {
        if matches!(self, Self::Status | Self::Down) { STABLE_VERSION } else { VERSION }
    }

    /// Looking at a cell is no use of it.
    pub fn is_use(&self) -> bool {
        match self {
            Self::Access(command) => !command.only_looks(),
            other => !matches!(other, Self::Status | Self::Down | Self::EndJob { .. }),
        }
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
    JobEnded(bool),
    Notes(Vec<String>),
    Progress(String),
    Outcome(Outcome),
    /// With whether the command has input and a terminal, which its role may have taken.
    Started {
        job: JobId,
        stdin: bool,
        terminal: bool,
    },
    NotStarted(#[serde(with = "coded")] Fault),
    Finished(Finished),
    File(FileAnswer),
    Attached {
        terminal: bool,
    },
    Down(Closed),
    Access(Box<AccessState>),
}

/// What a client says to a job besides input.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobCommand {
    Control(#[serde(with = "coded")] Control),
    CloseInput,
    End,
}

/// The [`Progress`] of a command that is not output.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Expired,
    Exited {
        status: hotcell_cell::Status,
        left_running: bool,
        notes: Vec<String>,
        met_fence: bool,
    },
    Ended(#[serde(with = "coded")] Ending),
    Lost(String),
    /// Only for a client that asked for job control.
    Stopped,
}

impl Event {
    pub fn of(progress: Progress) -> Option<Self> {
        Some(match progress {
            // The notes of the exit tell of limits.
            Progress::Output(..) | Progress::Diverted(_) | Progress::Hit(_) => return None,
            Progress::Expired => Self::Expired,
            Progress::Stopped => Self::Stopped,
            Progress::Exited(Exit { status, left_running, notes, met_fence, .. }) => {
                Self::Exited { status, left_running, notes, met_fence }
            }
            Progress::Ended(Ok(ending)) => Self::Ended(ending),
            Progress::Ended(Err(CallError::Lost(why))) => Self::Lost(why),
            Progress::Ended(Err(CallError::Fault(fault))) => Self::Lost(fault.message),
        })
    }

    pub fn progress(self) -> Progress {
        match self {
            Self::Expired => Progress::Expired,
            Self::Stopped => Progress::Stopped,
            Self::Exited { status, left_running, notes, met_fence } => {
                let refusals = Vec::new();
                Progress::Exited(Exit { status, left_running, notes, refusals, met_fence })
            }
            Self::Ended(ending) => Progress::Ended(Ok(ending)),
            Self::Lost(why) => Progress::Ended(Err(CallError::Lost(why))),
        }
    }
}

/// What an attached client learns besides output.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttachMessage {
    Note(String),
    /// The last.
    Ended(JobStatus),
}

/// A type of the hands' protocol in its own encoding, as base64.
pub mod coded {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use bincode::{Decode, Encode};
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub fn serialize<S: Serializer>(value: &impl Encode, to: S) -> Result<S::Ok, S::Error> {
        BASE64_STANDARD.encode(hotcell_protocol::encode(value)).serialize(to)
    }

    pub fn deserialize<'a, T: Decode<()>, D: Deserializer<'a>>(from: D) -> Result<T, D::Error> {
        let bytes =
            BASE64_STANDARD.decode(String::deserialize(from)?).map_err(de::Error::custom)?;
        hotcell_protocol::decode(&bytes).map_err(de::Error::custom)
    }
}
