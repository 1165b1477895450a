//! Requests and grants as they are reported. Their text is raw, and `Display` escapes it.

use std::fmt;

use hotcell_policy::{Access, Exception, GitRight, Scope};
use hotcell_text::escaped;
use serde::{Deserialize, Serialize};

use super::DownloadStatus;
use crate::jobs::JobId;

/// Where a request stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It waits for a person.
    Pending,
    /// The cell has the access.
    Approved,
    /// A person has refused it, and asking again changes nothing.
    Denied,
    /// Its path was swapped, the policy no longer allows it, or its grant was revoked.
    Stale,
}

/// What is asked for or granted: a path and its mode, a destination, a port, a device, a right of
/// git's or an exception to a list of rules.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Subject {
    /// The host path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The mode of the path, `ro` or `rw`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    /// The network destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    /// The port to publish.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub publish: Option<u16>,
    /// What the host does for the cell's git, as [`GitRight`] spells it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git: Option<String>,
    /// The requests beyond a list of rules, as [`Exception`] spells them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<String>,
    /// `gpu`, or the path of a device file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
}

/// A request, as tools and `hotcell requests` report it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RequestStatus {
    /// The id by which a person answers it.
    pub id: String,
    /// Where the request stands.
    pub state: State,
    /// What is asked for.
    #[serde(flatten)]
    pub subject: Subject,
    /// The agent's reason, in its own words.
    pub reason: String,
    /// The agent asked. Otherwise a program tried the destination.
    pub explicit: bool,
    /// How long ago the request was made.
    pub age_ms: u64,
    /// The jobs that ended when the cell was relaunched to grant it.
    pub ended_jobs: Vec<EndedJob>,
    /// What else a yes allows, if the destination is a package manager's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub download: Option<DownloadStatus>,
}

/// A grant, as tools and `hotcell status` report it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GrantStatus {
    /// The id by which a person revokes it.
    pub id: String,
    /// The request that it answered.
    pub request: Option<String>,
    /// What is granted.
    #[serde(flatten)]
    pub subject: Subject,
    /// Whether it holds for every cell of the workspace.
    pub saved: bool,
    /// Where the host reaches a published port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

/// A job that a relaunch ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EndedJob {
    /// The job's number.
    pub job: JobId,
    /// The job's command line.
    pub command: String,
}

impl State {
    /// The word under which the state is reported.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::Stale => "stale",
        }
    }
}

impl From<&Access> for Subject {
    fn from(access: &Access) -> Self {
        match access {
            Access::Path { path, writable } => Self {
                path: Some(path.to_string_lossy().into_owned()),
                mode: Some(if *writable { "rw" } else { "ro" }.to_owned()),
                ..Self::default()
            },
            Access::Network(place) => Self { network: Some(place.to_string()), ..Self::default() },
            Access::Publish(port) => Self { publish: Some(*port), ..Self::default() },
            Access::Device(it) => Self { device: Some(it.to_string()), ..Self::default() },
            Access::Git(right) => Self { git: Some(right.to_string()), ..Self::default() },
            Access::Http(it) => Self { http: Some(it.to_string()), ..Self::default() },
        }
    }
}

/// The mode comes first, so that no file name can imitate it.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Ok(right)) = self.git.as_deref().map(str::parse::<GitRight>) {
            return f.write_str(&escaped(&right.described()));
        }
        if let Some(Ok(Exception { scope, rule })) = self.http.as_deref().map(str::parse) {
            return match scope {
                Scope::Host(host) => write!(f, "HTTP requests to {host} that match {rule}"),
                Scope::Secret(name) => write!(f, "the use of the secret {name} for {rule}"),
            };
        }
        match self.device.as_deref() {
            Some("gpu") => return f.write_str("the use of this machine's GPUs"),
            Some(path) => return write!(f, "the use of the device {}", escaped(path)),
            None => {}
        }
        match (&self.path, &self.network, self.publish) {
            (Some(path), ..) if self.mode.as_deref() == Some("rw") => {
                write!(f, "read-write access to {}", escaped(path))
            }
            (Some(path), ..) => write!(f, "read-only access to {}", escaped(path)),
            (_, Some(place), _) => write!(f, "network access to {}", escaped(place)),
            (.., Some(port)) => write!(f, "the publishing of port {port} on the host's loopback"),
            _ => f.write_str("an access that this hotcell does not know"),
        }
    }
}

impl RequestStatus {
    /// What a person decides on, safe to show.
    pub fn question(&self) -> String {
        let asked = match (self.explicit, self.reason.is_empty()) {
            (true, false) => format!(
                "The agent asks for {}\nIts reason, in its own words: {}",
                self.subject,
                escaped(&self.reason)
            ),
            (true, true) => format!("The agent asks for {}\nIt gave no reason.", self.subject),
            (false, _) => format!("A program in the cell was refused {}", self.subject),
        };
        asked + &self.download.as_ref().map(DownloadStatus::terms).unwrap_or_default()
    }
}

impl GrantStatus {
    /// Whether a person could mean it by `word`.
    pub fn answers_to(&self, word: &str) -> bool {
        let Subject { path, network, publish, git, http, device, .. } = &self.subject;
        self.id == word
            || [&self.request, path, network, git, http, device]
                .iter()
                .any(|name| name.as_deref() == Some(word))
            || publish.is_some_and(|port| port.to_string() == word)
    }
}

impl fmt::Display for EndedJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "job {} (`{}`)", self.job, escaped(&self.command))
    }
}
