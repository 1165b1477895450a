//! `[network]`: where a cell may connect, and which of its ports the host sees.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::Policy;
use super::ceiling::{beyond, confine};
use super::destination::{Destination, HostPattern, parse_port, usable};
use super::document::Item;
use super::http::RuleKeys;
use super::layer::{Listing, Sourced, add, entries, values};
use super::pattern::Rule;
use super::source::Located;
use super::widening::Widening;
use super::wording::{literal, quoted, spelled};

/// The `[network]` keys in force.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Network {
    /// The allowed destinations, without the secrets' hosts, which [`Policy::destinations`] adds.
    pub allow: Vec<Destination>,
    /// The destinations that nothing can allow.
    pub deny: Vec<Destination>,
    /// The cell's ports that appear on the host's loopback.
    pub publish: Vec<u16>,
    /// The names that are dialled at a fixed address, without a lookup.
    pub pin: BTreeMap<String, IpAddr>,
    /// The PEM files of further authorities that a server's certificate may come from.
    pub ca_files: Vec<PathBuf>,
}

/// What a policy says of one connection.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// `network.allow` or a secret's `hosts` covers the connection.
    Allowed,
    /// This entry of `network.deny` covers the connection, and no grant overrides it.
    Denied(Rule),
    /// No rule covers the connection, so it is refused until a person grants it.
    Unlisted,
}

/// The `[network]` keys in one layer or several.
#[derive(Debug, Clone, Default)]
pub struct NetworkKeys {
    pub allow: Listing<Destination>,
    pub deny: Listing<Destination>,
    pub publish: Listing<u16>,
    pub pin: BTreeMap<String, Sourced<IpAddr>>,
    pub ca_files: Listing<Located>,
    pub rules: RuleKeys,
}

impl Policy {
    /// Judges a connection to `host`, a name or an address. A pinned name is denied if its address
    /// is.
    pub fn verdict(&self, host: &str, port: u16) -> Verdict {
        let Some(host) = HostPattern::single(host) else { return Verdict::Unlisted };
        if let Some(rule) = self.settings.network.denial(&host, port) {
            return Verdict::Denied(rule);
        }
        match (Destination { host, port: Some(port) }).is_within(self.destinations()) {
            true => Verdict::Allowed,
            false => Verdict::Unlisted,
        }
    }

    /// Lists `network.allow` and the secrets' hosts. `network.deny` may still shut out part of one.
    pub fn destinations(&self) -> impl Iterator<Item = &Destination> + Clone {
        self.network.allow.iter().chain(self.secrets.iter().flat_map(|secret| secret.hosts()))
    }
}

impl NetworkKeys {
    pub fn overlay(&mut self, over: Self) {
        let Self { allow, deny, publish, pin, ca_files, rules } = over;
        self.rules.overlay(rules);
        add(&mut self.allow, allow, PartialEq::eq);
        add(&mut self.deny, deny, PartialEq::eq);
        add(&mut self.publish, publish, PartialEq::eq);
        self.pin.extend(pin);
        add(&mut self.ca_files, ca_files, PartialEq::eq);
    }

    pub fn denial(&self, host: &HostPattern, port: u16) -> Option<Rule> {
        let pinned = match host {
            HostPattern::Name(name) => self.pin.get(name).map(|at| HostPattern::Address(at.value)),
            _ => None,
        };
        let Sourced { value, origin } = entries(&self.deny)
            .iter()
            .rfind(|deny| pinned.iter().chain([host]).any(|host| deny.value.denies(host, port)))?;
        Some(Rule { pattern: value.to_string(), origin: origin.clone(), shipped: false })
    }

