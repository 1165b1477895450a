//! Back-pressure: keeps the brain's memory bounded when a client asks faster than it reads.
//!
//! A call starts only while the client keeps up with our output, and only once there is room for
//! its largest result. Until then it waits, and input is still read, so that a cancellation, a
//! ping or the end of input gets through. Reading pauses only when the waiting calls or the
//! unwritten messages themselves reach a limit.

use std::io;
use std::sync::Arc;

use rmcp::RoleServer;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use serde_json::Value;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit, watch};
use tokio_util::sync::CancellationToken;

/// The bytes that running calls may have asked for, in each pool.
const POOL: usize = 16 << 20;
/// What a call counts as at least, and at most. So a pool admits from 8 to 1,024 calls.
const LEAST_SHARE: usize = 16 << 10;
const MOST_SHARE: usize = 2 << 20;
/// Calls up to this size have a pool of their own, so they never wait for large ones.
const SMALL: usize = 64 << 10;
/// With this many messages unwritten, no call starts.
const UNWRITTEN_TO_HOLD: usize = 8;
/// With this many messages unwritten, or this many bytes of calls waiting, no input is read.
const UNWRITTEN_TO_PAUSE: usize = 4096;
const WAITING_TO_PAUSE: usize = 64 << 20;

pub struct Pace {
    backlog: watch::Sender<Backlog>,
    small: Semaphore,
    large: Semaphore,
    /// For calls that end jobs, which must not wait for the calls that await those jobs.
    kills: Semaphore,
    /// Calls that were held up start in the order of their arrival.
    line: Mutex<()>,
}

#[derive(Default)]
struct Backlog {
    unwritten: usize,
    waiting_bytes: usize,
}

/// Adds to one count of the backlog until it is dropped.
struct Counted {
    pace: Arc<Pace>,
    count: fn(&mut Backlog) -> &mut usize,
    amount: usize,
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.pace.backlog.send_modify(|backlog| *(self.count)(backlog) -= self.amount);
    }
}

impl Pace {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            backlog: watch::Sender::default(),
            small: Semaphore::new(POOL),
            large: Semaphore::new(POOL),
            kills: Semaphore::new(POOL),
            line: Mutex::new(()),
        })
    }

    /// Waits until a call may start. It holds the permit for as long as it runs.
    pub async fn admit(
        self: &Arc<Self>,
        argument_bytes: usize,
        result_bytes: usize,
        is_kill: bool,
    ) -> Option<SemaphorePermit<'_>> {
        let _waiting = self.count(|it| &mut it.waiting_bytes, argument_bytes.max(LEAST_SHARE));
        let share = argument_bytes.max(result_bytes).clamp(LEAST_SHARE, MOST_SHARE);
        let pool = match share {
            _ if is_kill => &self.kills,
            ..=SMALL => &self.small,
            _ => &self.large,
        };
        let permit = pool.acquire_many(share as u32).await.ok();
        let _first = self.line.lock().await;
        self.until(|backlog| backlog.unwritten < UNWRITTEN_TO_HOLD).await;
        permit
    }

    async fn until(&self, holds: impl FnMut(&Backlog) -> bool) {
        let _ = self.backlog.subscribe().wait_for(holds).await;
    }

    fn count(self: &Arc<Self>, count: fn(&mut Backlog) -> &mut usize, amount: usize) -> Counted {
        self.backlog.send_modify(|backlog| *count(backlog) += amount);
        Counted { pace: Arc::clone(self), count, amount }
    }
}

/// Roughly the memory that `value` takes.
pub fn size(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(size).sum(),
            Value::Object(table) => table.iter().map(|(name, it)| name.len() + size(it)).sum(),
            _ => 0,
        }
}

/// A transport that tells a [`Pace`] what it has yet to write, and obeys it in reading.
pub struct Paced<T> {
    pub transport: T,
    pub pace: Arc<Pace>,
    /// Cancelled when a write fails: the end of input may lie behind calls that nobody awaits.
    pub client_left: CancellationToken,
}

impl<T: Transport<RoleServer, Error = io::Error>> Transport<RoleServer> for Paced<T> {
    type Error = io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let unwritten = self.pace.count(|it| &mut it.unwritten, 1);
        let (sending, client_left) = (self.transport.send(message), self.client_left.clone());
        async move {
            let _unwritten = unwritten;
            sending.await.inspect_err(|_| client_left.cancel())
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        let has_room =
            |it: &Backlog| it.unwritten < UNWRITTEN_TO_PAUSE && it.waiting_bytes < WAITING_TO_PAUSE;
        self.pace.until(has_room).await;
        self.transport.receive().await
    }

    async fn close(&mut self) -> io::Result<()> {
        self.transport.close().await
    }
}
