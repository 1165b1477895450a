//! What gRPC needs beyond HTTP/2: refusals in its own form, and scrubbing message by message. A
//! client may wait for a message before it says more, so the end of one is never held back.

use std::io;

use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::Scrubber;

/// A flag for compression, then the length.
const PREFIX: usize = 5;
const PERMISSION_DENIED: u16 = 7;
const UNAVAILABLE: u16 = 14;
/// Clients take only 8 KiB of headers.
const LONGEST_REFUSAL: usize = 2048;

/// Where a stream of messages has got to.
#[derive(Default)]
pub struct Messages {
    /// What has come of the next message's prefix.
    prefix: Vec<u8>,
    /// What is still to come of the message after its prefix.
    left: usize,
}

/// Whether a request or a reply with these headers holds gRPC's messages.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).map(|kind| kind.as_bytes());
    let rest = kind.and_then(|kind| kind.strip_prefix(b"application/grpc"));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

/// Gives the headers that end a call with `text`. A client shows nothing of an HTTP error's body.
pub fn refusal(status: StatusCode, text: &str) -> HeaderMap {
    let code = if status.is_client_error() { PERMISSION_DENIED } else { UNAVAILABLE };
    let text = &text[..text.floor_char_boundary(LONGEST_REFUSAL)];
    let text = utf8_percent_encode(text, const { &CONTROLS.add(b'%') }).to_string();
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert("grpc-status", code.into());
    if let Ok(text) = text.try_into() {
        headers.insert("grpc-message", text);
    }
    headers
}

impl Messages {
    /// Takes the reply's next bytes, and gives those that can be shown.
    pub fn scrub(&mut self, mut bytes: &[u8], scrubber: &mut Scrubber) -> io::Result<Vec<u8>> {
        let mut ready = Vec::new();
        while !bytes.is_empty() {
            let wanted = if self.left > 0 { self.left } else { PREFIX - self.prefix.len() };
            let piece;
            (piece, bytes) = bytes.split_at(wanted.min(bytes.len()));
            if self.left > 0 {
                self.left -= piece.len();
            } else {
                self.prefix.extend(piece);
            }
            match self.prefix[..] {
                [1..=u8::MAX, ..] => return Err(io::Error::other("a gRPC message is compressed")),
                [0, a, b, c, d] => {
                    self.left = u32::from_be_bytes([a, b, c, d]) as usize;
                    self.prefix.clear();
                }
                _ => {}
            }
            ready.extend(scrubber.feed(piece));
            if self.left == 0 && self.prefix.is_empty() {
                ready.extend(scrubber.release());
            }
        }
        Ok(ready)
    }
}
