//! The host's side of a cell's network: where a connection may go, and how it gets there.
//!
//! A cell has no network of its own, so the brain connects on its behalf. Once the policy allows a
//! destination, a [`Dialer`] resolves the name, checks each address, and connects, through the
//! host's proxy if there is one. The [`Route`] that it returns lets the caller judge the connection
//! again when the policy changes. A connection to a host with a secret or with rules then goes
//! through the [`broker`]. [`login`] keeps the tokens of a lent subscription login fresh.
//!
//! [`open_port`] listens for a port that the cell publishes. [`mentions`], [`host_listens`] and
//! [`registries`] find what a refusal or `init` should suggest, and [`downloads`] the other hosts
//! that a package manager needs. Nothing here knows of a cell.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod address;
pub mod broker;
mod client;
mod dial;
pub mod downloads;
mod host_ports;
pub mod login;
mod lookups;
mod mentions;
pub mod parsers;
mod proxy;

use hotcell_policy::Rule;

pub use self::dial::{Dialer, Route};
pub use self::downloads::registries;
pub use self::host_ports::{host_listens, open_port};
pub use self::mentions::mentions;

/// Says which entry of `network.deny` refuses a connection, as the end of a sentence.
pub fn denied_by(rule: &Rule) -> String {
    format!("denied by \"{}\" in `network.deny` ({})", rule.pattern, rule.origin)
}

/// Joins a host and a port as a policy would, with an IPv6 address in brackets.
pub fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
