//! Stands between an editor on our standard streams and an agent in a cell, which speak the Agent
//! Client Protocol.
//!
//! The editor runs on the host and would do what the agent asks. So no line passes as it came:
//! each is parsed, judged by the `relay`, and written anew. `prompts` adds hotcell's own questions.

mod handshake;
mod prompts;
mod relay;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hotcell_cell::Progress;
use hotcell_protocol::Channel;
use hotcell_session::{Events, Running, Session};
use hotcell_text::escaped_lines;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::relay::{Relay, Route};
use crate::cli::TIMED_OUT;
use crate::rpc::{Failure, INTERNAL_ERROR, Lines, Message, Outbox};

/// How long the agent may take to leave once the editor has, and the editor to read our last words.
const GRACE: Duration = Duration::from_secs(1);
/// How many messages may wait for an agent that is not reading.
const BACKLOG: usize = 1024;

/// The relay, with the way to the editor.
#[derive(Clone)]
struct Editor {
    relay: Arc<Mutex<Relay>>,
    outbox: Outbox,
}

impl Editor {
    fn relay(&self) -> MutexGuard<'_, Relay> {
        self.relay.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Relays until the editor or the `agent` has left, and returns the status to exit with. `folders`
/// are those of the host that the cell has, the workspace first. `tell` gets hotcell's notes.
pub async fn serve(
    session: &Session,
    agent: Running,
    folders: Vec<PathBuf>,
    tell: fn(&[String]),
) -> Result<u8> {
    let (input, output) =
        crate::mcp::stdio::open(CancellationToken::new()).context("cannot use stdin and stdout")?;
    let (outbox, writing) = Outbox::to(output);
    let mut writing = std::pin::pin!(writing);
    let relaying = async move {
        let editor = Editor { relay: Arc::new(Mutex::new(Relay::new(folders))), outbox };
        let Running { mut events, controls, .. } = agent;
        let (to_agent, mut waiting) = mpsc::channel::<Message>(BACKLOG);
        let feeding = async {
            while let Some(message) = waiting.recv().await
                && controls.write(&message.into_line()).await
            {}
            std::future::pending::<Infallible>().await
        };
        let mut following = std::pin::pin!(follow_agent(&editor, &mut events, &to_agent, tell));
        tokio::select! {
            // What the editor said last goes to the agent first.
            biased;
            never = feeding => match never {},
            status = &mut following => return status,
            () = async {
                follow_editor(&editor, input, &to_agent).await;
                tokio::task::yield_now().await;
            } => {}
            never = prompts::put_all(session, &editor, tell) => match never {},
        }
        controls.close_input();
        tokio::time::timeout(GRACE, following).await.unwrap_or(Ok(0))
    };
    tokio::select! {
        status = relaying => {
            let _ = tokio::time::timeout(GRACE, writing).await;
            status
        }
        _ = &mut writing => Ok(0),
    }
}

/// Answers the editor's first request with `why` no agent can start, since few people see a log.
pub async fn refuse(why: &anyhow::Error) -> Result<()> {
    let (mut input, mut output) = crate::mcp::stdio::open(CancellationToken::new())?;
    if let Some(Ok(Message::Request { id, .. })) = Lines::new().read(&mut input).await {
        let answer = Message::response(id, Err(Failure::new(INTERNAL_ERROR, why)));
        output.write_all(&answer.into_line()).await?;
        output.flush().await?;
    }
    Ok(())
}

/// It never waits for the agent, so that it sees the editor leave.
async fn follow_editor(
    editor: &Editor,
    mut input: impl AsyncRead + Unpin,
    to_agent: &mpsc::Sender<Message>,
) {
    let mut lines = Lines::new();
    while let Some(message) = lines.read(&mut input).await {
        let routes = match message {
            Ok(message) => editor.relay().take_from_editor(message),
            Err(failure) => vec![Route::Editor(Message::response(Value::Null, Err(failure)))],
        };
        for route in routes {
            let answer = match route {
                Route::Editor(message) => Some(message),
                Route::Agent(message) => to_agent.try_send(message).err().and_then(|unsent| {
                    editor.relay().give_up(unsent.into_inner(), "the agent is not reading")
                }),
            };
            if let Some(answer) = answer {
                editor.outbox.send(answer).await;
            }
        }
    }
}

/// Returns the agent's status, once each request that it left open has had an error.
async fn follow_agent(
    editor: &Editor,
    events: &mut Events,
    to_agent: &mpsc::Sender<Message>,
    tell: fn(&[String]),
) -> Result<u8> {
    let (mut lines, mut has_expired) = (Lines::new(), false);
    let status = loop {
        match events.next().await {
            Progress::Output(Channel::Stdout, bytes) => lines.add(&bytes),
            Progress::Output(_, bytes) => {
                let (mut log, text) = (tokio::io::stderr(), String::from_utf8_lossy(&bytes));
                let _ = log.write_all(escaped_lines(&text).as_bytes()).await.and(log.flush().await);
            }
            Progress::Expired => has_expired = true,
            Progress::Exited(exit) => {
                tell(&exit.notes);
                break Ok(if has_expired { TIMED_OUT } else { exit.status.in_a_shell() });
            }
            Progress::Ended(ending) => break Err(ending.err()),
            _ => {}
        }
        while let Some(message) = lines.take() {
            let route = match message {
                Ok(message) => editor.relay().take_from_agent(message),
                // Agents print the odd line of a log there.
                Err(failure) => {
                    tell(&[format!("the agent printed what is no message ({})", failure.message)]);
                    None
                }
            };
            match route {
                Some(Route::Editor(message)) => editor.outbox.send(message).await,
                Some(Route::Agent(message)) => drop(to_agent.send(message).await),
                None => {}
            }
        }
    };
    let why = match &status {
        Ok(status) => format!("the agent has ended with status {status}; its log may say why"),
        Err(Some(lost)) => lost.to_string(),
        Err(None) => "the agent was ended".to_owned(),
    };
    let answers = editor.relay().end(&why);
    for answer in answers {
        editor.outbox.send(answer).await;
    }
    status.or_else(|_| bail!(why))
}
