//! From an allowed destination to a connected socket. A name is resolved once, and only the
//! addresses that passed the check are dialled.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Result, anyhow, bail};
use hotcell_policy::{Policy, Verdict};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::address::special_kind;
use super::lookups::Lookups;
use super::proxy::Proxy;
use super::{authority, denied_by};

/// For resolving, connecting and a proxy's answer together.
const DIAL_TIME: Duration = Duration::from_secs(10);
/// How long one address is tried alone before the next joins it.
const HEAD_START: Duration = Duration::from_millis(250);
const MOST_ADDRESSES: usize = 8;
/// Tries beside another, of all connections together. A silent server must not use our descriptors up.
static RACING: Semaphore = Semaphore::const_new(64);

const LOCALHOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// Connects to allowed destinations for one cell, and shares the lookups among its connections.
#[derive(Default)]
pub struct Dialer {
    lookups: Lookups,
}

/// The way that a connection took.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route {
    /// The server's address, which is unknown if a proxy resolved the name.
    pub address: Option<IpAddr>,
    /// Whether the connection goes through the host's proxy.
    pub proxied: bool,
}

impl Route {
    /// Whether `policy` would still send a connection to an allowed `host` this way.
    pub fn holds(&self, policy: &Policy, host: &str, port: u16) -> bool {
        match self.address {
            Some(address) => check(policy, host, address, port).is_ok(),
            None => !policy.network.pin.contains_key(host),
        }
    }
}

impl Dialer {
    /// Connects to `host`. The caller has seen that `policy` allows the destination, and this
    /// checks the addresses that the name leads to.
    pub async fn dial(&self, policy: &Policy, host: &str, port: u16) -> Result<(TcpStream, Route)> {
        let (socket, route) =
            timeout(DIAL_TIME, self.find_way(policy, host, port)).await.map_err(late)??;
        let _ = socket.set_nodelay(true);
        // A server that vanishes would otherwise hold its connection's place for good.
        let _ = rustix::net::sockopt::set_socket_keepalive(&socket, true);
        Ok((socket, route))
    }

    /// Connects to a host that the person's own settings name, so its address may be a private
    /// one. `proxy` stands in for the one in the host's variables.
    pub async fn dial_for_person(
        &self,
        policy: &Policy,
        (host, port): (&str, u16),
        proxy: Option<&str>,
    ) -> Result<TcpStream> {
        let variable = |name: &str| match proxy {
            Some(proxy) if !name.eq_ignore_ascii_case("NO_PROXY") => Some(proxy.to_owned()),
            _ => env::var(name).ok(),
        };
        let stated = stated_addresses(policy, host);
        let dialling = async {
            if let Some(proxy) = Proxy::choose(variable, host, port)?.filter(|_| !is_local(host)) {
                let target = stated.first().map_or_else(|| host.to_owned(), IpAddr::to_string);
                return self.through(&proxy, &authority(&target, port)).await;
            }
            let found = if stated.is_empty() { self.lookups.resolve(host).await? } else { stated };
            connect(&found, port).await
        };
        timeout(DIAL_TIME, dialling).await.map_err(late)?
    }

    async fn through(&self, proxy: &Proxy, target: &str) -> Result<TcpStream> {
        let reaching =
            async { connect(&self.lookups.resolve(&proxy.host).await?, proxy.port).await };
        let unreachable = || format!("{proxy} cannot be reached, and nothing goes around it");
        proxy.tunnel(reaching.await.with_context(unreachable)?, target).await
    }

    async fn find_way(&self, policy: &Policy, host: &str, port: u16) -> Result<(TcpStream, Route)> {
        let stated = stated_addresses(policy, host);
        if !is_local(host)
            && let Some(proxy) = Proxy::choose(|name| env::var(name).ok(), host, port)?
        {
            let address = stated.first().copied();
            address.map(|address| check(policy, host, address, port)).transpose()?;
            let target = address.map_or_else(|| host.to_owned(), |address| address.to_string());
            let socket = self.through(&proxy, &authority(&target, port)).await?;
            return Ok((socket, Route { address, proxied: true }));
        }
        let found = if stated.is_empty() { self.lookups.resolve(host).await? } else { stated };
        let socket = connect(&sift(policy, host, found, port)?, port).await?;
        let address = socket.peer_addr().context("the server hung up at once")?.ip();
        Ok((socket, Route { address: Some(address), proxied: false }))
    }
}

fn late(_: tokio::time::error::Elapsed) -> anyhow::Error {
    anyhow!("no answer came in {} s", DIAL_TIME.as_secs())
}

