//! Git's packet lines, as gitprotocol-common(5) describes them.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt};

/// Ends a list of packets.
pub const FLUSH: &[u8] = b"0000";
const DIGITS: usize = 4;
/// About a million refs.
const LONGEST_LIST: usize = 128 << 20;

/// `content` with its length in front.
pub fn packet(content: &[u8]) -> Vec<u8> {
    [format!("{:04x}", content.len() + DIGITS).as_bytes(), content].concat()
}

/// Reads one packet, and returns it with its length. None at the end of the stream.
pub async fn read(source: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<Vec<u8>>> {
    let mut whole = vec![0; DIGITS];
    if source.read(&mut whole[..1]).await? == 0 {
        return Ok(None);
    }
    source.read_exact(&mut whole[1..]).await?;
    let length = str::from_utf8(&whole).ok().and_then(|it| usize::from_str_radix(it, 16).ok());
    let length = length.ok_or_else(|| io::Error::other("this is not git's protocol"))?;
    whole.resize(length.max(DIGITS), 0);
    source.read_exact(&mut whole[DIGITS..]).await?;
    Ok(Some(whole))
}

/// Reads the packets before the next flush, each with its length.
pub async fn read_list(source: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<Vec<u8>>> {
    let (mut list, mut total) = (Vec::new(), 0);
    loop {
        match read(source).await?.ok_or(io::ErrorKind::UnexpectedEof)? {
            flush if flush == FLUSH => return Ok(list),
            _ if total > LONGEST_LIST => return Err(io::Error::other("the list is too long")),
            packet => {
                total += packet.len();
                list.push(packet);
            }
        }
    }
}

/// What a packet holds, without a last line feed.
pub fn content(packet: &[u8]) -> &[u8] {
    let content = packet.get(DIGITS..).unwrap_or_default();
    content.strip_suffix(b"\n").unwrap_or(content)
}

/// These packets, and a flush.
pub fn joined(list: &[Vec<u8>]) -> Vec<u8> {
    [&list.concat(), FLUSH].concat()
}
