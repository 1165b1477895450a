//! The sockets between PID 1 and its children, which carry one value at a time.
//!
//! They talk over sockets because a socket, unlike a pipe, cannot be opened again through `/proc`.

use std::io;
use std::os::unix::net::UnixStream;

pub use hotcell_protocol::prefixed::{receive, receive_blocking, send, send_blocking, wrap};

/// PID 1's end, and the child's.
pub fn pair() -> io::Result<(tokio::net::UnixStream, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((tokio::net::UnixStream::from_std(ours)?, theirs))
}
