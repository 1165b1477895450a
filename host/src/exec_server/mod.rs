//! Serves Codex's executor protocol on standard input and output, so that Codex's own tools work
//! in a cell.
//!
//! The protocol has no versions. We announce no capability, pass over members that we do not know,
//! and refuse a method or a sandbox that we do not know.

mod files;
mod notes;
mod output;
mod processes;
mod sandbox;
mod uri;
mod variables;
mod walk;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use hotcell_session::{Session, token};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::files::Files;
use self::notes::Notes;
use self::processes::{Processes, SHELL};
use self::uri::FileUri;
use crate::rpc::{
    Failure, INVALID_PARAMS, INVALID_REQUEST, Lines, Message, Outbox, UNKNOWN_METHOD,
};

/// How long requests in flight may go on once input has ended.
const GRACE: Duration = Duration::from_secs(1);
const MOST_IN_FLIGHT: usize = 1024;

type Answer = Result<Value, Failure>;

struct Server {
    outbox: Outbox,
    files: Arc<Files>,
    processes: Processes,
    in_flight: JoinSet<()>,
}

/// Returns when the client has left. The first command's output carries the `notes`.
pub async fn serve(session: Session, notes: Vec<String>) -> Result<()> {
    let (mut input, output) =
        crate::mcp::stdio::open(CancellationToken::new()).context("cannot use stdin and stdout")?;
    let (outbox, writing) = Outbox::to(output);
    let mut writing = std::pin::pin!(writing);
    let notes = Arc::new(Notes::new(notes));
    let mut server = Server {
        files: Arc::new(Files::new(session.clone(), Arc::clone(&notes))),
        processes: Processes::new(session, outbox.clone(), notes),
        outbox,
        in_flight: JoinSet::new(),
    };
    let serving = async move {
        let mut lines = Lines::new();
        while let Some(message) = lines.read(&mut input).await {
            match message {
                Ok(Message::Request { id, method, params }) => {
                    if let Some(answer) = server.begin(&id, &method, params).transpose() {
                        server.outbox.respond(id, answer).await;
                    }
                }
                Ok(Message::Notification { .. } | Message::Response { .. }) => {}
                // Codex takes no response whose id is null.
                Err(failure) => server.outbox.respond(json!(-1), Err(failure)).await,
            }
        }
        let _ = tokio::time::timeout(GRACE, server.in_flight.join_all()).await;
    };
    tokio::select! {
        () = serving => drop(tokio::time::timeout(GRACE, writing).await),
        _ = &mut writing => {}
    }
    Ok(())
}

impl Server {
    /// Gives the result, unless that is to be sent later. Requests about one process take effect
    /// in their order.
    fn begin(&mut self, id: &Value, method: &str, params: Value) -> Result<Option<Value>, Failure> {
        match method {
            "initialize" => {
                Ok(Some(json!({"sessionId": token()?, "environmentInfo": environment()})))
            }
            "environment/info" => Ok(Some(environment())),
            "process/start" => {
                self.files.end_patch();
                self.processes.start(id.clone(), read(params)?).map(|()| None)
            }
            "process/write" => Ok(Some(self.processes.write(read(params)?))),
            "process/signal" => Ok(Some(self.processes.signal(read(params)?))),
            "process/terminate" => Ok(Some(self.processes.terminate(read(params)?))),
            "process/read" => {
                let reading = self.processes.read(read(params)?)?;
                self.answer_later(id, reading)
            }
            _ => {
                let unknown = || Failure::new(UNKNOWN_METHOD, format!("no method is {method:?}"));
                let (files, op) = (Arc::clone(&self.files), files::Op::named(method));
                let (op, params) = (op.ok_or_else(unknown)?, read(params)?);
                self.answer_later(id, async move { files.perform(op, params).await })
            }
        }
    }

    fn answer_later(
        &mut self,
        id: &Value,
        work: impl Future<Output = Answer> + Send + 'static,
    ) -> Result<Option<Value>, Failure> {
        while self.in_flight.try_join_next().is_some() {}
        if self.in_flight.len() >= MOST_IN_FLIGHT {
            return Err(Failure::new(INVALID_REQUEST, format!("{MOST_IN_FLIGHT} requests wait")));
        }
        let (id, outbox) = (id.clone(), self.outbox.clone());
        self.in_flight.spawn(async move { outbox.respond(id, work.await).await });
        Ok(None)
    }
}

fn read<T: DeserializeOwned>(params: Value) -> Result<T, Failure> {
    serde_json::from_value(params)
        .map_err(|why| Failure::new(INVALID_PARAMS, format!("cannot read the parameters: {why}")))
}

/// A cell has the workspace and its own home folder at the host's paths.
fn environment() -> Value {
    json!({
        "shell": {"name": "bash", "path": SHELL},
        "cwd": std::env::current_dir().ok().map(FileUri),
        "userHomeDir": std::env::home_dir().map(FileUri),
        "platformOs": "linux",
    })
}

/// Bytes, which the protocol has in base64.
#[derive(Default, serde::Deserialize)]
#[serde(try_from = "String")]
struct Bytes(Vec<u8>);

impl TryFrom<String> for Bytes {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

fn encoded(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}
