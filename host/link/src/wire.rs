//! Frames on a transport: who reads them, and who writes them.

use std::io;
use std::sync::Arc;

use hotcell_protocol::{Error, Receiver, Sender};
use tokio::task::JoinHandle;

use crate::{FromHands, Link, Transport};

/// A transport with the link that it serves. A task writes the link's frames all the time, but
/// the hands' frames are read only while the owner awaits [`Self::listen`].
pub struct Wire {
    link: Arc<Link>,
    frames: Receiver<FromHands>,
    writing: JoinHandle<io::Result<()>>,
    /// Whether the hands' handshake has been read.
    greeted: bool,
}

impl Wire {
    /// Sends the brain's handshake on `transport`.
    pub fn over(transport: Transport) -> Self {
        let (sender, writing) = Sender::new(transport.to_hands);
        Self {
            link: Link::new(sender),
            frames: Receiver::new(transport.from_hands),
            writing: tokio::spawn(writing),
            greeted: false,
        }
    }

    /// The link on which calls to these hands are opened.
    pub fn link(&self) -> &Arc<Link> {
        &self.link
    }

    /// Checks the hands' handshake, and then delivers their frames until the stream ends. While
    /// no answer is under way, the future may be dropped and this called again.
    pub async fn listen(&mut self) -> Result<(), Error> {
        if !self.greeted {
            self.frames.hello().await?;
            self.greeted = true;
        }
        self.link.listen(&mut self.frames).await
    }

    /// Closes the hands' input, which is their order to leave.
    pub fn hang_up(&self) {
        self.writing.abort();
    }

    /// Waits until the hands' output ends, and looks at none of it.
    pub async fn until_closed(&mut self) {
        self.frames.discard_rest().await;
    }
}

#[cfg(test)]
mod tests {
    use hotcell_protocol::message::{Exec, Program, Request};
    use hotcell_protocol::{Channel, Frame, WirePath};

    use super::*;
    use crate::{Incoming, Lane};

    #[tokio::test]
    async fn a_stream_without_a_descriptor_carries_a_flood_through_memory() {
        let (from_hands, output) = tokio::io::duplex(100);
        let mut wire = Wire::over(Transport {
            from_hands: FromHands::Stream(Box::new(from_hands)),
            to_hands: Box::new(tokio::io::sink()),
        });
        let exec = Exec {
            program: Program::Shell("yes".into()),
            cwd: WirePath::new("/"),
            env: Vec::new(),
            stdin: false,
            terminal: None,
            deadline_ms: None,
            deadline_outlives_command: false,
            read_only: false,
            is_lasting: false,
            job_control: false,
            author: None,
            fence: None,
        };
        let mut call = wire.link().open(&Request::Exec(exec), None).unwrap();
        wire.link().divert_stdout(call.id, Arc::new(Lane::open().unwrap()));

        let flood = vec![b'y'; 200_000];
        let (hands, writing) = Sender::new(output);
        hands.send(&Frame::Data { call: call.id, channel: Channel::Stdout, bytes: flood.clone() });
        drop(hands);
        tokio::spawn(writing);
        wire.listen().await.unwrap();
        let heard = call.next().await;
        assert!(matches!(heard, Ok(Incoming::Data(Channel::Stdout, bytes)) if bytes == flood));
    }
}
