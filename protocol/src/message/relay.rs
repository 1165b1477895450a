//! Describes the cell's network, which is name lookups and connections that the hands relay to the
//! brain.

use std::net::{Ipv4Addr, SocketAddr};

use bincode::{Decode, Encode};

/// How many connections the relay carries at once.
pub const MAX_CONNECTIONS: usize = 512;

/// Where the cell's resolver listens. Programs also look here when they find no `resolv.conf`.
pub const RESOLVER: Ipv4Addr = Ipv4Addr::LOCALHOST;

/// The text of the cell's `resolv.conf`. Without a search list, a refused name is not tried again
/// under others.
pub const RESOLV_CONF: &str = "nameserver 127.0.0.1\nsearch .\noptions ndots:0\n";

/// The first of the 2^23 loopback addresses that stand for names.
pub const FIRST_STAND_IN: Ipv4Addr = Ipv4Addr::new(127, 128, 0, 0);

/// Names a connection. Those that the hands open are odd and rise, and the brain's are even. Its
/// bytes go in `Data`, `Credit` and `End` frames, with this number for the call and
/// `Channel::Socket`.
pub type ConnectionId = u64;

/// A message about the cell's network. It belongs to no call.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Relay {
    /// The hands say that a program is looking a name up.
    Lookup {
        /// The number that the brain's `Resolved` repeats.
        id: u64,
        /// The name, which work chose and may be any text.
        name: String,
    },
    /// The brain answers a `Lookup`. The hands listen on the stand-in's ports before they pass the
    /// answer on.
    Resolved {
        /// The number of the `Lookup`.
        id: u64,
        /// The name's address in the cell. Without one, the name does not exist there.
        stand_in: Option<StandIn>,
    },
    /// The brain tells the hands to listen at these addresses, and at no others.
    Listen(Vec<SocketAddr>),
    /// The hands have carried out one `Listen`.
    Listening,
    /// The hands cannot listen at an address.
    CannotListen {
        /// The address and its port.
        at: SocketAddr,
        /// What stands in the way.
        why: ListenError,
    },
    /// Opens a connection. From the hands it means that a program has connected, and from the brain
    /// that the hands are to connect.
    Open {
        /// The number of the new connection.
        id: ConnectionId,
        /// The address in the cell that the connection goes to.
        to: SocketAddr,
    },
    /// The connection is over, and not by an `End` in each direction.
    Reset {
        /// The number of the connection.
        id: ConnectionId,
    },
    /// The hands say which program looked up a name that did not exist, before they answer it. They
    /// leave this out where it would take long to find.
    Asker {
        /// The name of the `Lookup`.
        name: String,
        /// The program's arguments with spaces between them, which work chose.
        line: String,
    },
}

/// The address that a name has in the cell.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct StandIn {
    /// A loopback address, from [`FIRST_STAND_IN`] on.
    pub address: Ipv4Addr,
    /// The ports on which the hands listen there.
    pub ports: Vec<u16>,
    /// The address of a name that the brain forgot to make room. The hands stop listening there.
    pub replaces: Option<Ipv4Addr>,
}

/// Says why the hands cannot listen at an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub enum ListenError {
    /// A program in the cell has the port.
    Taken,
    /// The cell cannot be given the address.
    NoAddress,
    /// The kernel refused with this other error number.
    Errno(i32),
}

/// Whether a lower-case name is one such as `app.localhost`. It means the cell's own loopback,
/// unless the brain gives it a stand-in.
pub fn is_beneath_localhost(name: &str) -> bool {
    name.ends_with(".localhost")
}
