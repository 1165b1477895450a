//! A client's ends of the connections that carry a job's streams.

use anyhow::Result;
use hotcell_cell::{CallError, Progress};
use hotcell_protocol::Channel;
use hotcell_protocol::message::Control;
use tokio::sync::{Mutex, mpsc, watch};

use super::message::{AttachMessage, Event, JobCommand};
use super::wire::{Frame, Reader, Writer};
use crate::AttachEvent;

fn brain_died() -> CallError {
    CallError::Lost("its brain died".into())
}

/// What becomes of a streamed command.
pub struct SocketEvents(pub(super) Reader);

impl SocketEvents {
    pub async fn next(&mut self) -> Progress {
        match self.0.frame::<Event>().await {
            Ok(Frame::Data(channel, bytes)) => Progress::Output(channel, bytes),
            Ok(Frame::Message(event)) => event.progress(),
            Err(_) => Progress::Ended(Err(brain_died())),
        }
    }
}

/// The way to a streamed command. Dropping it ends the command.
pub struct SocketControls {
    commands: mpsc::UnboundedSender<JobCommand>,
    /// How many commands are still to be written.
    unwritten: watch::Sender<usize>,
    input: Mutex<Option<Writer>>,
}

impl SocketControls {
    /// `writer` is of the connection that started the command, and `input` of one to itself.
    pub(super) fn new(mut writer: Writer, input: Option<Writer>) -> Self {
        let (commands, mut waiting) = mpsc::unbounded_channel();
        let unwritten = watch::Sender::new(0);
        let count = unwritten.clone();
        tokio::spawn(async move {
            while let Some(command) = waiting.recv().await {
                let _ = writer.message(&command).await;
                count.send_modify(|count| *count -= 1);
            }
        });
        Self { commands, unwritten, input: Mutex::new(input) }
    }

    pub async fn write(&self, bytes: &[u8]) -> bool {
        match &mut *self.input.lock().await {
            Some(input) => input.data(Channel::Stdin, bytes).await.is_ok(),
            None => false,
        }
    }

    pub fn close_input(&self) {
        if let Ok(mut input) = self.input.try_lock() {
            input.take();
        }
    }

    pub fn control(&self, control: Control) {
        self.send(JobCommand::Control(control));
    }

    pub fn end(&self) {
        self.send(JobCommand::End);
    }

    pub async fn flush(&self) {
        let _ = self.unwritten.subscribe().wait_for(|&count| count == 0).await;
    }

    fn send(&self, command: JobCommand) {
        self.unwritten.send_modify(|count| *count += 1);
        let _ = self.commands.send(command);
    }
}

/// What an attached job shows.
pub struct SocketAttachment(pub(super) Reader);

impl SocketAttachment {
    pub async fn next(&mut self) -> Result<AttachEvent> {
        Ok(match self.0.frame().await.map_err(|_| brain_died())? {
            Frame::Data(channel, bytes) => AttachEvent::Output(channel, bytes),
            Frame::Message(AttachMessage::Note(note)) => AttachEvent::Note(note),
            Frame::Message(AttachMessage::Ended(job)) => AttachEvent::Ended(job),
        })
    }
}

/// The way to an attached job. Dropping it detaches.
pub struct SocketInput(pub(super) Writer);

impl SocketInput {
    pub async fn write(&mut self, bytes: &[u8]) {
        let _ = self.0.data(Channel::Stdin, bytes).await;
    }

    pub async fn close_input(&mut self) {
        let _ = self.0.message(&JobCommand::CloseInput).await;
    }

    pub async fn control(&mut self, control: Control) {
        let _ = self.0.message(&JobCommand::Control(control)).await;
    }
}
