//! A command whose streams belong to its client.

use std::sync::Arc;

use hotcell_cell::Progress;
use hotcell_cell::jobs::{JobId, StreamControl, Streamed};
use hotcell_link::Lane;
use hotcell_protocol::message::{Control, Terminal};

use crate::control::{SocketControls, SocketEvents};

/// A command of [`Session::exec`](crate::Session::exec). Dropping it ends the command.
pub struct Running {
    /// The command's number among the cell's jobs.
    pub job: JobId,
    /// Whether the command has input. A role may have taken that from it.
    pub stdin: bool,
    /// The command's terminal. A role may have taken that from it too.
    pub terminal: Option<Terminal>,
    /// The command's output and its end.
    pub events: Events,
    /// The way to the command's input and signals.
    pub controls: Controls,
}

/// What becomes of a [`Running`] command.
pub struct Events(pub(crate) Either<Streamed, SocketEvents>);

/// Acts on a [`Running`] command while its [`Events`] are being read.
pub struct Controls(pub(crate) Either<StreamControl, SocketControls>);

/// One half of a job, in this process or behind a control connection.
pub(crate) enum Either<O, J> {
    Own(O),
    Joined(J),
}

impl Running {
    pub(crate) fn own(streamed: Streamed, stdin: bool, terminal: Option<Terminal>) -> Self {
        let (job, controls) = (streamed.job().id(), Controls(Either::Own(streamed.control())));
        Self { job, stdin, terminal, events: Events(Either::Own(streamed)), controls }
    }
}

impl Events {
    /// Waits for what the command does next, up to `Ended`. Nothing is lost if the future is
    /// dropped.
    pub async fn next(&mut self) -> Progress {
        match &mut self.0 {
            Either::Own(streamed) => streamed.next().await,
            Either::Joined(socket) => socket.next().await,
        }
    }
}

impl Controls {
    /// Writes input, and waits while the command is not reading. False once it takes no more.
    pub async fn write(&self, bytes: &[u8]) -> bool {
        match &self.0 {
            Either::Own(stream) => stream.write(bytes).await,
            Either::Joined(socket) => socket.write(bytes).await,
        }
    }

    /// Ends the command's input. No write may be waiting.
    pub fn close_input(&self) {
        match &self.0 {
            Either::Own(stream) => stream.close_input(),
            Either::Joined(socket) => socket.close_input(),
        }
    }

    /// Passes on a signal, a window's size or another control.
    pub fn control(&self, control: Control) {
        match &self.0 {
            Either::Own(stream) => stream.control(control),
            Either::Joined(socket) => socket.control(control),
        }
    }

    /// Waits until the cell's brain has been sent every control so far.
    pub async fn flush(&self) {
        if let Either::Joined(socket) = &self.0 {
            socket.flush().await;
        }
    }

    /// Starts to end the command and all that it started.
    pub fn end(&self) {
        match &self.0 {
            Either::Own(stream) => stream.end(),
            Either::Joined(socket) => socket.end(),
        }
    }

    /// Offers `lane` as a faster way for stdout, whose pieces then come as `Diverted`. Output that
    /// is redacted, or comes from another process, passes through memory and does not take it.
    pub fn divert_stdout(&self, lane: Arc<Lane>) {
        if let Either::Own(stream) = &self.0 {
            stream.divert_stdout(lane);
        }
    }
}
