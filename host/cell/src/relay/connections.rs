//! Each connection, from the decision to its end.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use hotcell_net::{Route, authority};
use hotcell_policy::Policy;
use hotcell_protocol::Tunnel;
use hotcell_protocol::message::lending::LENDER;
use hotcell_protocol::message::{ConnectionId, MAX_CONNECTIONS};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::{Relay, State};

/// Half of all, so that a flood to one place leaves room for others.
const MOST_TO_ONE: usize = MAX_CONNECTIONS / 2;

pub struct Connection {
    end: End,
    /// Once it is dialled.
    route: Option<Route>,
    cut: CancellationToken,
}

/// What a connection leads to.
#[derive(Clone, PartialEq, Eq)]
pub enum End {
    Out { host: String, port: u16 },
    Published(u16),
    Lender,
}

/// A connection's place among those that are open.
struct Place(Arc<Relay>, ConnectionId);

impl Drop for Place {
    fn drop(&mut self) {
        self.0.state().connections.remove(&self.1);
    }
}

impl State {
    /// Returns the connections that are now ending.
    pub fn cut_forbidden(&self, before: &Policy) -> Vec<ConnectionId> {
        let forbidden = self.connections.iter().filter(|(_, open)| !self.permits(open, before));
        forbidden.inspect(|(_, open)| open.cut.cancel()).map(|(&id, _)| id).collect()
    }

    fn permits(&self, connection: &Connection, before: &Policy) -> bool {
        match &connection.end {
            End::Lender => true,
            End::Published(port) => self.published.contains_key(port),
            End::Out { host, port } => {
                // A request that the new rules refuse may be under way, as a stream or a WebSocket.
                let address = connection.route.and_then(|route| route.address);
                let rules = |policy: &Policy| policy.request_rules(host, *port, address);
                self.allows(host, *port)
                    && !rules(&self.policy).narrows(&rules(before))
                    && connection.route.is_none_or(|route| route.holds(&self.policy, host, *port))
            }
        }
    }
}

impl Relay {
    /// A program of the cell connected to `to`. Dropping `tunnel` resets its connection.
    pub(super) fn connect(self: &Arc<Self>, tunnel: Tunnel, id: ConnectionId, to: SocketAddr) {
        if to == LENDER {
            return self.petition(tunnel, id);
        }
        let (state, port) = (self.state(), to.port());
        let host = state.listeners.get(&to).map(String::as_str).or(state.names.at(to.ip()));
        let Some(host) = host.map(str::to_owned) else { return };
        let allowed = state.allows(&host, port);
        drop(state);
        if !allowed {
            return self.refuse(&host, Some(port));
        }
        let this = self.clone();
        self.admit(id, End::Out { host: host.clone(), port }, async move {
            let dialled = tokio::select! {
                biased;
                dialled = this.dial(id, &host, port) => dialled,
                () = tunnel.until_reset() => return,
            };
            match dialled {
                Ok((server, route)) => this.carry(tunnel, &host, port, server, route).await,
                Err(cause) => this.failed(&authority(&host, port), &format!("{cause:#}")),
            }
        });
    }

    /// Runs a connection's `work` if there is room for it, until the policy cuts it.
    pub(super) fn admit(
        self: &Arc<Self>,
        id: ConnectionId,
        end: End,
        work: impl Future<Output = ()> + Send + 'static,
    ) {
        let mut state = self.state();
        let alike = state.connections.values().filter(|open| open.end == end).count();
        if alike >= MOST_TO_ONE || state.connections.len() >= MAX_CONNECTIONS {
            drop(state);
            let what = match end {
                End::Out { host, port } => authority(&host, port),
                End::Lender => "the host's side of git".to_owned(),
                End::Published(port) => format!("the published port {port}"),
            };
            let why = format!(
                "a cell may have {MOST_TO_ONE} connections open to one destination, and \
                 {MAX_CONNECTIONS} in all"
            );
            return self.failed(&what, &why);
        }
        let cut = CancellationToken::new();
        state.connections.insert(id, Connection { end, route: None, cut: cut.clone() });
        drop(state);
        let place = Place(self.clone(), id);
        self.spawn(async move {
            tokio::select! {
                biased;
                () = cut.cancelled() => {}
                () = work => {}
            }
            drop(place);
        });
    }

    async fn dial(&self, id: ConnectionId, host: &str, port: u16) -> Result<(TcpStream, Route)> {
        let policy = self.state().policy.clone();
        let (server, route) = self.dialer.dial(&policy, host, port).await?;
        let mut state = self.state();
        ensure!(route.holds(&state.policy, host, port), "the policy changed meanwhile");
        let is_ours = |at| state.published.values().any(|window| window.at == at);
        ensure!(
            !server.peer_addr().is_ok_and(is_ours),
            "that is a port which this cell publishes, so it would lead back to itself"
        );
        state.connections.entry(id).and_modify(|open| open.route = Some(route));
        state.learn(host, port);
        drop(state);
        self.journal.connection(&authority(host, port), Some(route));
        Ok((server, route))
    }
}
