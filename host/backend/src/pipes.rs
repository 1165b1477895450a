//! A transport made of two pipes.

use anyhow::{Context, Result};
use hotcell_link::{FromHands, Transport};
use tokio::net::unix::pipe;
use tokio::process::Child;

/// The brain's ends of the hands' standard output and input.
pub struct Pipes {
    pub from_hands: pipe::Receiver,
    pub to_hands: pipe::Sender,
}

impl Pipes {
    /// Takes the piped standard streams of a `client` that leads to the hands.
    pub fn of(client: &mut Child) -> Result<Self> {
        let (output, input) =
            client.stdout.take().zip(client.stdin.take()).context("the client has no pipes")?;
        Ok(Self {
            from_hands: pipe::Receiver::from_owned_fd(output.into_owned_fd()?)?,
            to_hands: pipe::Sender::from_owned_fd(input.into_owned_fd()?)?,
        })
    }
}

impl From<Pipes> for Transport {
    fn from(Pipes { from_hands, to_hands }: Pipes) -> Self {
        Self { from_hands: FromHands::Descriptor(from_hands), to_hands: Box::new(to_hands) }
    }
}
