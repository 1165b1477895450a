//! Flow control. Every stream starts with [`WINDOW`] bytes of credit, and gets
//! more only as its reader consumes, so a stalled reader stops its own writer
//! and nobody else.

use tokio::sync::Semaphore;

use crate::Error;

/// How many bytes of one stream may be sent and not yet consumed.
pub const WINDOW: usize = 1 << 20;

/// Counts, at the sender, how many more bytes of one stream it may send.
#[derive(Debug)]
pub struct Credit(Semaphore);

impl Default for Credit {
    fn default() -> Self {
        Self(Semaphore::new(WINDOW))
    }
}

impl Credit {
    /// Waits until `bytes`, at most [`WINDOW`], may be sent. Returns false once the stream is
    /// closed.
    pub async fn spend(&self, bytes: usize) -> bool {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        self.0.acquire_many(bytes).await.map(|permit| permit.forget()).is_ok()
    }

    /// Takes back what was spent and then not sent.
    pub fn refund(&self, bytes: usize) {
        self.0.add_permits(bytes);
    }

    /// Adds the bytes of a `Credit` frame. It fails if the peer gives back more than was sent.
    pub fn refill(&self, bytes: u32) -> Result<(), Error> {
        let bytes = bytes as usize;
        if bytes > WINDOW.saturating_sub(self.0.available_permits()) {
            return Err(Error::Violation("credit for bytes that were never sent"));
        }
        self.0.add_permits(bytes);
        Ok(())
    }

    /// Wakes the sender, now and ever after, with no credit.
    pub fn close(&self) {
        self.0.close();
    }
}

/// Counts, at the receiver, how much of one stream's credit the peer has used.
#[derive(Debug, Default)]
pub struct Allowance {
    /// Received and not yet credited back.
    outstanding: usize,
    /// The part of `outstanding` that was consumed.
    consumed: usize,
}

impl Allowance {
    /// Counts a `Data` frame of this size. It fails if the peer had no credit for the frame.
    pub fn receive(&mut self, bytes: usize) -> Result<(), Error> {
        // An empty frame costs no credit, so a flood of them could queue without bound.
        if bytes == 0 || bytes > WINDOW - self.outstanding {
            return Err(Error::Violation("data beyond the stream's credit"));
        }
        self.outstanding += bytes;
        Ok(())
    }

    /// Notes that received bytes were used up, and returns the credit to send
    /// once there is enough to be worth a frame.
    pub fn consume(&mut self, bytes: usize) -> Option<u32> {
        self.consumed = (self.consumed + bytes).min(self.outstanding);
        (self.consumed >= WINDOW / 4).then(|| {
            self.outstanding -= self.consumed;
            std::mem::take(&mut self.consumed) as u32
        })
    }
}
