//! What is said of a run as a whole. All of it follows from its events, so it can be checked.

use std::path::PathBuf;

use hotcell_text::shell_word;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::event::{Event, Link, get_path};

/// How many characters of its first command stand for a run.
const TITLE: usize = 200;

/// Whether a run is over, and how.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It has no last event yet.
    #[default]
    Running,
    /// Its brain wrote its end.
    Ended,
    /// Its brain died, or could not write its end.
    Killed,
}

/// A row of the table `runs`. Times are milliseconds since 1970.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// Its 12 hex digits.
    pub id: String,
    /// The workspace's path as text. [`Self::workspace`] gives it exactly.
    pub workspace: String,
    /// The exact bytes of that path, only if they are not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace_base64: Option<String>,
    /// The command that the brain served, such as `run` or `mcp`.
    pub kind: String,
    /// The backend of its last cell, if it launched one.
    pub backend: Option<String>,
    /// The digest of each policy that was in force, in order.
    pub policies: Vec<String>,
    /// Whether it is over.
    pub state: State,
    /// The time of its first event.
    pub started: u64,
    /// The time of its last event, once it is over.
    pub ended: Option<u64>,
    /// The start of its first command.
    pub command: Option<String>,
    /// The earlier run whose work it took up.
    pub resumes: Option<String>,
    /// Whether a later run could take it up.
    pub resumable: bool,
    /// How many events it has.
    pub events: u64,
    /// How many bytes their hashes and bodies take.
    pub bytes: u64,
    /// The last event's hash.
    pub head: String,
}

/// A run with its events.
pub struct Chain {
    /// The row, as it is stored or as it follows from a spool.
    pub run: Run,
    /// The events, in order.
    pub links: Vec<Link>,
}

impl State {
    /// Returns the word that the database and the output have for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Ended => "ended",
            Self::Killed => "killed",
        }
    }
}

impl Run {
    /// Derives the row from a run's events.
    pub fn of(id: &str, links: &[Link]) -> Self {
        let mut run = Self { id: id.to_owned(), events: links.len() as u64, ..Self::default() };
        run.bytes = links.iter().map(|link| (link.hash.len() + link.body.len()) as u64).sum();
        run.head =
            links.last().map_or(id.into(), |last| String::from_utf8_lossy(&last.hash).into());
        links.iter().filter_map(Link::event).for_each(|event| run.take_in(&event));
        run
    }

    /// Returns the workspace's exact path.
    pub fn workspace(&self) -> PathBuf {
        let exact = self.workspace_base64.as_ref().map(|exact| json!({"path_base64": exact}));
        exact.and_then(|it| get_path(&it, "path")).unwrap_or_else(|| self.workspace.clone().into())
    }

    fn take_in(&mut self, event: &Event) {
        let text = |field| event.text(field).map(str::to_owned);
        match event.kind.as_str() {
            "start" if event.seq == 1 => {
                self.workspace = text("workspace").unwrap_or_default();
                self.workspace_base64 = text("workspace_base64");
                self.kind = text("kind").unwrap_or_default();
                self.resumes = text("resumes");
                self.resumable = event.fields["resumable"] == true;
                self.started = event.time;
            }
            "launch" | "grant" | "revocation" | "reload" => {
                self.backend = text("backend").or(self.backend.take());
                let digest = text("digest").filter(|new| self.policies.last() != Some(new));
                self.policies.extend(digest);
            }
            "command" if self.command.is_none() => {
                self.command = Some(command_line(&event.fields).chars().take(TITLE).collect());
            }
            "finished" => self.resumable = false,
            "end" => (self.state, self.ended) = (State::Ended, Some(event.time)),
            "killed" => (self.state, self.ended) = (State::Killed, Some(event.time)),
            _ => {}
        }
    }
}

impl Chain {
    /// Makes the chain of a spool. If its brain is gone and never ended it, it gets a last event
    /// that says so.
    pub fn spooled(id: &str, mut links: Vec<Link>, is_cut_off: bool) -> Self {
        links.extend(links.last().filter(|_| is_cut_off).and_then(Link::killed_after));
        Self { run: Run::of(id, &links), links }
    }

    /// Parses the events, and passes over those that cannot be read.
    pub fn events(&self) -> impl Iterator<Item = Event> {
        self.links.iter().filter_map(Link::event)
    }
}

/// Returns what a `command` event ran, as a line for a shell.
pub fn command_line(fields: &Value) -> String {
    match fields["argv"].as_array() {
        Some(argv) => {
            argv.iter().filter_map(Value::as_str).map(shell_word).collect::<Vec<_>>().join(" ")
        }
        None => fields["line"].as_str().unwrap_or_default().to_owned(),
    }
}
