//! JSON-RPC with one message a line, as Codex's executor protocol and ACP both have it.

use std::fmt::Display;
use std::io;

use regex::bytes::{Captures, Regex};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::bytes::BytesMut;
use tokio_util::codec::{AnyDelimiterCodec, Decoder};

/// Room for the largest file, in base64.
const LONGEST_LINE: usize = 64 << 20;
/// Each value of a line takes far more memory than its text, and all but a few follow a comma.
const MOST_COMMAS: usize = 1 << 20;
/// Ids are kept, and sent back.
const LONGEST_ID: usize = 256;
/// How many messages may wait for a peer that is slow to read.
const BACKLOG: usize = 4;

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const UNKNOWN_METHOD: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;

/// A message, with only the members that JSON-RPC defines.
#[derive(Debug, PartialEq)]
pub enum Message {
    Request { id: Value, method: String, params: Value },
    Notification { method: String, params: Value },
    Response { id: Value, outcome: Result<Value, Value> },
}

/// The error of a response.
#[derive(Debug, PartialEq)]
pub struct Failure {
    pub code: i64,
    pub message: String,
}

impl Failure {
    pub fn new(code: i64, message: impl Display) -> Self {
        Self { code, message: format!("hotcell: {message:#}") }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::new(INTERNAL_ERROR, error)
    }
}

impl Message {
    pub fn response(id: Value, outcome: Result<Value, Failure>) -> Self {
        let error = |Failure { code, message }| json!({"code": code, "message": message});
        Self::Response { id, outcome: outcome.map_err(error) }
    }

    fn parse(line: &[u8]) -> Result<Self, Failure> {
        if memchr::memchr_iter(b',', line).nth(MOST_COMMAS).is_some() {
            return Err(Failure::new(INVALID_REQUEST, "a line has over a million commas"));
        }
        let mut all: Value = serde_json::from_slice(line)
            .or_else(|_| serde_json::from_slice(&without_half_pairs(line)))
            .map_err(|why| Failure::new(PARSE_ERROR, format!("a line is not JSON: {why}")))?;
        let mut take = |name| all.get_mut(name).map(Value::take);
        let (params, error) = (take("params").unwrap_or_default(), take("error"));
        let is_id =
            |id: &Value| id.as_str().is_some_and(|it| it.len() <= LONGEST_ID) || id.is_number();
        match (take("id"), take("method"), take("result"), error.filter(|it| !it.is_null())) {
            (Some(id), Some(Value::String(method)), ..) if is_id(&id) => {
                Ok(Self::Request { id, method, params })
            }
            (None, Some(Value::String(method)), ..) => Ok(Self::Notification { method, params }),
            (Some(id), None, _, Some(error)) => Ok(Self::Response { id, outcome: Err(error) }),
            (Some(id), None, Some(result), _) => Ok(Self::Response { id, outcome: Ok(result) }),
            _ => Err(Failure::new(INVALID_REQUEST, "a line is not one message of JSON-RPC")),
        }
    }

    /// Codex's dialect has no `jsonrpc` member, and passes over one.
    pub fn into_line(self) -> Vec<u8> {
        let mut all = json!({"jsonrpc": "2.0"});
        let (id, method, (name, body)) = match self {
            Self::Request { id, method, params } => (Some(id), Some(method), ("params", params)),
            Self::Notification { method, params } => (None, Some(method), ("params", params)),
            Self::Response { id, outcome: Ok(result) } => (Some(id), None, ("result", result)),
            Self::Response { id, outcome: Err(error) } => (Some(id), None, ("error", error)),
        };
        id.into_iter().for_each(|id| all["id"] = id);
        method.into_iter().for_each(|method| all["method"] = method.into());
        if name != "params" || !body.is_null() {
            all[name] = body;
        }
        (all.to_string() + "\n").into_bytes()
    }
}

/// JavaScript writes half a surrogate pair where it has cut a text within an emoji. That is JSON,
/// but no Rust string holds it.
fn without_half_pairs(line: &[u8]) -> Vec<u8> {
    let escape = r"(?i-u)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.";
    let escape = Regex::new(escape).expect("the pattern is valid");
    let whole = |it: &Captures| it.get(1).map_or(&it[0], |_| br"\ufffd").to_vec();
    escape.replace_all(line, whole).into_owned()
}

/// Cuts a stream into messages. It goes on behind a line that is malformed or too long.
pub struct Lines {
    codec: AnyDelimiterCodec,
    buffer: BytesMut,
}

