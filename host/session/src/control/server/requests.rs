//! The answer to each request. An error is sent as the reply.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;
use serde_json::Value;
use tokio::sync::mpsc;

use super::{Server, streams};
use crate::control::message::{Reply, Request};
use crate::control::registry::Entry;
use crate::control::wire::{Reader, Writer};
use crate::local::LocalSession;
use crate::tools::Outcome;
use crate::{Settings, Status};

const DOWNED: &str = "a person stopped it with `hotcell down`\nAsk them to restart this server.";

pub async fn answer(
    server: &Server,
    entry: &Entry,
    request: Request,
    reader: &mut Reader,
    writer: &mut Writer,
) -> Result<()> {
    let supervisor = &server.supervisor;
    let session = |settings| LocalSession::new(Arc::clone(supervisor), settings);
    let reply = match request {
        Request::Status => Reply::Status(Box::new(Status::of(entry, supervisor).await)),
        Request::Notes => Reply::Notes(supervisor.take_notes()),
        Request::Down => Reply::Down(server.stop(DOWNED).await),
        Request::Access(command) => Reply::Access(Box::new(command.carry_out(supervisor).await?)),
        Request::EndJob { run, .. } if run != supervisor.recorder().run_id() => {
            Reply::JobEnded(false)
        }
        Request::EndJob { job, .. } => {
            let job = supervisor.jobs().get(job)?;
            job.kill();
            job.ended().await;
            Reply::JobEnded(true)
        }
        Request::Join => return while_there(reader, keep_alive(server, writer)).await,
        Request::Attend { connection } => {
            let _locks = supervisor.locks().of(connection.as_deref());
            writer.message(&Reply::Attending { hidden_tools: supervisor.hidden_tools() }).await?;
            server.stopping.run_until_cancelled(reader.hangup()).await;
            return Ok(());
        }
        Request::Call { tool, arguments, settings, progress } => {
            let session = session(settings);
            let calling = async {
                let outcome = call(&session, &tool, arguments, progress, writer).await;
                Ok(writer.message(&Reply::Outcome(outcome)).await?)
            };
            return while_there(reader, calling).await;
        }
        Request::File { settings, request } => {
            let working = async {
                let answer = session(settings).file(request).await?;
                Ok(writer.message(&Reply::File(answer)).await?)
            };
            return while_there(reader, working).await;
        }
        Request::Exec { settings, exec } => {
            return streams::exec(&session(settings), exec, reader, writer).await;
        }
        Request::Input { job } => return streams::input(supervisor.jobs(), job, reader).await,
        Request::Run { settings, line, exec } => {
            return streams::run(&session(settings), &line, exec, reader, writer).await;
        }
        Request::Attach { principal, job } => {
            return streams::attach(&session(Settings::new(principal)), job, reader, writer).await;
        }
    };
    Ok(writer.message(&reply).await?)
}

/// Drops `work`, and so cancels it, if the client leaves.
async fn while_there(reader: &mut Reader, work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::select! {
        done = work => done,
        () = reader.hangup() => Ok(()),
    }
}

async fn keep_alive(server: &Server, writer: &mut Writer) -> Result<()> {
    let cell = server.supervisor.cell().await;
    if !server.stopping.is_cancelled() {
        // Grants are no reason to take it for another cell than the options describe.
        let cell = cell?;
        let policy = cell.grants().terms().map_or_else(|| cell.policy(), |terms| terms.base);
        writer.message(&Reply::Joined { digest: policy.digest() }).await?;
        server.stopping.cancelled().await;
    }
    // As after a crash, the client's next call starts a new cell.
    if server.is_unreachable.load(Ordering::Relaxed) {
        return Ok(());
    }
    Ok(writer.message(&Reply::Stopped).await?)
}

async fn call(
    session: &LocalSession,
    tool: &str,
    arguments: Value,
    progress: bool,
    writer: &mut Writer,
) -> Outcome {
    let (sender, mut lines) = mpsc::channel(1);
    let sender = progress.then_some(sender);
    let forward = async {
        while let Some(line) = lines.recv().await {
            let _ = writer.message(&Reply::Progress(line)).await;
        }
    };
    tokio::join!(session.call(tool, arguments, sender), forward).0
}