fn is_local(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Gives the addresses of `host` that a person wrote down, and no name server chose.
fn stated_addresses(policy: &Policy, host: &str) -> Vec<IpAddr> {
    match policy.network.pin.get(host).copied().or(host.parse().ok()) {
        Some(address) => vec![address],
        None if host == "localhost" => LOCALHOST.into(),
        None => Vec::new(),
    }
}

/// The addresses that may be dialled, or why the first may not.
fn sift(policy: &Policy, host: &str, found: Vec<IpAddr>, port: u16) -> Result<Vec<IpAddr>> {
    let checked = |&address: &IpAddr| check(policy, host, address, port);
    let passed: Vec<_> = found.iter().copied().filter(|address| checked(address).is_ok()).collect();
    if passed.is_empty() {
        found.iter().try_for_each(checked)?;
    }
    Ok(passed)
}

fn check(policy: &Policy, host: &str, address: IpAddr, port: u16) -> Result<()> {
    let plain = address.to_canonical();
    let verdict = policy.verdict(&plain.to_string(), port);
    let stated = stated_addresses(policy, host);
    match (verdict, special_kind(address)) {
        (Verdict::Denied(rule), _) => bail!("its address {plain} is {}", denied_by(&rule)),
        _ if stated.contains(&address) => Ok(()),
        _ if !stated.is_empty() => bail!("it is pinned to another address than {plain}"),
        (Verdict::Allowed, _) | (_, None) => Ok(()),
        (Verdict::Unlisted, Some(kind)) => bail!(
            "it resolves to the {kind} address {plain}, which a person must first put in \
             `network.pin` or `network.allow`"
        ),
    }
}

/// The first of `addresses` to answer. One that fails makes way for the next at once.
async fn connect(addresses: &[IpAddr], port: u16) -> Result<TcpStream> {
    // The families take turns, since one of them is often broken as a whole.
    let (first, second): (Vec<_>, Vec<_>) =
        addresses.iter().partition(|address| address.is_ipv4() == addresses[0].is_ipv4());
    let turns = (0..addresses.len()).flat_map(|at| [first.get(at), second.get(at)]).flatten();
    let waiting: Vec<IpAddr> = turns.copied().take(MOST_ADDRESSES).collect();
    let (mut waiting, mut places) = (waiting.into_iter(), Vec::new());
    let (mut trying, mut failure) = (JoinSet::new(), None::<io::Error>);
    loop {
        if let Some(address) = waiting.next() {
            trying.spawn(TcpStream::connect(SocketAddr::new(address, port)));
        }
        let outcome = tokio::select! {
            biased;
            outcome = trying.join_next() => outcome,
            place = async { sleep(HEAD_START).await; RACING.acquire().await }, if waiting.len() > 0 => {
                places.push(place);
                continue;
            }
        };
        match outcome.transpose()? {
            Some(Ok(socket)) => return Ok(socket),
            Some(Err(cause)) => drop(failure.get_or_insert(cause)),
            None => return Err(failure.map_or_else(|| anyhow!("it has no address"), Into::into)),
        }
    }
}

#[cfg(test)]
mod tests {
    use hotcell_places::Places;
    use hotcell_policy::Request;

    use super::*;

    /// What of `found` may be dialled for `api.test:443`. Nothing is.
    fn sifted(network: &str, found: &str) -> Result<String> {
        let scratch = tempfile::tempdir().unwrap();
        let home = scratch.path().canonicalize().unwrap();
        let places = Places {
            config: home.join("config"),
            state: home.join("state"),
            runtime: home.join("run"),
            own_as_named: Default::default(),
            workspace: home.join("project"),
            reached_by: Vec::new(),
            home_as_named: home.clone(),
            home,
        };
        [&places.config, &places.workspace].into_iter().try_for_each(std::fs::create_dir).unwrap();
        std::fs::write(places.config.join("policy.toml"), format!("[network]\n{network}")).unwrap();
        let policy = hotcell_policy::load(&places, &Request::default()).unwrap();
        let found = found.split(' ').map(|address| address.parse().unwrap()).collect();
        let passed = sift(&policy, "api.test", found, 443)?;
        Ok(passed.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" "))
    }

    #[tokio::test]
    async fn eight_addresses_of_a_name_are_tried() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = server.local_addr().unwrap().port();
        let addresses: Vec<_> = (1..=9).rev().map(|last| IpAddr::from([127, 0, 0, last])).collect();
        connect(&addresses[1..], port).await.unwrap();
        connect(&addresses, port).await.unwrap_err();
    }

    #[test]
    fn a_name_leads_to_a_private_address_only_if_the_policy_lists_or_pins_it() {
        let named = "allow = ['api.test']";
        assert_eq!(sifted(named, "10.0.0.1 192.0.2.1 ::1").unwrap(), "192.0.2.1");
        for (network, address, why) in [
            (named, "127.0.0.1", "loopback address 127.0.0.1"),
            (named, "::ffff:10.0.0.1", "private address 10.0.0.1"),
            (named, "fe80::1", "link-local"),
            ("allow = ['api.test', '10.0.0.1:22']", "10.0.0.1", "private"),
            ("allow = ['api.test', 'localhost:443']", "0.0.0.0", "loopback"),
            ("pin = { 'other.test' = '10.0.0.1' }", "10.0.0.1", "private"),
            ("pin = { 'api.test' = '10.0.0.2' }", "192.0.2.1", "pinned to another"),
            ("deny = ['192.0.2.1']", "::ffff:192.0.2.1", "denied by"),
        ] {
            let error = sifted(network, address).unwrap_err().to_string();
            assert!(error.contains(why), "{network}: {error}");
        }
        for network in ["allow = ['10.0.0.1']", "pin = { 'api.test' = '10.0.0.1' }"] {
            assert_eq!(sifted(network, "10.0.0.2 10.0.0.1").unwrap(), "10.0.0.1");
        }
    }
}
