//! The wire between hotcell's brain and its hands.
//!
//! One byte stream carries everything. Each side opens with a [`Hello`], then
//! sends [`Frame`]s. The brain opens numbered calls; a call's frames interleave
//! freely with those of other calls, and its reply is its last frame.
//!
//! Guests are baked into images and bincode does not describe itself, so both
//! sides must speak exactly the same [`VERSION`], which the handshake checks.
//!
//! The wire format is the contract. These Rust items exist for hotcell's own
//! two binaries.
#![forbid(unsafe_code)]

mod codec;
mod credit;
mod error;
mod frame;
mod hello;
pub mod message;
mod parts;
mod sender;
mod socket_table;
mod tunnel;
mod wire_path;

pub use codec::{Bulk, MAX_FRAME, Receiver, decode, encode};
pub use credit::{Allowance, Credit, WINDOW};
pub use error::Error;
pub use frame::{CallId, Channel, Frame, MAX_CHUNK};
pub use hello::{Hello, VERSION, VERSION_MARK};
pub use parts::{Assembler, MAX_MESSAGE};
pub use sender::Sender;
pub use socket_table::tcp_listeners;
pub use tunnel::{Tunnel, Tunnels};
pub use wire_path::WirePath;
