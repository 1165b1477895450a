//! The host's side of a cell's network: where a connection may go, and how it gets there.
#![forbid(unsafe_code)]

mod address;
pub mod broker;
mod dial;
mod host_ports;
mod lookups;
mod mentions;
mod proxy;
mod registries;

use hotcell_policy::Rule;

pub use self::dial::{Dialer, Route};
pub use self::host_ports::{host_listens, open_port};
pub use self::mentions::mentions;
pub use self::registries::registries;

pub fn denied_by(rule: &Rule) -> String {
    format!("denied by \"{}\" in `network.deny` ({})", rule.pattern, rule.origin)
}

/// As a policy would have it, with an IPv6 address in brackets.
pub fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
