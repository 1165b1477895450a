//! The relay is the cell's end of its network. The hands decide nothing: they listen where the
//! brain says, and hand it each lookup and each connection.

mod addresses;
mod askers;
pub mod dns;
mod resolver;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use hotcell_protocol::message::lending::LENDER;
use hotcell_protocol::message::{
    FIRST_STAND_IN, ListenError, MAX_CONNECTIONS, Relay as Message, StandIn,
};
use hotcell_protocol::{Error, Frame, Sender, Tunnel, Tunnels};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, spawn_local};

use self::askers::Askers;

/// The brain turns away what is beyond its limit. Until it has, more wait in the kernel's queue.
const MOST_UNDECIDED: usize = 128;
const BACKLOG: u32 = 1024;
const PAUSE: Duration = Duration::from_millis(10);

pub struct Relay {
    sender: Sender,
    tunnels: Tunnels,
    listeners: RefCell<HashMap<SocketAddr, AbortHandle>>,
    /// The addresses that we gave to `lo`.
    added: RefCell<HashSet<IpAddr>>,
    lookups: RefCell<HashMap<u64, oneshot::Sender<Option<Ipv4Addr>>>>,
    askers: Askers,
    /// Of lookups and connections alike. It is odd.
    next_id: Cell<u64>,
}

impl Relay {
    /// The resolver listens by the time this returns.
    pub fn start(sender: Sender) -> Rc<Self> {
        let relay = Rc::new(Self {
            tunnels: Tunnels::new(sender.clone()),
            sender,
            listeners: RefCell::default(),
            added: RefCell::default(),
            lookups: RefCell::default(),
            askers: Askers::default(),
            next_id: Cell::new(1),
        });
        if let Err(cause) = resolver::start(&relay) {
            relay.tell(Message::CannotListen { at: resolver::ADDRESS, why: listen_error(&cause) });
        }
        relay.listen(LENDER);
        relay
    }

    /// Takes a frame if it is the relay's, and else gives it back.
    pub fn take(self: &Rc<Self>, frame: Frame) -> Result<Option<Frame>, Error> {
        let message = match self.tunnels.take(frame)? {
            Some(Frame::Relay(message)) => message,
            other => return Ok(other),
        };
        match message {
            Message::Resolved { id, stand_in } => {
                let address = stand_in.map(|stand_in| self.stand_in(stand_in));
                if let Some(waiting) = self.lookups.borrow_mut().remove(&id) {
                    let _ = waiting.send(address);
                }
            }
            Message::Listen(wanted) => {
                let kept: HashSet<_> = wanted.iter().chain([&LENDER]).collect();
                self.close_listeners(|at| !kept.contains(at));
                self.added.borrow_mut().retain(|&address| {
                    wanted.iter().any(|at| at.ip() == address)
                        || addresses::remove(address).is_err()
                });
                wanted.into_iter().for_each(|at| self.listen(at));
                self.tell(Message::Listening);
            }
            Message::Open { id, to } => drop(spawn_local(reach(self.tunnels.add(id)?, to))),
            _ => return Err(Error::Violation("a message that only the hands may send")),
        }
        Ok(None)
    }

    /// Whether this listener is the relay's, and so no server of the cell.
    pub fn listens_at(&self, at: SocketAddr) -> bool {
        at == resolver::ADDRESS || self.listeners.borrow().contains_key(&at)
    }

    /// For when no program is left that could remember a stand-in. Its listeners would keep the
    /// next server from binding all addresses on their ports, and a lookup opens them again.
    pub fn free_ports(&self) {
        let is_stand_in = |ip: Ipv4Addr| ip.is_loopback() && ip >= FIRST_STAND_IN;
        self.close_listeners(|at| matches!(at.ip(), IpAddr::V4(ip) if is_stand_in(ip)));
    }

    /// The address that stands for `name`, if the brain gives it one. A query by UDP has the
    /// `port` that it came from.
    async fn look_up(&self, name: String, port: Option<u16>) -> Option<Ipv4Addr> {
        let (id, (waiting, answer)) = (self.new_id(), oneshot::channel());
        self.lookups.borrow_mut().insert(id, waiting);
        self.tell(Message::Lookup { id, name: name.clone() });
        let address = answer.await.ok().flatten();
        if let Some(line) =
            port.filter(|_| address.is_none()).and_then(|it| self.askers.line_of(it))
        {
            self.tell(Message::Asker { name, line });
        }
        address
    }

    fn stand_in(self: &Rc<Self>, StandIn { address, ports, replaces }: StandIn) -> Ipv4Addr {
        if let Some(old) = replaces {
            self.close_listeners(|at| at.ip() == old);
        }
        ports.into_iter().for_each(|port| self.listen((address, port).into()));
        address
    }

    fn close_listeners(&self, is_unwanted: impl Fn(&SocketAddr) -> bool) {
        let mut listeners = self.listeners.borrow_mut();
        listeners.extract_if(|at, _| is_unwanted(at)).for_each(|(_, task)| task.abort());
    }

    fn listen(self: &Rc<Self>, at: SocketAddr) {
        if self.listeners.borrow().contains_key(&at) {
            return;
        }
        if !at.ip().is_loopback() && !self.added.borrow().contains(&at.ip()) {
            if addresses::add(at.ip()).is_err() {
                return self.tell(Message::CannotListen { at, why: ListenError::NoAddress });
            }
            self.added.borrow_mut().insert(at.ip());
        }
        match bind(at) {
            Ok(listener) => {
                let task = spawn_local(self.clone().accept(listener, at));
                self.listeners.borrow_mut().insert(at, task.abort_handle());
            }
            Err(cause) => self.tell(Message::CannotListen { at, why: listen_error(&cause) }),
        }
    }

    async fn accept(self: Rc<Self>, listener: TcpListener, to: SocketAddr) {
        loop {
            if self.tunnels.count() < MAX_CONNECTIONS + MOST_UNDECIDED
                && let Ok((socket, _)) = listener.accept().await
                && let id = self.new_id()
                && let Ok(tunnel) = self.tunnels.add(id)
            {
                self.tell(Message::Open { id, to });
                spawn_local(tunnel.carry_socket(socket));
            } else {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }

    fn new_id(&self) -> u64 {
        self.next_id.replace(self.next_id.get() + 2)
    }

    fn tell(&self, message: Message) {
        self.sender.send(&Frame::Relay(message));
    }
}

/// Joins a visitor of a published port to the cell's server, which may know `localhost` as `::1`.
async fn reach(tunnel: Tunnel, to: SocketAddr) {
    let either = [to, (Ipv6Addr::LOCALHOST, to.port()).into()];
    let connected = tokio::select! {
        connected = TcpStream::connect(&either[..]) => connected,
        () = tunnel.until_reset() => return,
    };
    if let Ok(socket) = connected {
        tunnel.carry_socket(socket).await;
    }
}

fn bind(at: SocketAddr) -> io::Result<TcpListener> {
    let socket = if at.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(at)?;
    socket.listen(BACKLOG)
}

fn listen_error(cause: &io::Error) -> ListenError {
    match cause.raw_os_error() {
        Some(libc::EADDRINUSE) => ListenError::Taken,
        Some(libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT) => ListenError::NoAddress,
        other => ListenError::Errno(other.unwrap_or(libc::EIO)),
    }
}
