//! Moves a flood from a command's pipe to the frame stream without copying it.
//!
//! Work has a hand on that pipe, and so two ways to spoil the framing:
//!
//! - It can read its own output back through `/proc`, after a frame's length
//!   was announced. So the bytes first move to a pipe that only PID 1 holds.
//! - It can write in packet mode, which follows the bytes from pipe to pipe and
//!   makes a short read discard the rest of a packet. So the stream must be a
//!   socket. On any other, output is copied.

use std::cell::OnceCell;
use std::io::{self, stdout};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use hotcell_protocol::MAX_CHUNK;
use rustix::io::Errno;
use rustix::net::sockopt::set_socket_send_buffer_size;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Mutex, OwnedMutexGuard};

/// The one splice pipe of a cell, which is opened at the cell's first flood.
#[derive(Default)]
pub struct LazySplicePipe(OnceCell<Option<SplicePipe>>);

impl LazySplicePipe {
    pub fn get(&self) -> Option<&SplicePipe> {
        self.0.get_or_init(|| SplicePipe::open().ok()).as_ref()
    }
}

/// A pipe that only PID 1 holds. It carries one payload at a time.
pub struct SplicePipe(Arc<Mutex<Ends>>);

struct Ends {
    entrance: OwnedFd,
    exit: OwnedFd,
    stream: AsyncFd<OwnedFd>,
}

/// Bytes in the splice pipe, which is taken until they are delivered.
pub struct Load {
    ends: OwnedMutexGuard<Ends>,
    pub length: usize,
}

impl SplicePipe {
    /// Fails unless the frame stream is a socket.
    fn open() -> io::Result<Self> {
        set_socket_send_buffer_size(stdout(), MAX_CHUNK)?;
        let stream = crate::sys::watch(stdout().as_fd().try_clone_to_owned()?, Interest::WRITABLE)?;
        let (exit, entrance) = pipe_with(PipeFlags::CLOEXEC)?;
        // Refused to a user with too many large pipes. Loads are then smaller.
        let _ = fcntl_setpipe_size(&entrance, MAX_CHUNK);
        Ok(Self(Arc::new(Mutex::new(Ends { entrance, exit, stream }))))
    }

    /// Takes up to `most` bytes from `pipe`. `None` if it has none.
    pub async fn load(&self, pipe: BorrowedFd<'_>, most: usize) -> io::Result<Option<Load>> {
        let ends = self.0.clone().lock_owned().await;
        match splice(pipe, None, &ends.entrance, None, most, SpliceFlags::NONBLOCK) {
            Ok(0) | Err(Errno::AGAIN) => Ok(None),
            moved => Ok(Some(Load { length: moved?, ends })),
        }
    }
}

impl Load {
    /// Writes all of it to the frame stream.
    pub async fn deliver(mut self) -> io::Result<()> {
        let Ends { exit, stream, .. } = &*self.ends;
        while self.length > 0 {
            let moving = stream.async_io(Interest::WRITABLE, |stream| {
                Ok(splice(exit, None, stream, None, self.length, SpliceFlags::NONBLOCK)?)
            });
            match moving.await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                moved => self.length -= moved,
            }
        }
        Ok(())
    }
}