    /// What this allows that `under` did not.
    pub fn widenings(&self, under: &Self) -> Vec<Widening> {
        let Self { allow, deny: _, publish, pin, ca_files, rules } = self;
        let mut found = rules.widenings(&under.rules);
        let mut widens = |key, value: String, origin: &String| {
            found.push(Widening { key, value, origin: origin.clone() });
        };
        for Sourced { value: destination, origin } in entries(allow) {
            if !destination.is_within(values(&under.allow)) {
                let value = literal(&destination.to_string()) + &rules.as_terms_of(destination);
                widens("network.allow", value, origin);
            }
        }
        for Sourced { value: port, origin } in entries(publish) {
            if values(&under.publish).all(|published| published != port) {
                widens("network.publish", port.to_string(), origin);
            }
        }
        for (name, Sourced { value: address, origin }) in pin {
            if under.pin.get(name).is_none_or(|before| before.value != *address) {
                widens("network.pin", format!("{{ \"{name}\" = \"{address}\" }}"), origin);
            }
        }
        for Sourced { value: file, origin } in entries(ca_files) {
            if values(&under.ca_files).all(|before| before.path != file.path) {
                widens("network.ca_files", literal(&spelled(&file.path)), origin);
            }
        }
        found
    }

    /// `brokered` are the secrets' hosts, which count as allowed.
    pub fn bound_by(&mut self, ceiling: &Self, brokered: &[Sourced<Destination>]) -> Result<()> {
        let Self { allow, deny, publish, pin, ca_files, rules } = ceiling;
        self.rules.bound_by(rules)?;
        add(&mut self.deny, deny.clone(), PartialEq::eq);
        self.pin.extend(pin.clone());
        confine(
            &self.publish,
            publish,
            |port, allowed| allowed.iter().any(|set| set.value == *port),
            |port| format!("publishing port {port}"),
        )?;
        confine(
            &self.ca_files,
            ca_files,
            |file, allowed| allowed.iter().any(|above| file.path.starts_with(&above.value.path)),
            |file| format!("the CA file {}", quoted(&spelled(&file.path))),
        )?;
        if allow.is_none() {
            return Ok(());
        }
        for Sourced { value: asked, origin } in entries(&self.allow).iter().chain(brokered) {
            if !asked.is_within(values(allow)) {
                return Err(beyond(origin, &format!("the destination {asked}")));
            }
            // A pin would lead an allowed name to any machine at all.
            for (name, at) in self.pin.iter().filter(|(name, _)| !pin.contains_key(*name)) {
                let reached = Destination { host: HostPattern::Address(at.value), ..*asked };
                if asked.covers_name(name) && !reached.is_within(values(allow)) {
                    return Err(beyond(&at.origin, &format!("pinning {name} to {reached}")));
                }
            }
        }
        Ok(())
    }

    pub fn in_force(&self) -> Network {
        Network {
            allow: values(&self.allow).cloned().collect(),
            deny: values(&self.deny).cloned().collect(),
            publish: values(&self.publish).copied().collect(),
            pin: self.pin.iter().map(|(name, at)| (name.clone(), at.value)).collect(),
            ca_files: values(&self.ca_files).map(|file| file.path.clone()).collect(),
        }
    }
}

pub fn read_destination(item: &Item) -> Result<Sourced<Destination>> {
    Ok(item.sourced(item.blame(item.word()?.parse())?))
}

pub fn read_port(item: &Item) -> Result<Sourced<u16>> {
    Ok(item.sourced(item.blame(parse_port(item.text()?.trim()))?))
}

pub fn read_pins(table: &Item) -> Result<BTreeMap<String, Sourced<IpAddr>>> {
    let mut pins = BTreeMap::new();
    for (name, item) in table.table()? {
        if item.table().is_ok() {
            return Err(item.error("put a name that has dots in quotes, as in \"api.test\""));
        }
        let (name, address) = item.blame(pin(name, item.word()?))?;
        if pins.insert(name, item.sourced(address)).is_some() {
            return Err(item.error("this file already pins that name"));
        }
    }
    Ok(pins)
}

fn pin(name: &str, address: &str) -> Result<(String, IpAddr)> {
    let name = match name.parse()? {
        Destination { host: HostPattern::Name(name), port: None } if name != "localhost" => name,
        _ => anyhow::bail!("only one name can be pinned: no port, *, address or localhost"),
    };
    let bare = address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let parsed = bare.unwrap_or(address).parse().map_err(|_| {
        anyhow!(
            "{} is not an IP address\nWrite one such as 127.0.0.1, with no port.",
            quoted(address)
        )
    })?;
    Ok((name, usable(parsed)?))
}
