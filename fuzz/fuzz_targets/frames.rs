//! The wire: each input is read as one message of each kind, as a stream of frames, as a control
//! connection, and as a path that the other side names.
#![no_main]

use std::ffi::OsStr;
use std::fmt::Debug;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use bincode::{Decode, Encode};
use hotcell_protocol::message::{Answer, Request};
use hotcell_protocol::{
    Allowance, Assembler, Frame, Hello, Receiver, decode, encode, tcp_listeners,
};
use hotcell_session::parsers::{ControlFrame, split_control_stream};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_io().build().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    means_itself::<Hello>(bytes);
    means_itself::<Frame>(bytes);
    means_itself::<Request>(bytes);
    means_itself::<Answer>(bytes);
    tcp_listeners(&String::from_utf8_lossy(bytes)).for_each(drop);
    mirrored(Path::new(OsStr::from_bytes(bytes)));
    RUNTIME.block_on(stream(bytes));
    RUNTIME.block_on(control_connection(bytes));
});

/// It is joined to a folder, and rules judge it by its bytes.
fn mirrored(path: &Path) {
    if hotcell_sync::Scope::Whole.holds(path) {
        let names = path.components().filter(|it| matches!(it, Component::Normal(_)));
        assert_eq!(names.collect::<PathBuf>().as_os_str(), path.as_os_str());
    }
}

/// Each frame is just the bytes that its length names.
async fn control_connection(mut bytes: &[u8]) {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    theirs.write_all(bytes).await.unwrap();
    drop(theirs);
    let (mut reader, _writer) = split_control_stream(ours);
    while let Ok(frame) = reader.frame::<serde_json::Value>().await {
        let (length, rest) = bytes.split_first_chunk().unwrap();
        let body;
        (body, bytes) = rest[1..].split_at(u32::from_le_bytes(*length) as usize);
        match frame {
            ControlFrame::Data(_, data) => assert_eq!(data, body),
            ControlFrame::Message(message) => {
                assert_eq!(message, serde_json::from_slice::<serde_json::Value>(body).unwrap());
            }
        }
    }
}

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