impl Lines {
    pub fn new() -> Self {
        let codec = AnyDelimiterCodec::new_with_max_length(vec![b'\n'], Vec::new(), LONGEST_LINE);
        Self { codec, buffer: BytesMut::new() }
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// The next message, if the whole of its line has come.
    pub fn take(&mut self) -> Option<Result<Message, Failure>> {
        loop {
            match self.codec.decode(&mut self.buffer).transpose()? {
                Ok(line) if line.trim_ascii().is_empty() => {}
                Ok(line) => return Some(Message::parse(&line)),
                Err(_) => {
                    let why = format!("a line is over {} MiB", LONGEST_LINE >> 20);
                    return Some(Err(Failure::new(INVALID_REQUEST, why)));
                }
            }
        }
    }

    /// Waits for the next message of `input`, until that ends. A last line with no end is from a
    /// peer that died, and does not count. Nothing is lost if the future is dropped.
    pub async fn read(
        &mut self,
        input: &mut (impl AsyncRead + Unpin),
    ) -> Option<Result<Message, Failure>> {
        loop {
            if let Some(message) = self.take() {
                return Some(message);
            }
            self.buffer.reserve(16 << 10);
            input.read_buf(&mut self.buffer).await.ok().filter(|&length| length > 0)?;
        }
    }
}

/// Where messages wait for a peer.
#[derive(Clone)]
pub struct Outbox(mpsc::Sender<Vec<u8>>);

impl Outbox {
    /// The future writes the messages, until the peer has left or every clone is dropped.
    pub fn to(mut peer: impl AsyncWrite + Unpin) -> (Self, impl Future<Output = io::Result<()>>) {
        let (outbox, mut lines) = mpsc::channel::<Vec<u8>>(BACKLOG);
        let writing = async move {
            while let Some(line) = lines.recv().await {
                peer.write_all(&line).await?;
                peer.flush().await?;
            }
            Ok(())
        };
        (Self(outbox), writing)
    }

    /// Waits while the peer is not reading.
    pub async fn send(&self, message: Message) {
        let _ = self.0.send(message.into_line()).await;
    }

    pub async fn notify(&self, method: &str, params: Value) {
        self.send(Message::Notification { method: method.into(), params }).await;
    }

    pub async fn respond(&self, id: Value, outcome: Result<Value, Failure>) {
        self.send(Message::response(id, outcome)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn codes(bytes: &[u8]) -> Vec<i64> {
        let mut lines = Lines::new();
        lines.add(bytes);
        std::iter::from_fn(|| lines.take()).map(|it| it.err().map_or(0, |it| it.code)).collect()
    }

    #[test]
    fn a_bad_line_costs_only_itself() {
        let bad =
            b"{\n\xff\n[]\n7\n{\"id\":{},\"method\":\"m\"}\n \r\n{\"method\":\"m\"}\r\n{\"id\"";
        let (parse, invalid) = (PARSE_ERROR, INVALID_REQUEST);
        assert_eq!(codes(bad), [parse, parse, invalid, invalid, invalid, 0]);
    }

    #[test]
    fn a_line_cannot_take_much_more_memory_than_its_text() {
        let list = |commas| format!("{{\"method\":\"m\",\"params\":[{}0]}}\n", "0,".repeat(commas));
        let id = |length| format!("{{\"method\":\"m\",\"id\":\"{}\"}}\n", "i".repeat(length));
        let lines = [list(MOST_COMMAS - 1), list(MOST_COMMAS), id(LONGEST_ID), id(LONGEST_ID + 1)];
        assert_eq!(codes(lines.concat().as_bytes()), [0, INVALID_REQUEST, 0, INVALID_REQUEST]);
    }

    #[test]
    fn half_an_emoji_does_not_lose_its_message() {
        let parsed = Message::parse(br#"{"method":"\ud83d\ude00 \\ud83d \uD83D"}"#);
        let (method, params) = ("\u{1f600} \\ud83d \u{fffd}".into(), Value::Null);
        assert_eq!(parsed, Ok(Message::Notification { method, params }));
    }

    #[test]
    fn a_message_is_written_with_one_meaning() {
        let both = br#"{"id":1,"method":"a","method":"b","result":{},"extra":1}"#;
        let line = Message::parse(both).unwrap().into_line();
        let written: Value = serde_json::from_slice(&line).unwrap();
        assert_eq!(written, json!({"jsonrpc": "2.0", "id": 1, "method": "b"}));
    }
}
