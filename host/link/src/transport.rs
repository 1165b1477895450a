//! The bytes that go to the hands and come from them.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::unix::pipe;

/// Both directions of a byte stream whose other end is the hands' standard input and output.
pub struct Transport {
    /// What the hands write.
    pub from_hands: FromHands,
    /// What the hands read. Dropping it must end their input, because that is their order to leave.
    pub to_hands: Box<dyn AsyncWrite + Send + Unpin>,
}

/// The reading half of a [`Transport`].
pub enum FromHands {
    /// A pipe or a socket, from which the kernel can splice a flood of output.
    Descriptor(pipe::Receiver),
    /// Any other stream. All that it carries passes through the brain's memory.
    Stream(Box<dyn AsyncRead + Send + Unpin>),
}

impl AsyncRead for FromHands {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Descriptor(pipe) => Pin::new(pipe).poll_read(context, buffer),
            Self::Stream(stream) => Pin::new(stream).poll_read(context, buffer),
        }
    }
}
