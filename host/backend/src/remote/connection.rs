//! The policy's `remote.command`, which is the brain's child. Its standard streams lead to a shell
//! on the other machine, and then to the hands that the shell becomes.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hotcell_link::Transport;
use hotcell_places::Places;
use hotcell_policy::Policy;
use hotcell_protocol::message::FaultKind;
use hotcell_text::escaped;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::bootstrap;
use crate::pipes::Pipes;
use crate::{BoxFuture, Instance, Remedies};

/// How long the command may take to leave once its output has ended.
const LEAVING: Duration = Duration::from_secs(10);
const MOST_WORDS: usize = 1024;

/// Dropping it kills the command.
pub struct Connection {
    client: Child,
    /// The end of its standard error.
    words: Arc<Mutex<Vec<u8>>>,
    listening: JoinHandle<()>,
}

impl Connection {
    pub async fn open(places: &Places, policy: &Policy) -> Result<(Self, Transport)> {
        let (name, arguments) = policy.remote_command.split_first().context(
            "the remote backend needs a command\n\
             Set remote.command in the policy, such as [\"ssh\", \"build-box\"].",
        )?;
        let mut command = Command::new(program(name, places)?);
        for name in policy.secret_sources() {
            command.env_remove(name);
        }
        let mut client = command
            .args(arguments)
            .current_dir("/")
            .env("PATH", places.host_path())
            // In a group of its own, so that Ctrl-C reaches the cell only through us.
            .process_group(0)
            .kill_on_drop(true)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run `{}`", escaped(name)))?;
        let mut transport = Transport::from(Pipes::of(&mut client)?);
        let words = Arc::default();
        let errors = client.stderr.take().context("no pipes")?;
        let listening = tokio::spawn(keep_end(errors, Arc::clone(&words)));
        let mut connection = Self { client, words, listening };
        match bootstrap::start_hands(&mut transport).await {
            Ok(()) => Ok((connection, transport)),
            Err(cause) => {
                drop(transport);
                Err(connection.failure(&cause.to_string()).await)
            }
        }
    }

    /// The error for a start that failed so, with what the command said about it.
    pub async fn failure(&mut self, message: &str) -> anyhow::Error {
        let _ = timeout(Duration::from_secs(1), &mut self.listening).await;
        let (cause, remedy) = message.split_at(message.find('\n').unwrap_or(message.len()));
        let words = self.stderr_head().map(|words| format!(" ({})", escaped(&words)));
        anyhow!("remote.command failed: {cause}{}{remedy}", words.unwrap_or_default())
    }
}

impl Instance for Connection {
    fn exit_reason(&self) -> &'static str {
        "the link was cut, or the hands died"
    }

    fn stderr_head(&self) -> Option<String> {
        let words = self.words.lock().unwrap_or_else(PoisonError::into_inner);
        let words =
            String::from_utf8_lossy(&words).split_whitespace().collect::<Vec<_>>().join(" ");
        Some(words).filter(|words| !words.is_empty())
    }

    fn remedies(&self) -> Remedies {
        Box::new(|kind| {
            let remedy = match kind {
                None => "Check the link to the other machine. Work that was left there is kept.",
                Some(FaultKind::Mount) => {
                    "If the workspace's path lies in a system folder, such as /opt or /usr/src, the \
                     other machine needs a folder at that path. It may be empty."
                }
                Some(FaultKind::Other) => return None,
                _ => {
                    "The cause lies on the other machine. `hotcell doctor` there gives the remedy."
                }
            };
            Some(remedy.into())
        })
    }

    /// A cut link also ends the stream. Only the hands' own exit, after the cell's, is a success.
    fn stop(&mut self, stream_ended: bool) -> BoxFuture<'_, bool> {
        Box::pin(async move {
            let patience = if stream_ended { LEAVING } else { Duration::ZERO };
            let exit = timeout(patience, self.client.wait()).await;
            let _ = self.client.start_kill();
            matches!(exit, Ok(Ok(status)) if status.success() && stream_ended)
        })
    }
}

async fn keep_end(mut errors: ChildStderr, words: Arc<Mutex<Vec<u8>>>) {
    let mut piece = [0; MOST_WORDS];
    while let Ok(length @ 1..) = errors.read(&mut piece).await {
        let mut words = words.lock().unwrap_or_else(PoisonError::into_inner);
        words.extend(&piece[..length]);
        let excess = words.len().saturating_sub(MOST_WORDS);
        words.drain(..excess);
    }
}

/// Never one in the workspace, where a cell could have written it.
fn program(name: &str, places: &Places) -> Result<PathBuf> {
    places.host_program(name).with_context(|| places.no_host_program(name, "remote.command"))
}
