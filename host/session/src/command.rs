//! A command as a client asks for it, and what one that ran to its end came to.

use std::ffi::OsString;
use std::time::Duration;

use hotcell_cell::Status;
use hotcell_cell::jobs::{Job, Measure, State};
use hotcell_protocol::message::{Fence, Program, Terminal};
use serde::{Deserialize, Serialize};

use crate::control::coded;

/// So that no pager holds a call, and output arrives as it is printed and reads well as text.
const PLAIN_OUTPUT: [(&str, &str); 5] = [
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("TERM", "dumb"),
    ("PYTHONUNBUFFERED", "1"),
    ("PYTHON_BASIC_REPL", "1"),
];
/// Without a terminal nobody could answer a question or close an editor.
const NO_QUESTIONS: [(&str, &str); 2] = [("GIT_TERMINAL_PROMPT", "0"), ("GIT_EDITOR", "true")];

/// A command that a client asks for. The principal's role may refuse it, or give it less.
#[derive(Serialize, Deserialize)]
pub struct Exec {
    /// What is to run.
    #[serde(with = "coded")]
    pub program: Program,
    /// The working folder, from the session's. Without one, it is the session's.
    pub cwd: Option<OsString>,
    /// The client's own variables, of which the policy's `env.pass` passes some.
    pub offered: Vec<(OsString, OsString)>,
    /// Variables to set. A role with a list of commands refuses any.
    pub env: Vec<(OsString, OsString)>,
    /// Whether to set the variables that turn pagers, colours and questions off.
    pub plain_output: bool,
    /// Whether the command's input stays open for writing.
    pub stdin: bool,
    /// The terminal that the command is to get.
    #[serde(with = "coded")]
    pub terminal: Option<Terminal>,
    /// How long the command may run.
    pub deadline: Option<Duration>,
    /// Whether the deadline also ends what the command leaves running.
    pub deadline_outlives_command: bool,
    /// Whether the client waits for the command, and it is no whole agent beside which a person
    /// works.
    pub foreground: bool,
    /// Whether Ctrl-Z on its terminal can stop it. The client then hears of that, and continues it.
    pub job_control: bool,
    /// The host's variables that the command is not to get, though the policy passes them.
    pub withheld: Vec<OsString>,
    /// Bounds that the client asks for, within the cell's.
    #[serde(with = "coded")]
    pub fence: Option<Fence>,
    /// When the client stops waiting for a streamed command, unless another call begins sooner. An
    /// undo then takes it for a server, which does not come before the calls that follow.
    pub overdue_after: Option<Duration>,
}

impl Exec {
    /// A command in the foreground, with no input, no terminal and no deadline.
    pub fn new(program: Program) -> Self {
        Self {
            program,
            cwd: None,
            offered: Vec::new(),
            env: Vec::new(),
            plain_output: false,
            stdin: false,
            terminal: None,
            deadline: None,
            deadline_outlives_command: true,
            foreground: true,
            job_control: false,
            withheld: Vec::new(),
            fence: None,
            overdue_after: None,
        }
    }

    /// The variables that `plain_output` stands for. They are fixed, so every role may have them.
    pub(crate) fn plain_variables(&self) -> impl Iterator<Item = (OsString, OsString)> + use<> {
        let wanted = self.plain_output;
        let no_questions = self.terminal.is_none().then_some(NO_QUESTIONS).into_iter().flatten();
        let all = PLAIN_OUTPUT.into_iter().chain(no_questions).filter(move |_| wanted);
        all.map(|(name, value)| (name.into(), value.into()))
    }
}

/// What a command of [`Session::run`](crate::Session::run) came to. Its output is redacted.
#[derive(Debug, Serialize, Deserialize)]
pub struct Finished {
    /// How the command ended.
    pub state: State,
    /// The command's status, if one was reported.
    pub status: Option<Status>,
    /// Whether every process of the command is confirmed gone, or why the cell was lost first.
    pub gone: Result<bool, String>,
    /// The start and the end of standard output, as plain text.
    pub stdout: String,
    /// The same of standard error.
    pub stderr: String,
    /// Sentences on the rules and limits that the command met.
    pub notes: Vec<String>,
}

impl Finished {
    /// Takes the result of a job that has ended, with up to `room` bytes of its output.
    pub(crate) fn of(job: &Job, room: usize) -> Self {
        let summary = job.summary();
        let output = job.take_output(room, Measure::Plain, |_, _| "they are not kept".to_owned());
        let [stdout, stderr] = output.map(|excerpt| excerpt.text);
        Self {
            state: summary.state,
            status: summary.status,
            gone: summary.ending.map_or(Ok(false), |ending| ending.map(|it| it.gone)),
            stdout,
            stderr,
            notes: job.take_notes(),
        }
    }
}

/// Ends a job when it is dropped, for a caller that may be cancelled before it has the job's id.
pub(crate) struct KillOnDrop<'a>(Option<&'a Job>);

impl<'a> KillOnDrop<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self(Some(job))
    }

    /// Lets the job go on.
    pub fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for KillOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|job| job.kill());
    }
}
