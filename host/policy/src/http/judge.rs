//! The lists of rules that hold for one connection, and what they make of its requests.

use std::fmt;
use std::net::IpAddr;

use anyhow::{Context, Result};

use super::{Exception, HttpRule, Scope};
use crate::destination::{Destination, HostPattern, WEB_PORTS};
use crate::layer::{Sourced, values};
use crate::{Policy, Secret};

/// How many rules of a list a refusal names.
const MOST_NAMED: usize = 12;

/// One list of rules in force, with its exceptions.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RuleList {
    /// The host or the secret that it belongs to.
    pub scope: Scope,
    origin: String,
    rules: Vec<HttpRule>,
}

/// The lists that hold for connections to one host and port.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RequestRules {
    lists: Vec<RuleList>,
    /// Whether the host is allowed for another reason than a secret that has rules.
    is_open: bool,
}

impl Policy {
    /// Collects the rules for a connection to `host`, which was dialled at `address`.
    pub fn request_rules(&self, host: &str, port: u16, address: Option<IpAddr>) -> RequestRules {
        let Some(host) = HostPattern::single(host) else { return RequestRules::default() };
        let dialled = address.map(|address| HostPattern::Address(address.to_canonical()));
        let holds = |ruled: &Destination| {
            has_port(ruled, port) && dialled.iter().chain([&host]).any(|it| ruled.host.includes(it))
        };
        let entries = self.settings.network.rules.hosts.keys();
        let hosts = entries.filter(|entry| self.with_pinned(entry).iter().any(holds));
        let reached = Destination { host: host.clone(), port: Some(port) };
        let secrets = self.secrets.iter().filter(|it| reached.is_within(it.hosts().iter()));
        let scopes = hosts.cloned().map(Scope::Host);
        let scopes = scopes.chain(secrets.map(|secret| Scope::Secret(secret.name.clone())));
        RequestRules {
            lists: scopes.filter_map(|scope| self.rule_list(&scope)).collect(),
            is_open: reached.is_within(self.open_destinations()),
        }
    }

    /// Lists the hosts whose requests `network.rules` judges, by each name that the policy has for
    /// them.
    pub fn ruled_hosts(&self) -> Vec<Destination> {
        self.settings.network.rules.hosts.keys().flat_map(|entry| self.with_pinned(entry)).collect()
    }

    /// Goes through the lists of all hosts and secrets.
    pub fn rule_lists(&self) -> impl Iterator<Item = RuleList> {
        let hosts = self.settings.network.rules.hosts.keys().cloned().map(Scope::Host);
        let secrets = self.secrets.iter().map(|secret| Scope::Secret(secret.name.clone()));
        hosts.chain(secrets).filter_map(|scope| self.rule_list(&scope))
    }

    /// The list of a host or a secret, if that has one.
    pub(crate) fn rule_list(&self, scope: &Scope) -> Option<RuleList> {
        let keys = &self.settings.network.rules;
        let Sourced { value: mut rules, origin } = match scope {
            Scope::Host(host) => keys.hosts.get(host)?.clone(),
            Scope::Secret(name) => self.settings.secrets.get(name)?.rules.clone()?,
        };
        let added = values(&keys.exceptions).filter(|exception| exception.scope == *scope);
        rules.extend(added.map(|exception| exception.rule.clone()));
        Some(RuleList { scope: scope.clone(), origin, rules })
    }

    /// Whether the list that `exception` adds to allows all of it. It is an error if there is no
    /// such list.
    pub(crate) fn has_rule(&self, Exception { scope, rule }: &Exception) -> Result<bool> {
        let list = self.rule_list(scope).with_context(|| {
            format!("the policy has no {scope} to add to\n`hotcell policy show` lists the rules.")
        })?;
        Ok(rule.is_within(&list.rules))
    }

    /// As [`Self::destinations`], without the hosts of secrets that have rules.
    pub(crate) fn open_destinations(&self) -> impl Iterator<Item = &Destination> + Clone {
        let is_free = |secret: &&Secret| {
            self.settings.secrets.get(&secret.name).is_none_or(|terms| terms.rules.is_none())
        };
        self.network.allow.iter().chain(self.secrets.iter().filter(is_free).flat_map(Secret::hosts))
    }

    /// An entry of `network.rules`, and the other side of each pin that it is one side of.
    fn with_pinned(&self, entry: &Destination) -> Vec<Destination> {
        let mut all = vec![entry.clone()];
        for (name, &address) in &self.network.pin {
            let address = HostPattern::Address(address);
            if entry.host.includes(&address) {
                all.push(Destination { host: HostPattern::Name(name.clone()), ..*entry });
            } else if entry.covers_name(name) {
                // The address may have other servers at other ports.
                let allowed = self.destinations().filter(|allowed| allowed.covers_name(name));
                let ports = allowed.flat_map(Destination::ports).copied();
                let at = |port| Destination { host: address.clone(), port: Some(port) };
                let ruled = ports.filter(|&port| has_port(entry, port)).map(at);
                all.extend(ruled.filter(|it| it.is_within(self.destinations())));
            }
        }
        all
    }
}

/// Rules for HTTPS hold for plain HTTP too, and rules without a port for every port.
fn has_port(ruled: &Destination, port: u16) -> bool {
    ruled.port.is_none_or(|own| own == port || [own, port].iter().all(|it| WEB_PORTS.contains(it)))
}

impl RequestRules {
    /// Goes through every list, whichever secrets a request carries.
    pub fn lists(&self) -> impl Iterator<Item = &RuleList> {
        self.lists.iter()
    }

    /// Goes through the lists that have a say in a request which carries these secrets.
    pub fn judging(&self, secrets: &[&str]) -> impl Iterator<Item = &RuleList> {
        self.lists.iter().filter(move |list| match &list.scope {
            Scope::Host(_) => true,
            Scope::Secret(name) => {
                secrets.contains(&&**name) || !self.is_open && secrets.is_empty()
            }
        })
    }

    /// Lists those that refuse this method on this normalised path. A request that carries no
    /// secret needs the consent of only one of the secrets that make its host reachable.
    pub fn refusing(&self, method: &str, path: &str, secrets: &[&str]) -> Vec<&RuleList> {
        let allows = |list: &&RuleList| list.rules.iter().any(|rule| rule.allows(method, path));
        let is_secrets = |list: &&RuleList| matches!(list.scope, Scope::Secret(_));
        let (allowing, mut refusing): (Vec<_>, Vec<_>) = self.judging(secrets).partition(allows);
        if secrets.is_empty() && allowing.iter().any(is_secrets) {
            refusing.retain(|list| !is_secrets(list));
        }
        refusing
    }

    /// Whether these may refuse a request that `before` allowed.
    pub fn narrows(&self, before: &Self) -> bool {
        let keeps = |list: &RuleList| {
            let earlier = before.lists.iter().find(|earlier| earlier.scope == list.scope);
            earlier.is_some_and(|it| it.rules.iter().all(|rule| rule.is_within(&list.rules)))
        };
        !self.lists.iter().all(keeps) || !self.lists.is_empty() && before.is_open && !self.is_open
    }
}

/// A clause that names the list, its place and its rules.
impl fmt::Display for RuleList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ({}) allows ", self.scope, self.origin)?;
        let named: Vec<_> =
            self.rules.iter().take(MOST_NAMED).map(|it| format!("`{it}`")).collect();
        match self.rules.len() {
            0 => f.write_str("no request"),
            1..=MOST_NAMED => write!(f, "only {}", named.join(", ")),
            all => write!(f, "only {} and {} more", named.join(", "), all - MOST_NAMED),
        }
    }
}
