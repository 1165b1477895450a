//! `network.rules` and `network.exceptions` in the layers, and what a secret's `rules` share with
//! them. A later layer's list replaces an earlier one, so that a layer can narrow.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Exception, HttpRule, Scope, shown};
use crate::ceiling::beyond;
use crate::destination::Destination;
use crate::document::Item;
use crate::layer::{Listing, Setting, Sourced, add, entries, values};
use crate::widening::Widening;
use crate::wording::literal;

/// Each may be tried on every request.
const MOST_HOSTS: usize = 100;

/// One list of rules. An empty one allows no request, and one that is left out allows all.
pub type RuleSetting = Setting<Vec<HttpRule>>;
type Table = BTreeMap<Destination, Sourced<Vec<HttpRule>>>;

/// The two keys in one layer or several.
#[derive(Debug, Clone, Default)]
pub struct RuleKeys {
    pub hosts: Table,
    pub exceptions: Listing<Exception>,
}

impl RuleKeys {
    pub fn overlay(&mut self, over: Self) {
        let Self { hosts, exceptions } = over;
        self.hosts.extend(hosts);
        add(&mut self.exceptions, exceptions, PartialEq::eq);
    }

    /// What this allows that `under` did not. A list for a host that had none only narrows.
    pub fn widenings(&self, under: &Self) -> Vec<Widening> {
        let mut found = Vec::new();
        for (host, Sourced { value: rules, origin }) in &self.hosts {
            let Some(before) = under.hosts.get(host) else { continue };
            for rule in rules.iter().filter(|rule| !rule.is_within(&before.value)) {
                let value = format!("{{ \"{host}\" = [{}] }}", literal(&rule.to_string()));
                found.push(Widening { key: "network.rules", value, origin: origin.clone() });
            }
        }
        for Sourced { value: exception, origin } in entries(&self.exceptions) {
            if values(&under.exceptions).all(|before| before != exception) {
                let value = literal(&exception.to_string());
                found.push(Widening { key: "network.exceptions", value, origin: origin.clone() });
            }
        }
        found
    }

    /// The end of a widening that opens `destination`: the rules that this layer puts on it. So a
    /// person who trusted the host with those rules is asked again when they go.
    pub fn as_terms_of(&self, destination: &Destination) -> String {
        let overlapping = self.hosts.iter().filter(|(it, _)| {
            it.host.includes(&destination.host) || destination.host.includes(&it.host)
        });
        let term = |(host, rules): (_, &Sourced<Vec<_>>)| {
            format!(", with rules.\"{host}\" = {}", shown(&rules.value))
        };
        overlapping.map(term).collect()
    }

    /// The lists of a ceiling hold whatever the layers say.
    pub fn bound_by(&mut self, ceiling: &Self) -> Result<()> {
        for (host, bound) in &ceiling.hosts {
            let mut rules = self.hosts.remove(host);
            bound_list(&mut rules, &Scope::Host(host.clone()), &self.exceptions, bound)?;
            self.hosts.extend(rules.map(|rules| (host.clone(), rules)));
        }
        Ok(())
    }
}

/// Refuses the rules and exceptions of `scope` that are beyond `bound`, which stands in for a list
/// that is left out.
pub fn bound_list(
    rules: &mut RuleSetting,
    scope: &Scope,
    exceptions: &Listing<Exception>,
    bound: &Sourced<Vec<HttpRule>>,
) -> Result<()> {
    let Sourced { value: rules, origin } = &*rules.get_or_insert_with(|| bound.clone());
    let added = entries(exceptions).iter().filter(|it| it.value.scope == *scope);
    let mut all =
        rules.iter().map(|rule| (rule, origin)).chain(added.map(|it| (&it.value.rule, &it.origin)));
    match all.find(|(rule, _)| !rule.is_within(&bound.value)) {
        Some((rule, origin)) => Err(beyond(origin, &format!("the rule \"{rule}\" for {scope}"))),
        None => Ok(()),
    }
}

pub fn read_list(list: &Item) -> Result<Sourced<Vec<HttpRule>>> {
    Ok(list.sourced(list.list(|item| item.blame(item.word()?.parse()))?))
}

pub fn read_exception(item: &Item) -> Result<Sourced<Exception>> {
    Ok(item.sourced(item.blame(item.word()?.parse())?))
}

pub fn read_table(table: &Item) -> Result<Table> {
    let hosts = table.table().map_err(|_| {
        table.error("rules are listed by host\nWrite { \"api.test\" = [\"GET /*\"] }.")
    })?;
    if hosts.len() > MOST_HOSTS {
        return Err(table.error(format!("over {MOST_HOSTS} hosts have rules")));
    }
    let mut lists = Table::new();
    for (host, item) in hosts {
        if item.table().is_ok() {
            return Err(item.error("put a name that has dots in quotes, as in \"api.test\""));
        }
        if lists.insert(item.blame(host.parse())?, read_list(&item)?).is_some() {
            return Err(item.error("this file already has rules for that host"));
        }
    }
    Ok(lists)
}
