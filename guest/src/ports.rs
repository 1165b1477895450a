//! Waits for a server in the cell to listen.

use std::net::SocketAddr;
use std::time::Duration;

use hotcell_protocol::tcp_listeners;

use crate::processes::Processes;

/// The kernel announces no `listen`, and a trial connection would disturb a
/// debugger that accepts only one. So this looks at the socket tables.
pub async fn await_listener(
    processes: &Processes,
    port: u16,
    is_relays: impl Fn(SocketAddr) -> bool,
) {
    let mut pause = Duration::from_millis(5);
    loop {
        let mut tables =
            ["self/net/tcp", "self/net/tcp6"].into_iter().filter_map(|name| processes.read(name));
        if tables.any(|table| tcp_listeners(&table).any(|at| at.port() == port && !is_relays(at))) {
            return;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}
