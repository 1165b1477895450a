use bincode::{Decode, Encode};

use crate::message::{Control, Event, Relay};

/// The most payload that a sender puts in one frame.
pub const MAX_CHUNK: usize = 256 << 10;

/// Names a call. The brain counts them up and never reuses one.
pub type CallId = u64;

/// One of a call's byte streams. Each has its own credit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Encode, Decode)]
pub enum Channel {
    /// To the command: its standard input, or the keys of its terminal.
    Stdin,
    Stdout,
    Stderr,
    /// What the command wrote to its terminal.
    Terminal,
    /// Of a relayed connection, in either direction.
    Socket,
}

/// Everything that follows the handshake.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Frame {
    /// Bytes of a stream, within the credit that the receiver gave.
    Data {
        call: CallId,
        channel: Channel,
        bytes: Vec<u8>,
    },
    /// The receiver consumed `bytes`, so the sender may send that many more.
    Credit {
        call: CallId,
        channel: Channel,
        bytes: u32,
    },
    /// The end of a stream.
    End {
        call: CallId,
        channel: Channel,
    },
    /// Part of an encoded `Request`, from the brain. The last part opens the call.
    Request {
        call: CallId,
        last: bool,
        part: Vec<u8>,
    },
    /// Part of an encoded `Answer`, from the hands. The last part closes the call.
    Reply {
        call: CallId,
        last: bool,
        part: Vec<u8>,
    },
    /// From the brain, to a running lease.
    Control {
        call: CallId,
        control: Control,
    },
    /// From the hands, about a running lease.
    Event {
        call: CallId,
        event: Event,
    },
    /// From the brain: end this call early. It is still answered.
    Cancel {
        call: CallId,
    },
    /// The brain's heartbeat.
    Ping,
    Pong,
    Relay(Relay),
}
