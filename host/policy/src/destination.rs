//! A place on the network, as policies, requests and notes name it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, bail, ensure};

use super::wording::quoted;

/// The ports that a destination with no port allows.
pub const WEB_PORTS: [u16; 2] = [80, 443];

/// These two are DNS's own limits.
const LONGEST_NAME: usize = 253;
const LONGEST_LABEL: usize = 63;

/// A host or a domain with an optional port, as in `*.example.net:8443`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Destination {
    /// The hosts that the destination stands for.
    pub host: HostPattern,
    /// Without a port, a destination allows [`WEB_PORTS`], and denies every port.
    pub port: Option<u16>,
}

/// One host or a whole domain. Names are lower-case ASCII without a last dot.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HostPattern {
    /// Exactly this name.
    Name(String),
    /// `*.example.net`: the names at any depth beneath `example.net`, but not that name itself.
    Beneath(String),
    /// Exactly this address.
    Address(IpAddr),
}

impl Destination {
    /// Whether the destination is the host's own loopback: `localhost`, `127.0.0.1` or `::1`.
    pub fn is_localhost(&self) -> bool {
        self.host.is_localhost()
    }

    /// Whether the destination allows `host` on `port`. A `host` that is neither a name nor an
    /// address is covered by nothing.
    pub fn covers(&self, host: &str, port: u16) -> bool {
        self.ports().contains(&port) && self.covers_name(host)
    }

    /// As [`Self::covers`], on any port.
    pub fn covers_name(&self, host: &str) -> bool {
        HostPattern::single(host).is_some_and(|host| self.host.includes(&host))
    }

    /// Lists the ports that the destination allows.
    pub fn ports(&self) -> &[u16] {
        self.port.as_ref().map_or(&WEB_PORTS, std::slice::from_ref)
    }

    /// Whether `allowed` together allow all that this does.
    pub fn is_within<'a>(&self, allowed: impl Iterator<Item = &'a Self> + Clone) -> bool {
        self.ports().iter().all(|port| {
            allowed.clone().any(|it| it.host.includes(&self.host) && it.ports().contains(port))
        })
    }

    /// Whether, as an entry of `network.deny`, it shuts out all of `host` on this port.
    pub(super) fn denies(&self, host: &HostPattern, port: u16) -> bool {
        self.port.is_none_or(|own| own == port) && self.host.includes(host)
    }
}

impl HostPattern {
    /// One name or address, in any case and with or without a last dot or brackets.
    pub(super) fn single(text: &str) -> Option<Self> {
        Self::parse(text).ok().filter(|host| !matches!(host, Self::Beneath(_)))
    }

    fn is_localhost(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost",
            Self::Address(at) => *at == Ipv4Addr::LOCALHOST || *at == Ipv6Addr::LOCALHOST,
            Self::Beneath(_) => false,
        }
    }

    /// Whether every host that `other` stands for is one of these.
    pub fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            _ if self == other => true,
            (Self::Beneath(top), Self::Name(name) | Self::Beneath(name)) => {
                name.strip_suffix(top).is_some_and(|rest| rest.ends_with('.'))
            }
            _ => self.is_localhost() && other.is_localhost(),
        }
    }

    /// An error completes the sentence "… is not a destination: ".
    fn parse(text: &str) -> Result<Self> {
        if let Some(inner) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let address = inner.parse().map_err(|_| anyhow!("{NOT_IPV6}"))?;
            return usable(IpAddr::V6(address)).map(Self::Address);
        }
        if let Ok(address) = text.parse() {
            return usable(address).map(Self::Address);
        }
        ensure!(!text.contains([':', '[', ']']), NOT_IPV6);
        ensure!(
            text != "*",
            "it would match every host\nList the hosts, or a domain as in \"*.example.org\"."
        );
        match text.strip_prefix("*.") {
            Some(top) => name(top).map(Self::Beneath),
            None => name(text).map(Self::Name),
        }
    }
}

