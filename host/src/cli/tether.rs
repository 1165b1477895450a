//! The two ends of a command in the foreground, whether its cell is ours or another process's.

use std::sync::Arc;

use hotcell_cell::jobs::Streamed;
use hotcell_cell::{Progress, Remote};
use hotcell_link::Lane;
use hotcell_protocol::message::Control;
use hotcell_session::control::{Controls, Events};

pub trait Feed {
    /// Nothing is lost if the future is dropped.
    async fn next(&mut self) -> Progress;
}

/// As [`Remote`].
pub trait Steering {
    async fn write(&self, bytes: &[u8]) -> bool;
    fn close_input(&self);
    fn control(&self, control: Control);
    fn end(&self);
    /// Output from another process has been through memory already.
    fn divert_stdout(&self, _lane: Arc<Lane>) {}
}

impl Feed for Streamed {
    async fn next(&mut self) -> Progress {
        self.next().await
    }
}

impl Feed for Events {
    async fn next(&mut self) -> Progress {
        self.next().await
    }
}

impl Steering for Remote {
    async fn write(&self, bytes: &[u8]) -> bool {
        self.write(bytes).await
    }

    fn close_input(&self) {
        self.close_input();
    }

    fn control(&self, control: Control) {
        self.control(control);
    }

    fn end(&self) {
        self.end();
    }

    fn divert_stdout(&self, lane: Arc<Lane>) {
        self.divert_stdout(lane);
    }
}

impl Steering for Controls {
    async fn write(&self, bytes: &[u8]) -> bool {
        self.write(bytes).await
    }

    fn close_input(&self) {
        self.close_input();
    }

    fn control(&self, control: Control) {
        self.control(control);
    }

    fn end(&self) {
        self.end();
    }
}
