//! How other processes reach a running cell.
//!
//! A brain enters its cell in the `registry` and runs a `server` on a `socket`.
//! A `client` makes one connection for each request of `message`, and cancels by
//! closing it, so the kernel keeps requests apart and paces each one.
//!
//! To add a request: give it a variant of `Request` and one of `Reply`, answer
//! it in `server/requests.rs`, and ask it in `client.rs`.

mod access;
mod caller;
mod client;
mod join;
mod launch;
mod message;
mod name;
mod peer;
mod registry;
mod server;
mod socket;
mod status;
mod wire;

pub use access::{Ledger, Order, Way};
pub use caller::{Caller, Guest};
pub use client::{Attachment, Client, Controls, Events, Keys};
pub use join::Wanted;
pub use launch::{BRAIN_COMMAND, Report, detach};
pub use message::{Exec, Told};
pub use name::Name;
pub use registry::{Entry, Kind, Registry};
pub use server::Server;
pub use status::{JobStatus, Status};
pub use wire::Frame;
