//! Following a job whose output is kept, and typing into it.

use std::sync::Arc;

use anyhow::Result;
use hotcell_cell::jobs::{Job, Piece, Stream};
use hotcell_protocol::Channel;
use hotcell_protocol::message::Control;
use tokio::sync::mpsc;

use crate::JobStatus;
use crate::control::{SocketAttachment, SocketInput};
use crate::rights::Rights;
use crate::running::Either;

/// What an attached job shows: its recent output, and then all that follows.
pub struct Attachment {
    /// Whether the job has a terminal.
    pub terminal: bool,
    pub(crate) source: Either<Follower, SocketAttachment>,
}

/// The way to an attached job's input. A failure here shows as a note in the [`Attachment`].
pub struct AttachInput(pub(crate) Either<JobInput, SocketInput>);

/// One thing that an attached client is shown.
pub enum AttachEvent {
    /// The job wrote these bytes.
    Output(Channel, Vec<u8>),
    /// A sentence of hotcell's own, such as why input was refused.
    Note(String),
    /// The job has ended. Nothing follows this.
    Ended(JobStatus),
}

pub(crate) struct Follower {
    job: Arc<Job>,
    offsets: [u64; 2],
    refusals: mpsc::Receiver<String>,
}

pub(crate) struct JobInput {
    job: Arc<Job>,
    /// Only a principal with a role has any that could refuse input.
    rights: Option<Rights>,
    refusals: mpsc::Sender<String>,
}

/// Attaches to a job of this process.
pub(crate) fn own(job: Arc<Job>, rights: Option<Rights>) -> (Attachment, AttachInput) {
    let (sender, refusals) = mpsc::channel(1);
    let follower = Follower { job: Arc::clone(&job), offsets: job.recent(), refusals };
    let attachment = Attachment { terminal: job.has_terminal(), source: Either::Own(follower) };
    (attachment, AttachInput(Either::Own(JobInput { job, rights, refusals: sender })))
}

impl Attachment {
    /// Waits for the next event. It fails only if the brain of a joined cell dies.
    pub async fn next(&mut self) -> Result<AttachEvent> {
        match &mut self.source {
            Either::Own(follower) => Ok(follower.next().await),
            Either::Joined(socket) => socket.next().await,
        }
    }
}

impl Follower {
    async fn next(&mut self) -> AttachEvent {
        let piece = tokio::select! {
            piece = self.job.follow(&mut self.offsets) => piece,
            Some(note) = self.refusals.recv() => return AttachEvent::Note(note),
        };
        match piece {
            Some(Piece::Bytes(Stream::Stdout, bytes)) => {
                AttachEvent::Output(Channel::Stdout, bytes)
            }
            Some(Piece::Bytes(Stream::Stderr, bytes)) => {
                AttachEvent::Output(Channel::Stderr, bytes)
            }
            Some(Piece::Skipped(count)) => AttachEvent::Note(format!(
                "{count} bytes were printed faster than they could be shown."
            )),
            None => AttachEvent::Ended(JobStatus::of(&self.job.summary(), None)),
        }
    }
}

impl AttachInput {
    /// Queues input, without waiting for the job to read it.
    pub async fn write(&mut self, bytes: &[u8]) {
        match &mut self.0 {
            Either::Own(input) => input.write(bytes, false),
            Either::Joined(socket) => socket.write(bytes).await,
        }
    }

    /// Ends the job's input.
    pub async fn close_input(&mut self) {
        match &mut self.0 {
            Either::Own(input) => input.write(&[], true),
            Either::Joined(socket) => socket.close_input().await,
        }
    }

    /// Passes on a signal or a window's size.
    pub async fn control(&mut self, control: Control) {
        match &mut self.0 {
            // It fails only for a job that has ended, which the client is about to learn.
            Either::Own(input) => drop(input.job.control(control)),
            Either::Joined(socket) => socket.control(control).await,
        }
    }
}

impl JobInput {
    fn write(&self, bytes: &[u8], eof: bool) {
        let rights = self.rights.as_ref().filter(|_| !bytes.is_empty());
        let allowed = rights.map_or(Ok(()), Rights::check_input);
        if let Err(error) = allowed.and_then(|()| self.job.write(bytes.to_vec(), eof)) {
            let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
            let _ = self.refusals.try_send(format!("{cause}."));
        }
    }
}
