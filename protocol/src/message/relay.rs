use std::net::{Ipv4Addr, SocketAddr};

use bincode::{Decode, Encode};

/// How many connections the relay carries at once.
pub const MAX_CONNECTIONS: usize = 512;

/// Where the cell's resolver listens. Programs also look here when they find no `resolv.conf`.
pub const RESOLVER: Ipv4Addr = Ipv4Addr::LOCALHOST;

/// Without a search list, a refused name is not tried again under others.
pub const RESOLV_CONF: &str = "nameserver 127.0.0.1\nsearch .\noptions ndots:0\n";

/// The first of the 2^23 loopback addresses that stand for names.
pub const FIRST_STAND_IN: Ipv4Addr = Ipv4Addr::new(127, 128, 0, 0);

/// Names a connection. Those that the hands open are odd and rise, and the brain's are even. Its
/// bytes go in `Data`, `Credit` and `End` frames, with this number for the call and
/// `Channel::Socket`.
pub type ConnectionId = u64;

/// The cell's network.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Relay {
    /// From the hands: a program looks this name up.
    Lookup { id: u64, name: String },
    /// From the brain. The hands listen on the stand-in's ports before they pass it on.
    Resolved { id: u64, stand_in: Option<StandIn> },
    /// From the brain: listen at these addresses, and at no others.
    Listen(Vec<SocketAddr>),
    /// From the hands, once for each `Listen`.
    Listening,
    /// From the hands: they cannot listen there.
    Deaf { at: SocketAddr, why: Deafness },
    /// From the hands, a program connected to `to`. From the brain, they are to connect to it.
    Open { id: ConnectionId, to: SocketAddr },
    /// The connection is over, and not by an `End` in each direction.
    Reset { id: ConnectionId },
}

/// The address that a name has in the cell.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct StandIn {
    pub address: Ipv4Addr,
    pub ports: Vec<u16>,
    /// That of a name which was forgotten to make room.
    pub replaces: Option<Ipv4Addr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub enum Deafness {
    /// A program in the cell has the port.
    Taken,
    /// The cell cannot be given the address.
    NoAddress,
    Errno(i32),
}
