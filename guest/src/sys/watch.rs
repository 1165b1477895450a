//! Registers a descriptor with the event loop.

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Makes `fd` non-blocking, and has the event loop watch it.
pub fn watch(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    rustix::io::ioctl_fionbio(&fd, true)?;
    // SAFETY: an `OwnedFd` stays open until it is dropped, and nothing here calls `get_mut` to swap it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}
