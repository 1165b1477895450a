//! Defines the frames that both sides send after the handshake.

use bincode::{Decode, Encode};

use crate::message::{Control, Event, Question, Relay, Ruling};

/// The most payload that a sender puts in one frame.
pub const MAX_CHUNK: usize = 256 << 10;

/// Names a call. The brain counts them up and never reuses one.
pub type CallId = u64;

/// Names one of a call's byte streams. Each has its own credit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Encode, Decode)]
pub enum Channel {
    /// The brain sends the command's standard input here, or the keys of its terminal.
    Stdin,
    /// The hands send the command's standard output here.
    Stdout,
    /// The hands send the command's standard error here.
    Stderr,
    /// The hands send what the command wrote to its terminal here.
    Terminal,
    /// Both sides send the bytes of a relayed connection here.
    Socket,
}

/// One unit of the stream. Everything that follows the handshake is a frame.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Frame {
    /// Carries bytes of a stream, within the credit that the receiver gave.
    Data {
        /// The call or the connection that has the stream.
        call: CallId,
        /// Which of its streams the bytes belong to.
        channel: Channel,
        /// The payload, which is never empty.
        bytes: Vec<u8>,
    },
    /// The receiver consumed `bytes`, so the sender may send that many more.
    Credit {
        /// The call or the connection that has the stream.
        call: CallId,
        /// Which of its streams gets the credit.
        channel: Channel,
        /// How many bytes the receiver has consumed since its last credit.
        bytes: u32,
    },
    /// The sender has no more bytes for a stream.
    End {
        /// The call or the connection that has the stream.
        call: CallId,
        /// Which of its streams has ended.
        channel: Channel,
    },
    /// The brain sends part of an encoded `Request`. The last part opens the call.
    Request {
        /// The number of the new call.
        call: CallId,
        /// Whether this part completes the request.
        last: bool,
        /// The next bytes of the request.
        part: Vec<u8>,
    },
    /// The hands send part of an encoded `Answer`. The last part closes the call.
    Reply {
        /// The call that is answered.
        call: CallId,
        /// Whether this part completes the answer.
        last: bool,
        /// The next bytes of the answer.
        part: Vec<u8>,
    },
    /// The brain steers a running lease.
    Control {
        /// The `Exec` call that holds the lease.
        call: CallId,
        /// What the hands are to do.
        control: Control,
    },
    /// The hands report on a running lease.
    Event {
        /// The `Exec` call that holds the lease.
        call: CallId,
        /// What has happened.
        event: Event,
    },
    /// The brain asks the hands to end a call early. The call is still answered.
    Cancel {
        /// The call to end, which may have ended already.
        call: CallId,
    },
    /// The brain shows that it is alive. Hands that hear nothing for long end the cell.
    Ping,
    /// The hands answer a `Ping`.
    Pong,
    /// Either side sends a message about the cell's network.
    Relay(Relay),
    /// The hands ask about a call of work's, which waits.
    Question {
        /// The hands number their questions.
        id: u64,
        /// The `Exec` call whose lease asks. A file tool has none.
        call: Option<CallId>,
        /// What work wants.
        question: Question,
    },
    /// The brain answers a `Question`.
    Ruling {
        /// The number of the question.
        id: u64,
        /// What the gate is to do.
        ruling: Ruling,
        /// The brain has judged every file that was saved before this, in nanoseconds since 1970.
        judged_until: u64,
    },
}
