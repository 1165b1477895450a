//! Sends one value at a time between PID 1 and its children, each with its length in front.
//!
//! They talk over sockets because a socket, unlike a pipe, cannot be opened again through `/proc`.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use bincode::{Decode, Encode};
use hotcell_protocol::{MAX_MESSAGE, decode, encode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

/// PID 1's end, and the child's.
pub fn pair() -> io::Result<(tokio::net::UnixStream, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((tokio::net::UnixStream::from_std(ours)?, theirs))
}

pub async fn send(socket: &mut tokio::net::UnixStream, value: &impl Encode) -> io::Result<()> {
    socket.write_all(&wrap(value)).await
}

pub async fn receive<T: Decode<()>>(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let mut body = room_for(socket.read_u32_le().await?)?;
    socket.read_exact(&mut body).await?;
    decode(&body).map_err(io::Error::other)
}

pub fn send_blocking(mut socket: &UnixStream, value: &impl Encode) -> io::Result<()> {
    socket.write_all(&wrap(value))
}

pub fn receive_blocking<T: Decode<()>>(mut socket: &UnixStream) -> io::Result<T> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut body = room_for(u32::from_le_bytes(length))?;
    socket.read_exact(&mut body)?;
    decode(&body).map_err(io::Error::other)
}

pub fn wrap(value: &impl Encode) -> Vec<u8> {
    let body = encode(value);
    let length = u32::try_from(body.len()).unwrap_or(u32::MAX);
    [&length.to_le_bytes()[..], &body].concat()
}

fn room_for(length: u32) -> io::Result<Vec<u8>> {
    if length as usize > MAX_MESSAGE {
        return Err(io::Error::other(hotcell_protocol::Error::MessageTooLarge));
    }
    Ok(vec![0; length as usize])
}
