//! The brain's end of the frame stream to the hands.
//!
//! A backend gives a [`Transport`], which is any stream of bytes. A [`Wire`] reads and writes
//! frames on it, and delivers them to its [`Link`]. The link is the part that everyone shares: it
//! opens numbered [`Call`]s, and each call yields what the hands send for it as [`Incoming`] items.
//!
//! The brain distrusts the hands. Whatever they send, they cannot make the link hold more than a
//! call's credit, or reach a call that is not open. The first frame that breaks a rule ends the
//! link, and every call then fails with [`CallError::Lost`].
//!
//! A flood of output can go from the transport to a pipe without a copy: see [`Lane`] and [`Spout`].
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod error;
mod inbox;
mod link;
mod piping;
mod transport;
mod vetting;
mod wire;

pub use self::error::CallError;
pub use self::link::{Arbiter, Call, Incoming, Interceptor, Link, SILENCE, UNDIVERTED_TAIL};
pub use self::piping::{Lane, Spout, write_now};
pub use self::transport::{FromHands, Transport};
pub use self::wire::Wire;
