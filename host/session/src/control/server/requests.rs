//! The answer to each request. An error is sent as the reply.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Server, streams};
use crate::control::Status;
use crate::control::caller::DOWNED;
use crate::control::message::{Reply, Request};
use crate::control::registry::Entry;
use crate::control::wire::{Reader, Writer};
use crate::tools::{Outcome, Session};

pub async fn answer(
    server: &Server,
    entry: &Entry,
    request: Request,
    reader: &mut Reader,
    writer: &mut Writer,
) -> Result<()> {
    let workbench = &server.workbench;
    let reply = match request {
        Request::Status => Reply::Status(Box::new(Status::of(entry, workbench).await)),
        Request::Notes => Reply::Notes(workbench.take_notes()),
        Request::Down => Reply::Down(server.stop(DOWNED).await),
        Request::Access(order) => Reply::Ledger(Box::new(order.carry_out(workbench).await?)),
        Request::Join => return while_there(reader, hold(server, writer)).await,
        Request::Attend { connection } => {
            let _locks = workbench.holders().of(Some(&connection));
            writer.message(&Reply::Attending { hidden_tools: workbench.hidden_tools() }).await?;
            server.stopping.run_until_cancelled(reader.hangup()).await;
            return Ok(());
        }
        Request::Call { tool, arguments, settings, progress } => {
            let session = Session::new(Arc::clone(workbench), settings);
            let calling = async {
                let outcome = call(&session, &tool, arguments, progress, writer).await;
                Ok(writer.message(&Reply::Outcome(outcome)).await?)
            };
            return while_there(reader, calling).await;
        }
        Request::Exec(exec) => return streams::exec(workbench, exec, reader, writer).await,
        Request::Input { job } => return streams::input(workbench, job, reader).await,
        Request::Attach { job } => return streams::attach(workbench, job, reader, writer).await,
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

async fn hold(server: &Server, writer: &mut Writer) -> Result<()> {
    let cell = server.workbench.cell().await;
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
    session: &Session,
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
    let never = CancellationToken::new();
    tokio::join!(session.call(tool, arguments, &never, sender), forward).0
}
