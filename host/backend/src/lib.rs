//! Ways to make a cell.
#![forbid(unsafe_code)]

pub mod container;
pub mod hands;
pub mod native;
pub mod remote;

use anyhow::Result;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Cover, FaultKind, Shield, Shields};
use tokio::net::unix::pipe;

/// The two halves of the frame stream.
pub struct Streams {
    pub from_hands: pipe::Receiver,
    pub to_hands: pipe::Sender,
}

/// What holds a running cell, and knows when it is gone.
pub enum Housing {
    Native(native::Keeper),
    Container(Box<container::Container>),
    Remote(Box<remote::Connection>),
}

/// What a person can do about a start that failed with this fault, or with the hands lost.
pub type Remedies = Box<dyn Fn(Option<FaultKind>) -> Option<String> + Send>;

impl Housing {
    pub fn remedies(&self) -> Remedies {
        match self {
            Self::Native(_) => Box::new(|kind| native::remedy(kind?)),
            Self::Container(container) => container.remedies(),
            Self::Remote(_) => remote::Connection::remedies(),
        }
    }

    /// What it means when the hands' output ends unasked.
    pub fn demise(&self) -> &'static str {
        match self {
            Self::Remote(_) => "the link was cut, or the hands died",
            _ => "the hands died",
        }
    }

    /// The start of what was written to the hands' standard error.
    pub fn last_words(&self) -> Option<String> {
        match self {
            Self::Native(keeper) => keeper.last_words(),
            Self::Container(container) => container.last_words(),
            Self::Remote(connection) => connection.last_words(),
        }
    }

    /// For when the hands' input is closed, and their output has ended or we have given up on that.
    /// True if it is confirmed that no process of the cell is left.
    pub async fn end(&mut self, stream_ended: bool) -> bool {
        match self {
            Self::Native(keeper) => {
                if !stream_ended {
                    keeper.kill();
                }
                stream_ended
            }
            Self::Container(container) => container.end(stream_ended).await,
            Self::Remote(connection) => connection.end(stream_ended).await,
        }
    }
}

/// The mounts of a running cell.
pub enum Fittings {
    Native(native::view::View),
    Container(container::Fixtures),
    Remote,
    /// The cell is yet to be launched, on a copy that is being made.
    Unbuilt,
}

/// What it takes for a cell to have the shields that the guard asks for.
pub enum Renewal {
    Current,
    /// The hands raise these.
    Send(Shields),
    /// The hands cannot mount, for this reason. Running work may finish.
    EndBeforeNextCall(String),
    /// As that, but running work has lost a wall.
    EndNow(String),
}

impl Fittings {
    pub fn renew(&mut self, mut shields: Shields) -> Result<Renewal> {
        match self {
            Self::Native(view) => {
                let pin = |path| Shield { path: WirePath::new(path), cover: Cover::Pin };
                shields.raise.extend(view.foreign_mount_points().into_iter().map(pin));
                Ok(if shields.is_empty() { Renewal::Current } else { Renewal::Send(shields) })
            }
            Self::Container(fixtures) => fixtures.renew(&shields),
            Self::Unbuilt => Ok(Renewal::Current),
            Self::Remote if shields.is_empty() => Ok(Renewal::Current),
            Self::Remote => Ok(Renewal::Send(shields)),
        }
    }

    /// For when the cell is confirmed gone.
    pub fn release(&self) {
        if let Self::Native(view) = self {
            view.release();
        }
    }
}
