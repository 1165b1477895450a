//! The wire: each input is read as one message of each kind, and as a stream of frames.
#![no_main]

use std::fmt::Debug;

use bincode::{Decode, Encode};
use hotcell_protocol::message::{Answer, Request};
use hotcell_protocol::{
    Allowance, Assembler, Frame, Hello, Receiver, decode, encode, tcp_listeners,
};
use tokio::io::{AsyncRead, AsyncReadExt};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    means_itself::<Hello>(bytes);
    means_itself::<Frame>(bytes);
    means_itself::<Request>(bytes);
    means_itself::<Answer>(bytes);
    tcp_listeners(&String::from_utf8_lossy(bytes)).for_each(drop);
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(stream(bytes));
});

/// No two byte strings decode to the same message.
fn means_itself<T: Decode<()> + Encode + Debug>(bytes: &[u8]) {
    if let Ok(message) = decode::<T>(bytes) {
        assert_eq!(encode(&message), bytes, "{message:?}");
    }
}

async fn stream(bytes: &[u8]) {
    let _ = Receiver::new(bytes).hello().await;
    let cut = bytes.last().map_or(0, |&last| bytes.len() * usize::from(last) / 256);
    let frames = frames_in(bytes[..cut].chain(&bytes[cut..])).await;
    assert_eq!(frames, plainly_read(bytes));

    let (mut parts, mut allowance) = (Assembler::default(), Allowance::default());
    for frame in frames {
        match frame {
            Frame::Reply { call, last, part } => {
                if let Ok(Some(message)) = parts.push(call, last, part) {
                    means_itself::<Answer>(&message);
                }
            }
            Frame::Data { bytes, .. } => drop(allowance.receive(bytes.len())),
            Frame::Credit { bytes, .. } => drop(allowance.consume(bytes as usize)),
            _ => {}
        }
    }
}

async fn frames_in(stream: impl AsyncRead + Unpin) -> Vec<Frame> {
    let (mut receiver, mut frames) = (Receiver::new(stream), Vec::new());
    while let Ok(Some(frame)) = receiver.frame().await {
        frames.push(frame);
    }
    frames
}

/// The oracle, which has no fast path for large payloads.
fn plainly_read(mut bytes: &[u8]) -> Vec<Frame> {
    let next = || {
        let (length, rest) = bytes.split_first_chunk()?;
        let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        bytes = rest;
        decode(body).ok()
    };
    std::iter::from_fn(next).collect()
}
