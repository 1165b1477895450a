//! The host that a connection was dialled to, against the names that the cell then gives.

use std::net::Ipv6Addr;

use hotcell_policy::RequestRules;
use hyper::http::uri::Authority;

use super::Problem;

/// A program in the cell reaches `localhost:PORT` by any of these.
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// The server that a connection was dialled to. The broker refuses requests that name another.
pub struct Target {
    /// A lower-case name, or an address without brackets.
    pub host: String,
    /// The port that was dialled.
    pub port: u16,
    /// Whether the server is on the host's loopback, and is no proxy. Only then does a value go out
    /// without TLS.
    pub on_this_machine: bool,
    /// Whom the connection is carried for.
    pub owner: Box<dyn Owner>,
}

/// The broker asks a connection's owner for the policy, and tells it what came to nothing.
pub trait Owner: Send + Sync {
    /// Gives the rules that hold for the connection now.
    fn rules(&self) -> RequestRules;

    /// Takes note of a problem, and returns the sentences that the program is told.
    fn report(&self, problem: &Problem) -> String;
}

/// An owner that has no rules, and keeps no notes.
impl Owner for () {
    fn rules(&self) -> RequestRules {
        RequestRules::default()
    }

    fn report(&self, problem: &Problem) -> String {
        problem.why.clone()
    }
}

/// The names that mean the same as `host`, itself included.
pub fn aliases(host: &str) -> Vec<String> {
    if LOOPBACK.contains(&host) {
        LOOPBACK.map(str::to_owned).into()
    } else {
        vec![host.to_owned()]
    }
}

impl Target {
    /// Whether `name` is the target's host, in any of its spellings.
    pub(crate) fn is_named(&self, name: &str) -> bool {
        let name = name.strip_suffix('.').unwrap_or(name);
        let bracketed = name.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
        let address = bracketed.and_then(|address| address.parse::<Ipv6Addr>().ok());
        let name = address.map_or_else(|| name.to_ascii_lowercase(), |address| address.to_string());
        aliases(&self.host).contains(&name)
    }

    /// Whether this is the target's `HOST` or `HOST:PORT`, and nothing more.
    pub fn is_authority(&self, text: &[u8]) -> bool {
        Authority::try_from(text).is_ok_and(|authority| {
            let host = authority.host();
            let port = authority.as_str().strip_prefix(host);
            self.is_named(host)
                && port.is_some_and(|port| port.is_empty() || port == format!(":{}", self.port))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(host: &str, port: u16) -> Target {
        Target { host: host.into(), port, on_this_machine: false, owner: Box::new(()) }
    }

    #[test]
    fn an_authority_names_the_target_and_nothing_else() {
        let target = at("api.test", 8443);
        for same in ["api.test", "API.test:8443", "api.test.:8443"] {
            assert!(target.is_authority(same.as_bytes()), "{same}");
        }
        for other in [
            "",
            "other.test",
            "api.test.other.test",
            "api.test:443",
            "api.test:8443x",
            "other.test@api.test",
            "api.test@other.test",
            "api.test@api.test",
            "api.test, other.test",
            "localhost",
        ] {
            assert!(!target.is_authority(other.as_bytes()), "{other}");
        }
        let local = at("localhost", 80);
        assert!(local.is_authority(b"[::1]:80") && local.is_authority(b"127.0.0.1"));
    }
}
