//! How a job stands: what it keeps track of, and the summary that it gives of that.

use std::time::{Duration, Instant};

use hotcell_protocol::CallId;
use hotcell_protocol::message::{Ending, Limit};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::jobs::{JobId, Owner};
use crate::lease::LeaseControl;
use crate::{Exit, Status};

/// The state of a job's command itself, not of what it left running.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// The command runs, or is still being stopped.
    Running,
    /// The command exited by itself.
    Exited,
    /// A signal or a client ended the command.
    Killed,
    /// The command's deadline ended it.
    TimedOut,
    /// The cell ended before the command's end was reported.
    Lost,
}

impl State {
    /// The word that results and `status` show.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Exited => "exited",
            Self::Killed => "killed",
            Self::TimedOut => "timed_out",
            Self::Lost => "lost",
        }
    }
}

/// A job at one moment.
#[derive(Debug, Clone)]
pub struct Summary {
    /// The job's number.
    pub id: JobId,
    /// The number of the job's lease, until that ends.
    pub lease: Option<CallId>,
    /// Who started the job.
    pub owner: Owner,
    /// The start of the command line.
    pub line: String,
    /// How long ago the job started.
    pub age: Duration,
    /// How the command stands.
    pub state: State,
    /// The command's status, once it has one.
    pub status: Option<Status>,
    /// Whether the command is over and processes that it started are not.
    pub left_running: bool,
    /// The time to the job's deadline.
    pub expires_in: Option<Duration>,
    /// The limit that the job met last.
    pub limit_hit: Option<Limit>,
    /// How the whole lease ended, or why that is not known.
    pub ending: Option<Result<Ending, String>>,
    /// Whether a caller has read the output up to the end of the job.
    pub seen: bool,
}

/// All that changes in a job, under one lock.
#[derive(Default)]
pub(super) struct Facts {
    /// The way to the lease, until that ends.
    pub lease: Option<LeaseControl>,
    pub input: Option<mpsc::UnboundedSender<Vec<u8>>>,
    pub queued_input: usize,
    pub deadline: Option<Instant>,
    pub deadline_outlives_command: bool,
    /// Why the command was stopped, if it was.
    pub stopped: Option<State>,
    pub status: Option<Status>,
    pub left_running: bool,
    pub limit_hit: Option<Limit>,
    pub ending: Option<(Instant, Result<Ending, String>)>,
    pub notes: Vec<String>,
    /// For each stream, where what is new starts.
    pub unread: [u64; 2],
    /// For each stream, its end when input was last written.
    pub prompted: [u64; 2],
    /// The pattern that was last found, and the streams' ends then.
    pub found: Option<(String, [u64; 2])>,
    pub seen: bool,
}

impl Facts {
    /// No process is left that could write.
    pub fn is_over(&self) -> bool {
        self.ending.is_some() || (self.has_result() && !self.left_running)
    }

    /// A job that is being stopped has its result only when its whole tree is gone.
    pub fn has_result(&self) -> bool {
        self.ending.is_some() || (self.status.is_some() && self.stopped.is_none())
    }

    pub fn state(&self) -> State {
        match (&self.ending, self.stopped, self.status) {
            _ if !self.has_result() => State::Running,
            (Some((_, Err(_))), _, None) => State::Lost,
            (_, Some(stopped), _) => stopped,
            (_, None, Some(Status::Code(_))) => State::Exited,
            (_, None, _) => State::Killed,
        }
    }

    pub fn stop(&mut self, why: State) {
        if self.status.is_none() {
            self.stopped.get_or_insert(why);
        } else if why == State::TimedOut {
            self.notes.push("The deadline ended what the command left running.".to_owned());
        }
    }

    pub fn exited(&mut self, exit: Exit) {
        self.status = Some(exit.status);
        self.left_running = exit.left_running;
        self.notes.extend(exit.notes);
        if !self.deadline_outlives_command {
            self.deadline = None;
        }
    }
}
