//! Names the failures that end the frame stream. A failure of one call is a `Fault` instead.

use std::{fmt, io};

use crate::{MAX_FRAME, MAX_MESSAGE, VERSION};

/// Says why the stream cannot go on.
#[derive(Debug)]
pub enum Error {
    /// Reading or writing the stream failed.
    Io(io::Error),
    /// The stream ended inside a frame or before the handshake.
    Truncated,
    /// The first bytes were not a handshake.
    NotHotcell,
    /// The peer speaks this version, which is not ours.
    Version(u32),
    /// A frame claims this many bytes, which is more than [`MAX_FRAME`].
    FrameTooLarge(usize),
    /// A request or a reply has more than [`MAX_MESSAGE`] bytes.
    MessageTooLarge,
    /// A frame or a message cannot be decoded, for this reason.
    Malformed(String),
    /// The peer sent a well-formed frame that it had no right to send.
    Violation(&'static str),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(cause) => write!(f, "the frame stream failed: {cause}"),
            Self::Truncated => f.write_str("the frame stream ended early"),
            Self::NotHotcell => f.write_str("the stream does not open with hotcell's handshake"),
            Self::Version(theirs) => {
                write!(f, "the peer speaks protocol version {theirs}, not {VERSION}")
            }
            Self::FrameTooLarge(size) => {
                write!(f, "a frame of {size} bytes exceeds the limit of {MAX_FRAME}")
            }
            Self::MessageTooLarge => {
                write!(f, "a message exceeds the limit of {MAX_MESSAGE} bytes")
            }
            Self::Malformed(cause) => write!(f, "a malformed frame: {cause}"),
            Self::Violation(what) => write!(f, "a frame out of order: {what}"),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::UnexpectedEof => Self::Truncated,
            _ => Self::Io(cause),
        }
    }
}
