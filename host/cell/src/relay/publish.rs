//! Ports of the cell that the user's own programs can reach, on the host's loopback alone.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use hotcell_net::open_port;
use hotcell_policy::Policy;
use hotcell_protocol::message::Relay as Message;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Relay;
use super::connections::End;
use super::visitor::user_of;

/// After a failed `accept`, which mostly means that descriptors have run out.
const PAUSE: Duration = Duration::from_millis(50);

/// A port of the cell that the host can reach.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Published {
    /// The port in the cell.
    pub port: u16,
    /// Where the host reaches it.
    pub url: String,
}

/// A published port. Dropping it closes it.
pub struct PublishedPort {
    pub at: SocketAddr,
    _open: DropGuard,
}

impl Relay {
    /// The ports that are published at present.
    pub fn published(&self) -> Vec<Published> {
        let shown = |(&port, window): (_, &PublishedPort)| Published { port, url: url(window.at) };
        self.state().published.iter().map(shown).collect()
    }

    /// Opens those of the policy's ports that are not open yet.
    pub(super) async fn publish_ports(
        self: &Arc<Self>,
        policy: &Policy,
    ) -> Result<Vec<(u16, PublishedPort)>> {
        let mut opened: Vec<(u16, PublishedPort)> = Vec::new();
        for &port in &policy.network.publish {
            if self.state().published.contains_key(&port) || opened.iter().any(|it| it.0 == port) {
                continue;
            }
            let listener =
                open_port(port).await.with_context(|| format!("cannot publish port {port}"))?;
            let (at, open) = (listener.local_addr()?, CancellationToken::new());
            if at.port() != port {
                let url = url(at);
                self.note(format!(
                    "The host's port {port} is not free, so the cell's is published at {url}."
                ));
            }
            let serving = serve(Arc::downgrade(self), listener, port);
            let serving = open.clone().run_until_cancelled_owned(serving);
            self.spawn(async move { serving.await.unwrap_or_default() });
            opened.push((port, PublishedPort { at, _open: open.drop_guard() }));
        }
        Ok(opened)
    }

    fn visit(self: &Arc<Self>, visitor: TcpStream, port: u16) {
        if let Err(why) = vet(&visitor) {
            let _ = rustix::net::sockopt::set_socket_linger(&visitor, Some(Duration::ZERO));
            return self.journal.refusal(&format!("the published port {port}"), &why);
        }
        let mut state = self.state();
        if !state.published.contains_key(&port) {
            return;
        }
        state.visitors += 1;
        let id = 2 * state.visitors;
        drop(state);
        let this = self.clone();
        self.admit(id, End::Published(port), async move {
            let Ok(tunnel) = this.tunnels.add(id) else { return };
            this.tell(Message::Open { id, to: (Ipv4Addr::LOCALHOST, port).into() });
            this.journal.connection(&format!("the published port {port}"), None);
            tunnel.carry_socket(visitor).await;
        });
    }
}

/// Root is served too. It could enter the cell anyway, and runs the forwarders of some systems.
fn vet(visitor: &TcpStream) -> Result<(), String> {
    match user_of(visitor) {
        Ok(uid) if uid == 0 || uid == rustix::process::geteuid().as_raw() => Ok(()),
        Ok(uid) => Err(format!("the connection is of another user, {uid}")),
        Err(cause) => Err(format!("cannot tell whose connection it is: {cause}")),
    }
}

async fn serve(relay: Weak<Relay>, listener: TcpListener, port: u16) {
    loop {
        match (listener.accept().await, relay.upgrade()) {
            (_, None) => return,
            (Ok((visitor, _)), Some(relay)) => relay.visit(visitor, port),
            (Err(_), _) => tokio::time::sleep(PAUSE).await,
        }
    }
}

fn url(at: SocketAddr) -> String {
    format!("http://{at}")
}
