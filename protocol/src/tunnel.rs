//! Carries TCP connections through the frame stream, in the same way at both ends. Each connection
//! has its own credit in each direction, so one that stalls holds up no other, and each direction
//! ends by itself.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::message::{ConnectionId, Relay};
use crate::{Allowance, Channel, Credit, Error, Frame, MAX_CHUNK, Sender};

/// What an idle connection reads into. Smaller pieces than this are joined while they wait.
const SMALL: usize = 4096;
/// How long the bytes that came before a reset have to be passed on.
const LAST_BYTES: Duration = Duration::from_secs(2);

/// Lists the open connections of one side, and hands each its frames.
#[derive(Clone)]
pub struct Tunnels {
    sender: Sender,
    open: Arc<Mutex<HashMap<ConnectionId, Arc<Shared>>>>,
}

#[derive(Default)]
struct Shared {
    credit: Credit,
    inbox: Mutex<Inbox>,
    arrived: Notify,
    reset: CancellationToken,
}

#[derive(Default)]
struct Inbox {
    pieces: VecDeque<Vec<u8>>,
    allowance: Allowance,
    ended: bool,
    /// Nothing more will be passed on.
    spent: bool,
}

/// One connection. Dropping it resets it, unless both directions have ended.
pub struct Tunnel {
    id: ConnectionId,
    shared: Arc<Shared>,
    tunnels: Tunnels,
    finished: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tunnels {
    /// Starts with no connection. All that are added write through `sender`.
    pub fn new(sender: Sender) -> Self {
        Self { sender, open: Arc::default() }
    }

    /// Opens a connection under `id`. It fails if that number is in use.
    pub fn add(&self, id: ConnectionId) -> Result<Tunnel, Error> {
        let shared = Arc::<Shared>::default();
        if lock(&self.open).insert(id, shared.clone()).is_some() {
            return Err(Error::Violation("a connection's number is in use"));
        }
        Ok(Tunnel { id, shared, tunnels: self.clone(), finished: false })
    }

    /// How many connections are open.
    pub fn count(&self) -> usize {
        lock(&self.open).len()
    }

    /// Whether all that the peer will ever send on the open connections was passed on.
    pub fn are_drained(&self) -> bool {
        lock(&self.open).values().all(|shared| lock(&shared.inbox).spent)
    }

    /// Takes a frame if it belongs to an open or a former connection, and else gives it back.
    pub fn take(&self, frame: Frame) -> Result<Option<Frame>, Error> {
        let id = match frame {
            Frame::Data { call, channel: Channel::Socket, .. }
            | Frame::Credit { call, channel: Channel::Socket, .. }
            | Frame::End { call, channel: Channel::Socket }
            | Frame::Relay(Relay::Reset { id: call }) => call,
            other => return Ok(Some(other)),
        };
        // It may have crossed our reset.
        let Some(shared) = lock(&self.open).get(&id).cloned() else { return Ok(None) };
        match frame {
            Frame::Credit { bytes, .. } => return shared.credit.refill(bytes).map(|()| None),
            Frame::Data { bytes, .. } => lock(&shared.inbox).add(bytes)?,
            Frame::End { .. } => lock(&shared.inbox).ended = true,
            _ => {
                shared.reset.cancel();
                shared.credit.close();
            }
        }
        shared.arrived.notify_one();
        Ok(None)
    }
}

impl Inbox {
    fn add(&mut self, bytes: Vec<u8>) -> Result<(), Error> {
        if self.ended {
            return Err(Error::Violation("data after the end of a connection"));
        }
        self.allowance.receive(bytes.len())?;
        match self.pieces.back_mut() {
            Some(last) if last.len() + bytes.len() <= SMALL => last.extend(bytes),
            _ => self.pieces.push_back(bytes),
        }
        Ok(())
    }
}

impl Tunnel {
    /// Returns if the peer resets the connection.
    pub async fn until_reset(&self) {
        self.shared.reset.cancelled().await;
    }

    /// Carries a TCP socket as [`Self::carry`] does. Any end but an orderly one, our cancellation
    /// too, resets the socket.
    pub async fn carry_socket(self, mut socket: TcpStream) {
        let _ = socket.set_nodelay(true);
        let _ = socket.set_zero_linger();
        let (reader, writer) = socket.split();
        if self.carry(reader, writer).await {
            // It is deprecated because a close that lingers blocks. This one does not linger.
            #[allow(deprecated)]
            let _ = socket.set_linger(None);
        }
    }

    /// Carries bytes both ways. Returns true if all that the peer sent was written, up to its
    /// `End`.
    pub async fn carry(
        mut self,
        reader: impl AsyncRead + Unpin,
        writer: impl AsyncWrite + Unpin,
    ) -> bool {
        let (sent, written) = {
            let mut sending = std::pin::pin!(self.send(reader));
            let mut writing = std::pin::pin!(self.write(writer));
            let both = async {
                tokio::select! {
                    sent = &mut sending => {
                        let goes_on = sent || self.shared.reset.is_cancelled();
                        (sent, goes_on && writing.await)
                    }
                    // A socket that takes no more may still have an answer to read.
                    written = &mut writing => tokio::select! {
                        sent = sending => (sent, written),
                        () = self.until_reset() => (false, written),
                        // The peer may give no credit until it can send again, which is never.
                        () = tokio::time::sleep(LAST_BYTES), if !written => (false, false),
                    },
                }
            };
            let given_up = async {
                self.until_reset().await;
                tokio::time::sleep(LAST_BYTES).await;
            };
            tokio::select! {
                both = both => both,
                () = given_up => (false, false),
            }
        };
        self.finished = sent && written;
        written
    }

    async fn send(&self, mut reader: impl AsyncRead + Unpin) -> bool {
        let (sender, call, channel) = (&self.tunnels.sender, self.id, Channel::Socket);
        let mut buffer = Vec::with_capacity(SMALL);
        loop {
            buffer.clear();
            match reader.read_buf(&mut buffer).await {
                Ok(0) => {
                    sender.send(&Frame::End { call, channel });
                    return true;
                }
                Ok(_) if sender.data(call, channel, &self.shared.credit, &buffer).await => {}
                _ => return false,
            }
            if buffer.len() == buffer.capacity() && buffer.len() < MAX_CHUNK {
                buffer = Vec::with_capacity(MAX_CHUNK.min(4 * buffer.len()));
            }
            tokio::task::consume_budget().await;
        }
    }

    async fn write(&self, mut writer: impl AsyncWrite + Unpin) -> bool {
        let inbox = || lock(&self.shared.inbox);
        let whole = loop {
            let (piece, ended) = {
                let mut inbox = inbox();
                (inbox.pieces.pop_front(), inbox.ended)
            };
            match piece {
                Some(piece) if writer.write_all(&piece).await.is_ok() => {
                    if let Some(bytes) = inbox().allowance.consume(piece.len()) {
                        let (call, channel) = (self.id, Channel::Socket);
                        self.tunnels.sender.send(&Frame::Credit { call, channel, bytes });
                    }
                }
                Some(_) => break false,
                None if ended => break writer.shutdown().await.is_ok(),
                None if self.shared.reset.is_cancelled() => break false,
                None => self.shared.arrived.notified().await,
            }
        };
        inbox().spent = true;
        whole
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        lock(&self.tunnels.open).remove(&self.id);
        if !self.finished && !self.shared.reset.is_cancelled() {
            self.tunnels.sender.send(&Frame::Relay(Relay::Reset { id: self.id }));
        }
    }
}
