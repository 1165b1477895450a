//! Queues frames from any task, and writes them to the stream in their order.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::codec::{data_head, framed};
use crate::message::{Answer, Request};
use crate::{CallId, Channel, Credit, Error, Frame, Hello, MAX_CHUNK, MAX_MESSAGE, encode};

/// How much stream data, of all calls together, may wait ahead of any other frame.
const DATA_BACKLOG: usize = 2 * MAX_CHUNK;

#[derive(Default)]
struct Queued {
    bytes: Vec<u8>,
    /// Writes the rest of the frame, once `bytes` are out.
    rest: Option<Pin<Box<dyn Future<Output = io::Result<()>> + Send>>>,
    _backlog: Option<OwnedSemaphorePermit>,
}

impl From<Vec<u8>> for Queued {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

/// The writing half of the stream. Frames leave in the order in which they
/// were queued. After the stream breaks they are dropped: the reading half
/// reports the failure.
#[derive(Clone)]
pub struct Sender {
    /// Locked so that the parts of one message stay in a row.
    queue: Arc<Mutex<mpsc::UnboundedSender<Queued>>>,
    backlog: Arc<Semaphore>,
}

impl Sender {
    /// Queues the handshake. The future does the writing, and drops `stream` when the last sender is gone.
    pub fn new<W: AsyncWrite + Unpin>(
        mut stream: W,
    ) -> (Self, impl Future<Output = io::Result<()>> + use<W>) {
        let (queue, mut queued) = mpsc::unbounded_channel::<Queued>();
        let sender = Self {
            queue: Arc::new(Mutex::new(queue)),
            backlog: Arc::new(Semaphore::new(DATA_BACKLOG)),
        };
        sender.push([framed(&Hello::CURRENT, 0).into()]);
        let writing = async move {
            while let Some(mut next) = queued.recv().await {
                // Small frames that are ready share one write, and one wake-up of the peer.
                while next.bytes.len() < 4096
                    && next.rest.is_none()
                    && let Ok(more) = queued.try_recv()
                {
                    next.bytes.extend_from_slice(&more.bytes);
                    next.rest = more.rest;
                }
                stream.write_all(&next.bytes).await?;
                stream.flush().await?;
                if let Some(rest) = next.rest {
                    rest.await?;
                }
            }
            Ok(())
        };
        (sender, writing)
    }

    /// Queues one frame at once. Stream data goes through [`Self::data`], which waits for credit.
    pub fn send(&self, frame: &Frame) {
        self.push([framed(frame, 0).into()]);
    }

    /// Waits until what is queued was written, or the stream has broken.
    pub async fn flush(&self) {
        let (reached, written) = oneshot::channel::<()>();
        let mark = async move {
            drop(reached);
            Ok(())
        };
        self.push([Queued { rest: Some(Box::pin(mark)), ..Queued::default() }]);
        let _ = written.await;
    }

    /// Sends `bytes` as fast as `credit` allows. Returns false if the stream was closed first.
    pub async fn data(
        &self,
        call: CallId,
        channel: Channel,
        credit: &Credit,
        bytes: &[u8],
    ) -> bool {
        for chunk in bytes.chunks(MAX_CHUNK) {
            if !credit.spend(chunk.len()).await {
                return false;
            }
            let backlog = self.backlog.clone().acquire_many_owned(chunk.len() as u32).await;
            let bytes = [&data_head(call, channel, chunk.len()), chunk].concat();
            self.push([Queued { bytes, rest: None, _backlog: backlog.ok() }]);
        }
        true
    }

    /// Sends a `Data` frame whose payload reaches the stream by the caller's own means. When
    /// its turn comes, `carry` has the stream to itself and must write exactly `length` bytes,
    /// at most [`MAX_CHUNK`]. The caller has spent the credit, and bounds how many of these wait.
    pub fn data_by(
        &self,
        call: CallId,
        channel: Channel,
        length: usize,
        carry: impl Future<Output = io::Result<()>> + Send + 'static,
    ) {
        let bytes = data_head(call, channel, length);
        self.push([Queued { bytes, rest: Some(Box::pin(carry)), _backlog: None }]);
    }

    /// Queues all the parts of a request. If the request is too large, nothing is sent.
    pub fn request(&self, call: CallId, request: &Request) -> Result<(), Error> {
        self.message(&encode(request), |last, part| Frame::Request { call, last, part })
    }

    /// Queues all the parts of an answer. If the answer is too large, nothing is sent.
    pub fn reply(&self, call: CallId, answer: &Answer) -> Result<(), Error> {
        self.message(&encode(answer), |last, part| Frame::Reply { call, last, part })
    }

    fn message(&self, body: &[u8], frame: impl Fn(bool, Vec<u8>) -> Frame) -> Result<(), Error> {
        if body.len() > MAX_MESSAGE {
            return Err(Error::MessageTooLarge);
        }
        let count = body.len().div_ceil(MAX_CHUNK);
        let parts = body.chunks(MAX_CHUNK).enumerate();
        let frames =
            parts.map(|(at, part)| framed(&frame(at + 1 == count, part.to_vec()), part.len()));
        self.push(frames.map(Queued::from));
        Ok(())
    }

    fn push(&self, frames: impl IntoIterator<Item = Queued>) {
        let queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        for frame in frames {
            let _ = queue.send(frame);
        }
    }
}
