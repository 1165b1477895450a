//! The brain's end of a cell's network. The hands report each lookup and each connection, and
//! all decisions are made here. Until one comes, it has no task and no socket.

mod brokered;
mod connections;
mod explain;
mod journal;
mod learning;
mod names;
mod petitions;
mod publish;
mod refusals;
mod visitor;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use anyhow::{Result, bail};
use hotcell_link::{Interceptor, Link};
use hotcell_net::Dialer;
use hotcell_net::broker::Broker;
use hotcell_policy::{Destination, HostPattern, Policy, Verdict, WEB_PORTS};
use hotcell_protocol::message::{ConnectionId, Relay as Message};
use hotcell_protocol::{Error, Frame, Tunnels};
use hotcell_record::Recorder;
use tokio::sync::oneshot;

use self::connections::Connection;
use self::journal::Journal;
use self::learning::Learning;
use self::names::Names;
use self::publish::PublishedPort;
use self::refusals::Refusals;

/// How long a cell that stops has to pass on what its programs sent last.
const DRAINING: Duration = Duration::from_secs(2);
/// Hands that ask and do not read would have our answers pile up.
const MOST_UNREAD: usize = 64 * FLUSH_EVERY;
const FLUSH_EVERY: usize = 1024;

/// Makes the request for a refused destination, given the lines of the program that looked it up and
/// of the newest command. It returns the sentence that says how to answer.
pub type OnRefusal = dyn Fn(&Destination, &str) -> Option<String> + Send + Sync;

/// Decides each lookup and connection of one cell by the policy in force, and carries those that it
/// allows.
pub struct Relay {
    link: Arc<Link>,
    tunnels: Tunnels,
    dialer: Dialer,
    broker: Option<Arc<Broker>>,
    journal: Journal,
    state: Mutex<State>,
    /// One change of policy at a time.
    applying: tokio::sync::Mutex<()>,
}

struct State {
    policy: Arc<Policy>,
    names: Names,
    /// Where the hands listen for `localhost` and for addresses, and the host that each stands for.
    listeners: BTreeMap<SocketAddr, String>,
    /// By the cell's port.
    published: BTreeMap<u16, PublishedPort>,
    connections: HashMap<ConnectionId, Connection>,
    /// The newest that the hands opened. A number used twice would hide one from limits and cuts.
    opened: ConnectionId,
    visitors: u64,
    /// Who waits for each `Listening`.
    listens: VecDeque<oneshot::Sender<()>>,
    refusals: Refusals,
    learning: Option<Learning>,
    /// The cell that serves the petitions of its git.
    lender: Weak<crate::Cell>,
    /// Messages from the hands, and how many of them were answered as far as the stream.
    asked: usize,
    flushed: usize,
}

/// What a change of policy cut.
#[derive(Debug, Clone, Copy, Default)]
pub struct Closed {
    /// How many open connections were closed.
    pub connections: usize,
}

impl Relay {
    /// It answers lookups at once. The rest of the policy waits for [`Self::apply`].
    pub(super) fn new(
        link: &Arc<Link>,
        policy: Arc<Policy>,
        broker: Option<Arc<Broker>>,
        recorder: Recorder,
    ) -> Arc<Self> {
        let relay = Arc::new(Self {
            link: link.clone(),
            tunnels: Tunnels::new(link.sender().clone()),
            dialer: Dialer::default(),
            broker,
            journal: Journal::new(recorder),
            state: Mutex::new(State {
                policy,
                names: Names::default(),
                listeners: BTreeMap::new(),
                published: BTreeMap::new(),
                connections: HashMap::new(),
                opened: 0,
                visitors: 0,
                listens: VecDeque::new(),
                refusals: Refusals::default(),
                learning: None,
                lender: Weak::new(),
                asked: 0,
                flushed: 0,
            }),
            applying: tokio::sync::Mutex::default(),
        });
        link.intercept(Arc::<Self>::downgrade(&relay));
        relay
    }

    /// Follows this policy's network from now on. When it returns, each connection that the policy
    /// does not allow is closed, and the cell can reach all that it does.
    pub async fn apply(self: &Arc<Self>, policy: &Arc<Policy>) -> Result<Closed> {
        let _alone = self.applying.lock().await;
        let opened = self.publish_ports(policy).await?;
        let (cut, listening) = {
            let mut state = self.state();
            let had_listeners = !state.listeners.is_empty() || !state.names.is_empty();
            let before = std::mem::replace(&mut state.policy, policy.clone());
            state.listeners = state.wanted_listeners();
            state.published.retain(|port, _| policy.network.publish.contains(port));
            state.published.extend(opened);
            let must_tell = had_listeners || !state.listeners.is_empty();
            (state.cut_forbidden(&before), must_tell.then(|| self.order_listeners(&mut state)))
        };
        self.until(|| cut.iter().all(|id| !self.state().connections.contains_key(id))).await;
        if let Some(listening) = listening {
            tokio::select! {
                _ = listening => {}
                () = self.link.until_lost() => {
                    bail!("the cell is lost: {}", self.link.why_lost().unwrap_or_default());
                }
            }
        }
        Ok(Closed { connections: cut.len() })
    }

