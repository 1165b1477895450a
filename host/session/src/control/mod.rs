//! How other processes find and reach a running cell.
//!
//! A brain enters its cell in the [`Registry`] and runs a `server` on a `socket`.
//! A [`Client`] makes one connection for each request of `message`, and cancels by
//! closing it, so the kernel keeps requests apart and paces each one.
//!
//! To add a request: give it a variant of `Request` and one of `Reply`, answer
//! it in `server/requests.rs`, ask it in `client.rs`, and raise `message::VERSION`.

mod client;
mod every_cell;
mod join;
mod lasting;
mod message;
mod name;
mod named;
mod peer;
mod registry;
mod server;
mod socket;
mod streams;
pub(crate) mod wire;

pub(crate) use client::KeepAlive;
pub use client::{CellEnded, Client, OtherVersion};
pub use join::Joined;
pub use lasting::{BRAIN_COMMAND, detach, keep_lasting_cell};
pub(crate) use message::coded;
pub use name::Name;
pub(crate) use named::NamedCell;
pub use registry::{Entry, Kind, Registry};
pub(crate) use server::Server;
pub(crate) use streams::{SocketAttachment, SocketControls, SocketEvents, SocketInput};
