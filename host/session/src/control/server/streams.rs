//! The requests that carry a job's streams. Each relays between a connection and the session.

use anyhow::Result;
use hotcell_cell::jobs::{JobId, Jobs, StreamControl};
use hotcell_cell::{CallError, Progress};
use tokio_util::sync::CancellationToken;

use crate::control::message::{AttachMessage, Event, JobCommand, Reply};
use crate::control::wire::{Frame, Reader, Writer};
use crate::local::LocalSession;
use crate::{AttachEvent, Attachment, Events, Exec, Running};

/// The job ends with the connection.
pub async fn exec(
    session: &LocalSession,
    exec: Exec,
    reader: &mut Reader,
    writer: &mut Writer,
) -> Result<()> {
    // A client that leaves during the start hooks gets no command.
    tokio::select! {
        cell = session.supervisor.cell() => cell?,
        () = reader.hangup() => return Ok(()),
    };
    let Running { job, stdin, terminal, mut events, controls } = match session.exec(exec).await? {
        Ok(running) => running,
        Err(error) => return not_started(error, writer).await,
    };
    writer.message(&Reply::Started { job, stdin, terminal: terminal.is_some() }).await?;
    let obeying = async {
        while let Ok(command) = reader.message().await {
            match command {
                JobCommand::Control(control) => controls.control(control),
                JobCommand::CloseInput => controls.close_input(),
                JobCommand::End => controls.end(),
            }
        }
    };
    // Either fails only when the client is gone.
    tokio::select! {
        _ = relay(&mut events, writer) => {}
        () = obeying => {}
    }
    Ok(())
}

async fn relay(events: &mut Events, writer: &mut Writer) -> Result<()> {
    loop {
        let progress = events.next().await;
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

pub async fn input(jobs: &Jobs, job: JobId, reader: &mut Reader) -> Result<()> {
    let Some(stream) = StreamControl::of(jobs.get(job)?) else { return Ok(()) };
    while let Ok(Frame::<JobCommand>::Data(_, bytes)) = reader.frame().await
        && stream.write(&bytes).await
    {}
    stream.close_input();
    Ok(())
}

/// The job ends when the client sends anything, or leaves.
pub async fn run(
    session: &LocalSession,
    line: &str,
    exec: Exec,
    reader: &mut Reader,
    writer: &mut Writer,
) -> Result<()> {
    let end = CancellationToken::new();
    let listening = async {
        let _ = reader.message::<JobCommand>().await;
        end.cancel();
        std::future::pending().await
    };
    let ran = tokio::select! {
        ran = session.run(line, exec, &end) => ran?,
        never = listening => never,
    };
    match ran {
        Ok(finished) => Ok(writer.message(&Reply::Finished(finished)).await?),
        Err(error) => not_started(error, writer).await,
    }
}

async fn not_started(error: CallError, writer: &mut Writer) -> Result<()> {
    match error {
        CallError::Fault(fault) => Ok(writer.message(&Reply::NotStarted(fault)).await?),
        lost => Err(lost.into()),
    }
}

/// The job outlives the connection, and never waits for it.
pub async fn attach(
    session: &LocalSession,
    job: JobId,
    reader: &mut Reader,
    writer: &mut Writer,
) -> Result<()> {
    let (mut attachment, mut input) = session.attach(job).await?;
    writer.message(&Reply::Attached { terminal: attachment.terminal }).await?;
    let obeying = async {
        while let Ok(frame) = reader.frame().await {
            match frame {
                Frame::Data(_, bytes) => input.write(&bytes).await,
                Frame::Message(JobCommand::CloseInput) => input.close_input().await,
                Frame::Message(JobCommand::Control(control)) => input.control(control).await,
                Frame::Message(JobCommand::End) => return,
            }
        }
    };
    tokio::select! {
        _ = show(&mut attachment, writer) => {}
        () = obeying => {}
    }
    Ok(())
}

async fn show(attachment: &mut Attachment, writer: &mut Writer) -> Result<()> {
    loop {
        match attachment.next().await? {
            AttachEvent::Output(channel, bytes) => writer.data(channel, &bytes).await?,
            AttachEvent::Note(note) => writer.message(&AttachMessage::Note(note)).await?,
            AttachEvent::Ended(job) => {
                return Ok(writer.message(&AttachMessage::Ended(job)).await?);
            }
        }
    }
}
