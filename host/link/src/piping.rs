//! Linux's ways to pass output on without a copy, and without a thread to do the waiting.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use hotcell_protocol::WINDOW;
use rustix::io::{Errno, ReadWriteFlags, ioctl_fionread, pwritev2};
use rustix::pipe::{
    PipeFlags, SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size, pipe_with, splice,
};
use tokio::net::unix::pipe;

/// Writes what fits at once, even if `fd` is blocking. Terminals, most files and older kernels refuse.
pub fn write_now(fd: BorrowedFd, bytes: &[u8]) -> io::Result<usize> {
    const CURRENT_OFFSET: u64 = u64::MAX;
    Ok(pwritev2(fd, &[IoSlice::new(bytes)], CURRENT_OFFSET, ReadWriteFlags::NOWAIT)?)
}

/// A pipe of our own. Payloads wait in it on their way from the frame stream
/// to a [`Spout`], so that a slow reader there holds up no other frame.
pub struct Lane {
    entrance: OwnedFd,
    exit: OwnedFd,
}

impl Lane {
    pub(crate) fn open() -> io::Result<Self> {
        let (exit, entrance) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        Ok(Self { entrance, exit })
    }

    /// Moves up to `most` bytes here. It stops early when the lane is full or the stream ends.
    pub(crate) async fn fill(&self, stream: &pipe::Receiver, most: usize) -> io::Result<usize> {
        let mut moved = 0;
        while moved < most {
            stream.readable().await?;
            let step = stream.try_io(|| {
                let flags = SpliceFlags::NONBLOCK;
                match splice(stream, None, &self.entrance, None, most - moved, flags) {
                    Err(Errno::AGAIN) if ioctl_fionread(stream)? > 0 => Ok(0),
                    outcome => Ok(outcome?),
                }
            });
            match step {
                Ok(0) => break,
                Ok(more) => moved += more,
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(moved)
    }
}

/// A pipe that we share with other programs, and so leave blocking, with the lane that leads to it.
pub struct Spout {
    pipe: pipe::Sender,
    lane: Arc<Lane>,
    /// For bytes from memory. Once a pipe has been spliced into, [`write_now`] is refused there.
    funnel: Lane,
}

impl Spout {
    /// Fails unless `fd` is a pipe. It is widened, which counts against a limit on all of
    /// the user's pipes, so this is for floods only.
    pub fn open(fd: BorrowedFd) -> io::Result<Self> {
        if fcntl_getpipe_size(fd)? < WINDOW {
            let _ = fcntl_setpipe_size(fd, WINDOW);
        }
        let lane = Lane::open()?;
        let _ = fcntl_setpipe_size(&lane.entrance, WINDOW);
        let pipe = pipe::Sender::from_owned_fd_unchecked(fd.try_clone_to_owned()?)?;
        Ok(Self { pipe, lane: Arc::new(lane), funnel: Lane::open()? })
    }

    /// The lane that a lease is to divert its output to.
    pub fn lane(&self) -> Arc<Lane> {
        self.lane.clone()
    }

    /// Passes on `length` bytes that are in the lane.
    pub async fn pour(&self, length: usize) -> io::Result<()> {
        self.pour_from(&self.lane, length).await
    }

    /// Passes on `bytes`, and waits while the pipe is full.
    pub async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let taken = rustix::io::write(&self.funnel.entrance, bytes)?;
            // What stayed behind would fill the funnel, and that would hide the cause from later writes.
            let discard = |_: &_| _ = rustix::io::read(&self.funnel.exit, &mut vec![0; taken]);
            self.pour_from(&self.funnel, taken).await.inspect_err(discard)?;
            bytes = &bytes[taken..];
        }
        Ok(())
    }

    async fn pour_from(&self, lane: &Lane, mut length: usize) -> io::Result<()> {
        while length > 0 {
            let flags = SpliceFlags::NONBLOCK;
            let step = || Ok(splice(&lane.exit, None, &self.pipe, None, length, flags)?);
            length -= self.with_room(step).await?;
        }
        Ok(())
    }

    async fn with_room(&self, step: impl Fn() -> io::Result<usize>) -> io::Result<usize> {
        loop {
            self.pipe.writable().await?;
            match self.pipe.try_io(&step) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
        }
    }
}
