//! Where a dialled connection gets its bytes: straight, or through the broker.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hotcell_net::broker::{Owner, Problem, Target};
use hotcell_net::{Route, authority};
use hotcell_policy::{Exception, RequestRules};
use hotcell_protocol::Tunnel;
use tokio::net::TcpStream;

use super::Relay;

/// How many bytes may wait between the tunnel and the broker, each way.
const BUFFER: usize = 128 << 10;
/// How long the broker has for a program's last bytes, once the tunnel has ended.
const LAST_BYTES: Duration = Duration::from_secs(1);

/// Makes the request for an exception to a list of rules, and returns the sentence that says how to
/// answer. There is none if no person could grant it.
pub type OnException = dyn Fn(&Exception) -> Option<String> + Send + Sync;

/// One connection that the broker carries for the relay.
struct Brokered {
    relay: Arc<Relay>,
    host: String,
    port: u16,
    address: Option<IpAddr>,
}

impl Owner for Brokered {
    fn rules(&self) -> RequestRules {
        let policy = self.relay.state().policy.clone();
        policy.request_rules(&self.host, self.port, self.address)
    }

    fn report(&self, Problem { why, request, wanted, .. }: &Problem) -> String {
        let destination = authority(&self.host, self.port);
        let Some(request) = request else {
            self.relay.failed(&destination, why);
            return format!("{why}.");
        };
        self.relay.journal.refusal(&destination, &format!("{request} was refused: {why}"));
        let mut sentences = vec![format!("{request} to {destination} was refused: {why}.")];
        sentences.extend(wanted.iter().map(|exception| self.relay.ask_for(exception)));
        let told = sentences.join(" ");
        self.relay.note(told.clone());
        told
    }
}

impl Relay {
    /// Has `ask` make a request for each method and path that the rules refuse.
    pub fn on_exception(&self, ask: Box<OnException>) {
        self.state().refusals.on_exception = Some(ask.into());
    }

    fn ask_for(&self, exception: &Exception) -> String {
        let state = self.state();
        // A request would show the path to people, and could save it in a file.
        if state.refusals.exposed.scrub(&mut exception.to_string().into_bytes()) {
            return "Its path holds a secret, so no request was made.".to_owned();
        }
        let ask = state.refusals.on_exception.clone();
        drop(state);
        let beyond = || "The operator's ceiling lets no person allow it.".to_owned();
        ask.and_then(|ask| ask(exception)).unwrap_or_else(beyond)
    }

    pub(super) async fn carry(
        self: &Arc<Self>,
        tunnel: Tunnel,
        host: &str,
        port: u16,
        server: TcpStream,
        route: Route,
    ) {
        let owner =
            Brokered { relay: self.clone(), host: host.to_owned(), port, address: route.address };
        let has_rules = owner.rules().lists().next().is_some();
        let broker = match &self.broker {
            Some(broker) if has_rules || broker.covers(host, port) => broker.clone(),
            // A cell that gains its first rules is relaunched, and so gets a broker.
            None if has_rules => return self.failed(&authority(host, port), "it has no broker"),
            _ => return tunnel.carry_socket(server).await,
        };
        let is_loopback = route.address.is_some_and(|address| address.to_canonical().is_loopback());
        let target = Target {
            host: host.to_owned(),
            port,
            on_this_machine: is_loopback && !route.proxied,
            owner: Box::new(owner),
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
