//! Single values outside the frame stream, each with its length in front.

use std::io::{self, Read, Write};

use bincode::{Decode, Encode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{Error, MAX_MESSAGE, decode, encode};

/// Writes one value.
pub async fn send(socket: &mut (impl AsyncWrite + Unpin), value: &impl Encode) -> io::Result<()> {
    socket.write_all(&wrap(value)).await
}

/// Reads one value, and not a byte more.
pub async fn receive<T: Decode<()>>(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let mut body = room_for(socket.read_u32_le().await?)?;
    socket.read_exact(&mut body).await?;
    decode(&body).map_err(io::Error::other)
}

/// As [`send`], for a process without a runtime.
pub fn send_blocking(mut socket: impl Write, value: &impl Encode) -> io::Result<()> {
    socket.write_all(&wrap(value))
}

/// As [`receive`], for a process without a runtime.
pub fn receive_blocking<T: Decode<()>>(mut socket: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut body = room_for(u32::from_le_bytes(length))?;
    socket.read_exact(&mut body)?;
    decode(&body).map_err(io::Error::other)
}

/// The bytes that [`send`] writes.
pub fn wrap(value: &impl Encode) -> Vec<u8> {
    let body = encode(value);
    let length = u32::try_from(body.len()).unwrap_or(u32::MAX);
    [&length.to_le_bytes()[..], &body].concat()
}

fn room_for(length: u32) -> io::Result<Vec<u8>> {
    if length as usize > MAX_MESSAGE {
        return Err(io::Error::other(Error::MessageTooLarge));
    }
    Ok(vec![0; length as usize])
}