    /// For a cell whose work has ended: what it sent last may still be on its way.
    pub(super) async fn drain(&self) {
        let drained = || self.tunnels.are_drained() || self.link.why_lost().is_some();
        let _ = tokio::time::timeout(DRAINING, self.until(drained)).await;
    }

    fn order_listeners(&self, state: &mut State) -> oneshot::Receiver<()> {
        let named = state.names.iter().flat_map(|(name, address)| {
            state.ports_of(name).into_iter().map(move |port| SocketAddr::from((address, port)))
        });
        self.tell(Message::Listen(state.listeners.keys().copied().chain(named).collect()));
        let (done, listening) = oneshot::channel();
        state.listens.push_back(done);
        listening
    }

    fn count_question(self: &Arc<Self>) -> Result<(), Error> {
        let (asked, flushed) = {
            let mut state = self.state();
            state.asked += 1;
            (state.asked, state.flushed)
        };
        if asked - flushed > MOST_UNREAD {
            return Err(Error::Violation("too many questions with their answers unread"));
        }
        if asked % FLUSH_EVERY == 0 {
            let this = self.clone();
            self.spawn(async move {
                this.link.sender().flush().await;
                this.state().flushed += FLUSH_EVERY;
            });
        }
        Ok(())
    }

    /// The work ends with the cell. The state must not be locked.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let link = self.link.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = link.until_lost() => {}
                () = work => {}
            }
        });
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    fn tell(&self, message: Message) {
        self.link.sender().send(&Frame::Relay(message));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Interceptor for Relay {
    fn take(self: Arc<Self>, frame: Frame) -> Result<Option<Frame>, Error> {
        let message = match self.tunnels.take(frame)? {
            Some(Frame::Relay(message)) => message,
            other => return Ok(other),
        };
        self.count_question()?;
        match message {
            Message::Lookup { id, name } => self.look_up(id, &name),
            Message::Asker { name, line } => self.state().refusals.add_asker(&name, &line),
            Message::Open { id, to } if id % 2 == 1 => {
                if std::mem::replace(&mut self.state().opened, id) >= id {
                    return Err(Error::Violation("a connection's number is not new"));
                }
                self.connect(self.tunnels.add(id)?, id, to);
            }
            Message::CannotListen { at, why } => self.explain_cannot_listen(at, why),
            Message::Listening => {
                let waiting = self.state().listens.pop_front();
                let _ = waiting.ok_or(Error::Violation("an answer to no order"))?.send(());
            }
            _ => return Err(Error::Violation("a message that only the brain may send")),
        }
        Ok(None)
    }
}

impl State {
    fn allows(&self, host: &str, port: u16) -> bool {
        match self.policy.verdict(host, port) {
            Verdict::Allowed => true,
            Verdict::Denied(_) => false,
            Verdict::Unlisted => {
                self.learning.as_ref().is_some_and(|it| it.admits(&self.policy, host, port))
            }
        }
    }

    /// The ports at which `name` may be reached.
    fn ports_of(&self, name: &str) -> Vec<u16> {
        let listed = self.policy.destinations().filter(|rule| rule.covers_name(name));
        let mut ports: Vec<_> = listed.flat_map(Destination::ports).copied().collect();
        ports.extend(self.learning.iter().flat_map(|learning| learning.ports_of(name)));
        ports.sort_unstable();
        ports.dedup();
        ports.retain(|&port| self.allows(name, port));
        ports
    }

    /// No lookup announces a connection to these, so the hands listen from the start.
    fn wanted_listeners(&self) -> BTreeMap<SocketAddr, String> {
        let mut listeners = BTreeMap::new();
        let mentioned = self.learning.iter().flat_map(|learning| &learning.mentioned);
        for rule in self.policy.destinations().chain(mentioned) {
            let (host, addresses) = match &rule.host {
                _ if rule.is_localhost() => (
                    "localhost".to_owned(),
                    vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
                ),
                HostPattern::Address(address) => (address.to_string(), vec![*address]),
                _ => continue,
            };
            for &port in rule.ports() {
                if self.allows(&host, port) {
                    listeners.extend(
                        addresses.iter().map(|&ip| (SocketAddr::new(ip, port), host.clone())),
                    );
                }
            }
        }
        listeners
    }
}

/// The rule that would allow `port` of `host`, or the web's ports if it is not known.
fn destination(host: &str, port: Option<u16>) -> Destination {
    let host = host.parse().map_or_else(|_| HostPattern::Name(host.into()), HostPattern::Address);
    Destination { host, port: port.filter(|port| !WEB_PORTS.contains(port)) }
}
