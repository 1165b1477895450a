//! Carries the brain's bytes to a command.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;

use hotcell_protocol::{Allowance, Error};
use rustix::termios::{LocalModes, SpecialCodeIndex, tcgetattr};
use tokio::io::Interest;
use tokio::sync::Notify;

use super::streams::End;

/// What has arrived and is not yet written. The stream's credit bounds it.
#[derive(Default)]
pub struct Input {
    waiting: RefCell<VecDeque<Vec<u8>>>,
    allowance: RefCell<Allowance>,
    closed: Cell<bool>,
    changed: Notify,
}

impl Input {
    pub fn feed(&self, bytes: Vec<u8>) -> Result<(), Error> {
        self.allowance.borrow_mut().receive(bytes.len())?;
        self.waiting.borrow_mut().push_back(bytes);
        self.changed.notify_one();
        Ok(())
    }

    pub fn close(&self) {
        self.closed.set(true);
        self.changed.notify_one();
    }

    /// `None` once for each `close`, after all that came before it.
    async fn next(&self) -> Option<Vec<u8>> {
        loop {
            let next = self.waiting.borrow_mut().pop_front();
            if next.is_some() || self.closed.take() {
                return next;
            }
            self.changed.notified().await;
        }
    }
}

/// Once the command stops reading, further input is dropped, so that the brain never stalls on it.
/// `give_credit` tells the brain that it may send that many more bytes.
pub async fn carry(input: &Input, mut end: Option<End>, give_credit: impl Fn(u32)) {
    let mut at_line_start = true;
    loop {
        let Some(bytes) = input.next().await else {
            // A terminal has no end to close, only a key that stands for one. It stays usable.
            match end.as_ref().and_then(|end| Some((end, tcgetattr(end.get_ref()).ok()?))) {
                Some((terminal, modes)) => {
                    let ends_a_line_first =
                        !at_line_start && modes.local_modes.contains(LocalModes::ICANON);
                    let keys = [modes.special_codes[SpecialCodeIndex::VEOF]; 2];
                    let _ = write_all(terminal, &keys[..1 + usize::from(ends_a_line_first)]).await;
                    at_line_start = true;
                }
                None => end = None,
            }
            continue;
        };
        at_line_start = matches!(bytes.last(), Some(b'\n' | b'\r'));
        if let Some(open) = &end
            && write_all(open, &bytes).await.is_err()
        {
            end = None;
        }
        if let Some(bytes) = input.allowance.borrow_mut().consume(bytes.len()) {
            give_credit(bytes);
        }
    }
}

async fn write_all(end: &End, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let written =
            end.async_io(Interest::WRITABLE, |fd| Ok(rustix::io::write(fd, bytes)?)).await?;
        bytes = &bytes[written..];
    }
    Ok(())
}
