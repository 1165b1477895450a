//! What waits for the caller of one call. Credit bounds the bytes in it. This bounds the pieces,
//! each of which costs far more than one byte.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use crate::Incoming;

/// Beyond this many pieces, output joins an earlier piece of its stream.
const MOST_PIECES: usize = 256;
/// How far back that piece is looked for: one for each stream.
const STREAMS: usize = 4;

/// One end. Dropping either closes it.
pub struct Inbox(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Notify,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Incoming>,
    closed: bool,
}

impl Inbox {
    pub fn pair() -> (Self, Self) {
        let shared = Arc::<Shared>::default();
        (Self(shared.clone()), Self(shared))
    }

    /// False if nobody will take it.
    pub fn post(&self, incoming: Incoming) -> bool {
        let mut queue = self.queue();
        if !queue.closed {
            queue.add(incoming);
            self.0.changed.notify_one();
        }
        !queue.closed
    }

    /// None once it is closed and empty. It may be cancelled, and loses nothing.
    pub async fn take(&mut self) -> Option<Incoming> {
        tokio::task::consume_budget().await;
        loop {
            {
                let mut queue = self.queue();
                if queue.closed || !queue.waiting.is_empty() {
                    return queue.waiting.pop_front();
                }
            }
            self.0.changed.notified().await;
        }
    }

    /// Closes it, and returns what was not taken.
    pub fn close(&self) -> VecDeque<Incoming> {
        std::mem::replace(&mut *self.queue(), Queue { closed: true, ..Queue::default() }).waiting
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.queue().closed = true;
        self.0.changed.notify_one();
    }
}

impl Queue {
    fn add(&mut self, incoming: Incoming) {
        if let Incoming::Data(channel, bytes) = &incoming
            && self.waiting.len() >= MOST_PIECES
        {
            // It may overtake other streams, but no event and no diverted part of its own.
            for earlier in self.waiting.iter_mut().rev().take(STREAMS) {
                match earlier {
                    Incoming::Data(same, so_far) if same == channel => return so_far.extend(bytes),
                    Incoming::Data(..) => {}
                    _ => break,
                }
            }
        }
        self.waiting.push_back(incoming);
    }
}
