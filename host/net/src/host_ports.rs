//! Ports on the host's loopback.

use std::net::{Ipv4Addr, SocketAddr};
use std::{fs, io};

use hotcell_protocol::tcp_listeners;
use tokio::net::TcpListener;

/// Whether a server would answer at `localhost:port`. It connects to nothing.
pub fn host_listens(port: u16) -> bool {
    let answers = |at: SocketAddr| at.ip().to_canonical().is_loopback() || at.ip().is_unspecified();
    let mut tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(fs::read_to_string);
    tables.any(|table| tcp_listeners(&table).any(|at| at.port() == port && answers(at)))
}

/// Listens on `wanted`, or else on another port. The second choice is always the same, so that
/// a cell which is launched again keeps its URL.
pub async fn open_port(wanted: u16) -> io::Result<TcpListener> {
    let choices = [wanted, 20_000 + wanted % 10_000, 0];
    TcpListener::bind(&choices.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))[..]).await
}
