//! Where a dialled connection gets its bytes: straight, or through the broker of secrets.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hotcell_net::broker::Target;
use hotcell_net::{Route, authority};
use hotcell_protocol::Tunnel;
use tokio::net::TcpStream;

use super::Relay;

/// How many bytes may wait between the tunnel and the broker, each way.
const BUFFER: usize = 128 << 10;
/// How long the broker has for a program's last bytes, once the tunnel has ended.
const LAST_BYTES: Duration = Duration::from_secs(1);

impl Relay {
    pub(super) async fn carry(
        self: &Arc<Self>,
        tunnel: Tunnel,
        host: &str,
        port: u16,
        server: TcpStream,
        route: Route,
    ) {
        let Some(broker) = self.broker.as_ref().filter(|broker| broker.covers(host, port)) else {
            return tunnel.carry_socket(server).await;
        };
        let is_loopback = route.address.is_some_and(|address| address.to_canonical().is_loopback());
        let (this, destination) = (self.clone(), authority(host, port));
        let target = Target {
            host: host.to_owned(),
            port,
            on_this_machine: is_loopback && !route.proxied,
            on_failure: Box::new(move |why| this.failed(&destination, why)),
        };
        let (near, far) = tokio::io::duplex(BUFFER);
        let (reader, writer) = tokio::io::split(near);
        let mut carrying = pin!(tunnel.carry(reader, writer));
        // Boxed, so that other connections do not pay for its size.
        let mut serving = Box::pin(broker.serve(target, far, server));
        tokio::select! {
            () = &mut serving => drop(carrying.await),
            _ = &mut carrying => drop(tokio::time::timeout(LAST_BYTES, serving).await),
        }
    }
}
