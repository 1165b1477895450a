//! Frames on a control connection: a little-endian `u32` length, a tag, and the body.
//! The body of tag 0 is JSON. The other tags carry the bytes of a stream.

use std::io::{self, IoSlice};

use hotcell_protocol::Channel;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

/// Room for the largest call and the largest result, with every byte escaped.
const LONGEST: usize = 64 << 20;
/// A frame gets no more memory than this ahead of its bytes.
const ADVANCE: usize = 1 << 20;
const HEADER: usize = 5;

/// One frame on the control socket.
pub enum Frame<T> {
    /// A request, a reply or an event.
    Message(T),
    /// Bytes of one of a command's streams.
    Data(Channel, Vec<u8>),
}

pub struct Reader {
    stream: BufReader<OwnedReadHalf>,
    header: Vec<u8>,
    body: Vec<u8>,
}

pub struct Writer(OwnedWriteHalf);

/// Makes the two framed halves of a connection.
pub fn split(stream: UnixStream) -> (Reader, Writer) {
    let (read, write) = stream.into_split();
    let stream = BufReader::with_capacity(2 << 10, read);
    (Reader { stream, header: Vec::new(), body: Vec::new() }, Writer(write))
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

impl Reader {
    /// Nothing is lost if the future is dropped. The end of the stream is an error.
    pub async fn frame<T: DeserializeOwned>(&mut self) -> io::Result<Frame<T>> {
        fill(&mut self.stream, &mut self.header, HEADER).await?;
        let length = u32::from_le_bytes([0, 1, 2, 3].map(|at| self.header[at])) as usize;
        if length > LONGEST {
            return Err(invalid("a frame is too long"));
        }
        let channel = match self.header[4] {
            0 => None,
            1 => Some(Channel::Stdin),
            2 => Some(Channel::Stdout),
            3 => Some(Channel::Stderr),
            4 => Some(Channel::Terminal),
            _ => return Err(invalid("a frame has an unknown tag")),
        };
        fill(&mut self.stream, &mut self.body, length).await?;
        self.header.clear();
        let body = std::mem::take(&mut self.body);
        Ok(match channel {
            Some(channel) => Frame::Data(channel, body),
            None => {
                Frame::Message(serde_json::from_slice(&body).map_err(|e| invalid(&e.to_string()))?)
            }
        })
    }

    pub async fn message<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        match self.frame().await? {
            Frame::Message(message) => Ok(message),
            Frame::Data(..) => Err(invalid("data came in place of a message")),
        }
    }

    /// Waits until the other end leaves, or sends what it should not.
    pub async fn hangup(&mut self) {
        let _ = self.stream.read_u8().await;
    }
}

async fn fill(
    stream: &mut BufReader<OwnedReadHalf>,
    buffer: &mut Vec<u8>,
    length: usize,
) -> io::Result<()> {
    while let missing @ 1.. = length - buffer.len() {
        buffer.reserve(missing.min(ADVANCE));
        if stream.take(missing as u64).read_buf(buffer).await? == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed"));
        }
    }
    Ok(())
}

impl Writer {
    pub async fn message(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.frame(0, &serde_json::to_vec(message)?).await
    }

    pub async fn data(&mut self, channel: Channel, bytes: &[u8]) -> io::Result<()> {
        let tag = match channel {
            Channel::Stdin => 1,
            Channel::Stdout | Channel::Socket => 2,
            Channel::Stderr => 3,
            Channel::Terminal => 4,
        };
        self.frame(tag, bytes).await
    }

    async fn frame(&mut self, tag: u8, body: &[u8]) -> io::Result<()> {
        if body.len() > LONGEST {
            return Err(invalid("a message is over 64 MiB"));
        }
        let mut header = [tag; HEADER];
        header[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
        let mut parts = &mut [IoSlice::new(&header), IoSlice::new(body)][..];
        while !parts.is_empty() {
            let written = self.0.write_vectored(parts).await?;
            IoSlice::advance_slices(&mut parts, written);
        }
        Ok(())
    }
}
