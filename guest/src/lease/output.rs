//! Carries what a command writes to the brain.

use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hotcell_protocol::{Channel, Credit, MAX_CHUNK};
use rustix::buffer::spare_capacity;
use rustix::io::{Errno, ioctl_fionread, read};
use rustix::pipe::fcntl_setpipe_size;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_local};

use super::splice::{LazySplicePipe, SplicePipe};
use super::streams::End;
use super::table::Lease;

/// After this much, a stream is a flood: it gets a larger pipe, and takes the splice pipe.
/// Large pipes count against a limit that all of the user's programs share.
const FLOOD: u64 = 1 << 20;
/// Less than this is cheaper to copy.
const WORTH_SPLICING: usize = 16 << 10;
/// A flood of small writes would wake us, and then the brain, for each one. This lets them gather.
const GATHERING: Duration = Duration::from_micros(100);
/// More than a terminal holds. It cannot say how much it has.
const TERMINAL_BACKLOG: usize = 1 << 20;

/// One output stream's task, which ends when this is dropped.
pub struct Output {
    flushes: mpsc::UnboundedSender<oneshot::Sender<()>>,
    task: JoinHandle<()>,
}

impl Output {
    pub fn start(
        splice_pipe: Rc<LazySplicePipe>,
        lease: Rc<Lease>,
        channel: Channel,
        end: End,
    ) -> Self {
        let (flushes, asked) = mpsc::unbounded_channel();
        let task = spawn_local(Pump { splice_pipe, lease, channel, end, sent: 0 }.run(asked));
        Self { flushes, task }
    }

    /// Waits until all that was written so far is sent. That is not the end
    /// of the stream, which never comes while another process holds it.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.flushes.send(done);
        let _ = flushed.await;
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Pump {
    splice_pipe: Rc<LazySplicePipe>,
    lease: Rc<Lease>,
    channel: Channel,
    end: End,
    sent: u64,
}

impl Pump {
    /// Returning closes the stream, so a command that writes on meets a broken pipe.
    async fn run(mut self, mut flushes: mpsc::UnboundedReceiver<oneshot::Sender<()>>) {
        let end = self.end.clone();
        let mut last_sent = Instant::now();
        loop {
            tokio::select! {
                biased;
                Some(_done) = flushes.recv() => {
                    if self.drain().await.is_err() {
                        return;
                    }
                }
                ready = end.readable() => {
                    self.let_gather(last_sent);
                    match (self.forward().await, ready) {
                        (Ok(0), Ok(mut ready)) => ready.clear_ready(),
                        (Ok(_), Ok(_)) if self.sent < FLOOD => {}
                        (Ok(_), Ok(_)) => {
                            last_sent = Instant::now();
                            // The frame leaves, and other calls get their turn.
                            tokio::task::yield_now().await;
                        }
                        _ => return,
                    }
                }
            }
        }
    }

    /// The event loop's timers are too coarse, so this stops all of PID 1. Such pauses do not add
    /// up over many streams: after one, no other has sent recently enough to get its own.
    fn let_gather(&self, last_sent: Instant) {
        if self.sent >= FLOOD
            && self.channel != Channel::Terminal
            && last_sent.elapsed() < GATHERING
            && ioctl_fionread(self.end.get_ref()).is_ok_and(|bytes| bytes < MAX_CHUNK as u64 / 2)
        {
            std::thread::sleep(GATHERING);
        }
    }

    async fn drain(&mut self) -> io::Result<()> {
        let mut left = match self.channel {
            Channel::Terminal => TERMINAL_BACKLOG,
            _ => ioctl_fionread(self.end.get_ref())? as usize,
        };
        while left > 0 {
            match self.forward().await? {
                0 => break,
                sent => left = left.saturating_sub(sent),
            }
        }
        Ok(())
    }

    /// Sends one frame's worth. Zero if nothing is there now, an error if nothing will be.
    async fn forward(&mut self) -> io::Result<usize> {
        let credit = self.lease.credit(self.channel).ok_or(io::ErrorKind::BrokenPipe)?;
        let waiting = (ioctl_fionread(self.end.get_ref())? as usize).min(MAX_CHUNK);
        let flooding = self.sent >= FLOOD;
        let sent = if flooding
            && waiting >= WORTH_SPLICING
            && self.channel != Channel::Terminal
            && let Some(splice_pipe) = self.splice_pipe.get()
        {
            self.send_through(splice_pipe, credit, waiting).await?
        } else {
            self.copy(credit, waiting).await?
        };
        self.sent += sent as u64;
        if !flooding && self.sent >= FLOOD {
            let _ = fcntl_setpipe_size(self.end.get_ref(), 2 * MAX_CHUNK);
        }
        Ok(sent)
    }

    async fn copy(&self, credit: &Credit, waiting: usize) -> io::Result<usize> {
        let mut bytes = Vec::with_capacity(waiting.max(4096));
        match read(self.end.get_ref(), spare_capacity(&mut bytes)) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(Errno::AGAIN) => return Ok(0),
            outcome => outcome?,
        };
        let sent = self.lease.sender.data(self.lease.call, self.channel, credit, &bytes).await;
        sent.then_some(bytes.len()).ok_or(io::ErrorKind::BrokenPipe.into())
    }

    async fn send_through(
        &self,
        splice_pipe: &SplicePipe,
        credit: &Credit,
        waiting: usize,
    ) -> io::Result<usize> {
        // Credit comes first, or a stream that nobody reads would hold the splice pipe of all.
        if !credit.spend(waiting).await {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let load = splice_pipe.load(self.end.get_ref().as_fd(), waiting).await?;
        let length = load.as_ref().map_or(0, |load| load.length);
        credit.refund(waiting - length);
        if let Some(load) = load {
            self.lease.sender.data_by(self.lease.call, self.channel, length, load.deliver());
        }
        Ok(length)
    }
}
