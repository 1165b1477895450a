//! What a process has told so far. Codex asks for it again when it has fallen behind.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::encoded;

/// How much of a process's last output is kept.
const KEPT: usize = 1 << 20;
/// What a chunk counts for at least, so that many small ones are bounded too.
const LEAST: usize = 64;

/// A process's notifications share one series of numbers, from 1.
#[derive(Default)]
pub struct Output {
    last: u64,
    chunks: VecDeque<(u64, &'static str, Vec<u8>)>,
    size: usize,
    /// The exit code, and whether the sandbox that Codex asked for may be the cause.
    exit: Option<(u8, bool)>,
    is_closed: bool,
}

impl Output {
    /// Each of these three gives the parameters of its notification, but for the process's id.
    pub fn add(&mut self, stream: &'static str, bytes: Vec<u8>) -> Value {
        self.last += 1;
        self.size += bytes.len().max(LEAST);
        let chunk = (self.last, stream, bytes);
        let told = chunk_json(&chunk);
        self.chunks.push_back(chunk);
        while self.size > KEPT
            && let Some((_, _, oldest)) = self.chunks.pop_front()
        {
            self.size -= oldest.len().max(LEAST);
        }
        told
    }

    pub fn exit(&mut self, code: u8, met_fence: bool) -> Value {
        (self.last, self.exit) = (self.last + 1, Some((code, met_fence)));
        json!({"seq": self.last, "exitCode": code, "sandboxDenied": met_fence})
    }

    pub fn close(&mut self) -> Value {
        (self.last, self.is_closed) = (self.last + 1, true);
        json!({"seq": self.last})
    }

    pub fn has_exited(&self) -> bool {
        self.exit.is_some()
    }

    pub fn has_news_after(&self, seq: u64) -> bool {
        self.last > seq || self.is_closed
    }

    /// The result of `process/read`. It has at least one chunk, however little `room` there is.
    pub fn after(&self, seq: u64, room: usize) -> Value {
        let (mut chunks, mut size, mut next) = (Vec::new(), 0, self.last + 1);
        for chunk in self.chunks.iter().filter(|chunk| chunk.0 > seq) {
            size += chunk.2.len();
            if size > room && !chunks.is_empty() {
                next = chunk.0;
                break;
            }
            chunks.push(chunk_json(chunk));
        }
        json!({
            "chunks": chunks,
            "nextSeq": next,
            "exited": self.has_exited(),
            "exitCode": self.exit.map(|(code, _)| code),
            "closed": self.is_closed && next > self.last,
            "failure": null,
            "sandboxDenied": self.exit.is_some_and(|(_, met_fence)| met_fence),
        })
    }
}

fn chunk_json((seq, stream, bytes): &(u64, &str, Vec<u8>)) -> Value {
    json!({"seq": seq, "stream": stream, "chunk": encoded(bytes)})
}
