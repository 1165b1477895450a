//! The requests that carry a job's streams.

use std::io;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use hotcell_cell::jobs::{Job, JobId, Piece, Stream, Streamed};
use hotcell_cell::{CallError, Progress};
use hotcell_protocol::Channel;
use tokio::sync::mpsc;

use crate::control::JobStatus;
use crate::control::message::{Event, Exec, Reply, Steer, Told};
use crate::control::wire::{Frame, Reader, Writer};
use crate::tools::Workbench;

/// The job ends with the connection.
pub async fn exec(
    workbench: &Arc<Workbench>,
    exec: Exec,
    reader: &mut Reader,
    writer: &mut Writer,
) -> Result<()> {
    let cell = tokio::select! {
        cell = workbench.cell() => cell?,
        () = reader.hangup() => return Ok(()),
    };
    let command = exec.command(&cell)?;
    let unattended = !command.stdin && command.terminal.is_none();
    let mut streamed = match workbench.jobs().stream(&cell, command).await {
        Err(CallError::Fault(fault)) => {
            return Ok(writer.message(&Reply::NotStarted(fault)).await?);
        }
        started => started?,
    };
    let job = Arc::clone(streamed.job());
    writer.message(&Reply::Started { job: job.id(), unattended }).await?;
    let steering = async {
        while let Ok(steer) = reader.message().await {
            match (steer, job.remote()) {
                (Steer::Control(control), Some(remote)) => remote.control(control),
                (Steer::End, _) => job.kill(),
                _ => {}
            }
        }
    };
    // Either fails only when the client is gone.
    tokio::select! {
        _ = relay(&mut streamed, writer) => {}
        () = steering => {}
    }
    Ok(())
}

async fn relay(streamed: &mut Streamed, writer: &mut Writer) -> io::Result<()> {
    loop {
        let progress = streamed.next().await;
        let last = matches!(progress, Progress::Ended(_));
        if let Progress::Output(channel, bytes) = &progress {
            writer.data(*channel, bytes).await?;
        } else if let Some(event) = Event::of(progress) {
            writer.message(&event).await?;
        }
        if last {
            return Ok(());
        }
    }
}

pub async fn input(workbench: &Workbench, job: JobId, reader: &mut Reader) -> Result<()> {
    let job = workbench.jobs().get(job)?;
    let Some(remote) = job.remote().filter(|_| job.is_streamed()) else { return Ok(()) };
    while let Ok(Frame::<Steer>::Data(_, bytes)) = reader.frame().await
        && remote.write(&bytes).await
    {}
    remote.close_input();
    Ok(())
}

/// The job outlives the connection, and never waits for it.
pub async fn attach(
    workbench: &Workbench,
    id: JobId,
    reader: &mut Reader,
    writer: &mut Writer,
) -> Result<()> {
    let unknown = |_| anyhow!("the cell has no job {id}\n`hotcell status` lists its jobs.");
    let job = workbench.jobs().get(id).map_err(unknown)?;
    ensure!(
        !job.is_streamed(),
        "job {id} is attached to the `hotcell exec` or `run` that started it"
    );
    writer.message(&Reply::Attached { terminal: job.has_terminal() }).await?;
    let (refuse, refusals) = mpsc::channel(1);
    let steering = async {
        while let Ok(frame) = reader.frame().await {
            let written = match frame {
                Frame::Data(_, bytes) => job.write(bytes, false),
                Frame::Message(Steer::CloseInput) => job.write(Vec::new(), true),
                // It fails only for a job that has ended, which the client is about to learn.
                Frame::Message(Steer::Control(control)) => job.control(control).or(Ok(())),
                Frame::Message(Steer::End) => return job.kill(),
            };
            if let Err(error) = written {
                let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
                let _ = refuse.try_send(format!("{cause}."));
            }
        }
    };
    tokio::select! {
        _ = show(&job, refusals, writer) => {}
        () = steering => {}
    }
    Ok(())
}

async fn show(job: &Job, mut notes: mpsc::Receiver<String>, writer: &mut Writer) -> io::Result<()> {
    let mut offsets = job.recent();
    loop {
        let piece = tokio::select! {
            piece = job.follow(&mut offsets) => piece,
            Some(note) = notes.recv() => {
                writer.message(&Told::Note(note)).await?;
                continue;
            }
        };
        match piece {
            Some(Piece::Bytes(Stream::Stdout, bytes)) => {
                writer.data(Channel::Stdout, &bytes).await?
            }
            Some(Piece::Bytes(Stream::Stderr, bytes)) => {
                writer.data(Channel::Stderr, &bytes).await?
            }
            Some(Piece::Skipped(count)) => {
                let note = format!("{count} bytes were printed faster than they could be shown.");
                writer.message(&Told::Note(note)).await?;
            }
            None => return writer.message(&Told::Ended(JobStatus::of(&job.summary(), None))).await,
        }
    }
}
