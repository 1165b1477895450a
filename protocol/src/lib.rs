//! The wire between hotcell's brain and its hands: messages, framing and flow control.
//!
//! One byte stream carries everything. Each side opens with a handshake, and then writes [`Frame`]s
//! through a [`Sender`] and reads them from a [`Receiver`]. The brain opens a numbered call with a
//! [`message::Request`], and the hands close it with a [`message::Answer`]. The frames of different
//! calls interleave freely, and an [`Assembler`] joins the parts of a large message. A call's byte
//! streams, and the network connections in [`Tunnels`], each have their own [`Credit`], so a
//! stalled reader holds up nothing else.
//!
//! Both sides speak exactly the same [`VERSION`], which the handshake checks. bincode does not
//! describe itself, so any change to a message changes the version.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod codec;
mod credit;
pub mod descriptors;
mod error;
mod frame;
mod hello;
pub mod message;
mod parts;
pub mod prefixed;
pub mod room;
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