const NOT_IPV6: &str = "it is neither a host with one port nor an IPv6 address\n\
    Write \"example.org:8443\" or \"[2001:db8::1]:8443\", with no zone.";

/// `address` in its one spelling, if it stands for one machine.
pub(super) fn usable(address: IpAddr) -> Result<IpAddr> {
    let address = address.to_canonical();
    ensure!(
        !address.is_unspecified() && !address.is_multicast() && address != Ipv4Addr::BROADCAST,
        "it is the address of no single machine\nFor this machine, write localhost or 127.0.0.1."
    );
    Ok(address)
}

fn name(text: &str) -> Result<String> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    ensure!(!name.is_empty(), "it names no host");
    ensure!(
        !name.contains(|c: char| c.is_whitespace() || matches!(c, ',' | ';')),
        "it has a space, a comma or a semicolon\nGive each destination its own entry."
    );
    ensure!(
        name.is_ascii(),
        "it has a character that is not ASCII\nWrite an international name in its xn-- form."
    );
    ensure!(!name.contains('*'), "a * can only be the whole first part, as in \"*.example.org\"");
    ensure!(!name.starts_with('.'), "it starts with a dot\nFor a whole domain, start with \"*.\".");
    let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    ensure!(name.chars().all(plain), "a name has only letters, digits, dots, - and _");
    ensure!(name.len() <= LONGEST_NAME, "the name is over {LONGEST_NAME} characters");
    for label in name.split('.') {
        ensure!(!label.is_empty(), "it has two dots in a row");
        ensure!(label.len() <= LONGEST_LABEL, "a part of it is over {LONGEST_LABEL} characters");
        ensure!(!label.starts_with('-'), "a part of it starts with -");
    }
    // Resolvers read `127.1`, `0x7f.1` and `2130706433` as addresses, which rules on names miss.
    let last = name.rsplit('.').next().unwrap_or_default();
    let is_number = match last.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => last.bytes().all(|byte| byte.is_ascii_digit()),
    };
    ensure!(
        !is_number,
        "it ends in a number, but is not a plain address\n\
         Write four numbers up to 255 with no leading zeros, as in 192.0.2.7."
    );
    Ok(name)
}

/// A TCP port, in plain digits.
pub fn parse_port(text: &str) -> Result<u16> {
    let digits = Some(text).filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
    match digits.and_then(|digits| digits.parse().ok()) {
        Some(port @ 1..) => Ok(port),
        _ => bail!("the port {} is not one number from 1 to 65535", quoted(text)),
    }
}

fn parse(text: &str) -> Result<Destination> {
    if let Some((_, rest)) = text.split_once("://") {
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        match parse(authority.rsplit('@').next().unwrap_or_default()) {
            Ok(meant) => bail!("it is a URL\nWrite only its host and port: \"{meant}\"."),
            Err(_) => bail!("it is a URL\nWrite only its host and port."),
        }
    }
    ensure!(
        !text.contains(['/', '?', '#']),
        "it has a path, or is a range of addresses\nA rule is for one host or domain, whole."
    );
    ensure!(!text.contains('@'), "it has a user's name\nWrite the host and port: \"host:22\".");
    ensure!(
        !text.starts_with('!'),
        "a ! lifts nothing here\nTo shut a host out, use network.deny."
    );
    let (host, port) = match text.rsplit_once(':') {
        // The last part of a bare IPv6 address is no port.
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (text, None),
    };
    Ok(Destination { host: HostPattern::parse(host)?, port: port.map(parse_port).transpose()? })
}

impl FromStr for Destination {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text.trim()).map_err(|why| {
            // What comes before an @ may be a password.
            let shown = text.rsplit_once('@').map_or(text.into(), |(_, host)| format!("…@{host}"));
            anyhow!("{} is not a destination: {why}", quoted(&shown))
        })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Beneath(top) => write!(f, "*.{top}"),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => write!(f, "{}:{port}", self.host),
            None => self.host.fmt(f),
        }
    }
}
