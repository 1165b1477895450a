//! A run in which a person lets one trusted command reach any name, to see which it needs.
//! `network.deny`, the ceiling and the rule on private addresses still hold.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use hotcell_net::{host_listens, mentions};
use hotcell_places::Places;
use hotcell_policy::{Access, Destination, HostPattern, Policy, Verdict};
use hotcell_protocol::message::is_beneath_localhost;

use super::{Relay, State, destination};

/// A lookup names no port, so the hands listen on those of ssh, the web and git.
const USUAL_PORTS: [u16; 4] = [22, 80, 443, 9418];
const MOST_LEARNT: usize = 256;

pub struct Learning {
    places: Places,
    /// In the command's line.
    pub mentioned: Vec<Destination>,
    used: Vec<Destination>,
}

impl Learning {
    pub fn ports_of(&self, name: &str) -> Vec<u16> {
        let mentioned = self.mentioned.iter().filter(|rule| rule.covers_name(name));
        let is_name =
            name != "localhost" && !is_beneath_localhost(name) && name.parse::<IpAddr>().is_err();
        let usual = USUAL_PORTS.into_iter().filter(|_| is_name);
        mentioned.filter_map(|rule| rule.port).chain(usual).collect()
    }

    pub fn admits(&self, policy: &Policy, host: &str, port: u16) -> bool {
        self.ports_of(host).contains(&port)
            && self.could_allow(policy, &destination(host, Some(port)))
    }

    fn could_allow(&self, policy: &Policy, wanted: &Destination) -> bool {
        policy.with_access(&self.places, &[Access::Network(wanted.clone())]).is_ok()
    }
}

impl State {
    /// The command connected to this, or tried to at a port where nothing listened.
    pub fn learn(&mut self, host: &str, port: u16) {
        let Some(learning) = &mut self.learning else { return };
        let wanted = destination(host, Some(port));
        if matches!(self.policy.verdict(host, port), Verdict::Unlisted)
            && !learning.used.contains(&wanted)
            && learning.could_allow(&self.policy, &wanted)
        {
            if learning.used.len() < MOST_LEARNT {
                learning.used.push(wanted);
            } else {
                let full = format!(
                    "One run learns {MOST_LEARNT} destinations. Save these, and run it again for \
                     the others."
                );
                self.refusals.add(full.clone(), full);
            }
        }
    }
}

impl Relay {
    /// Lets the cell reach any name that a person could allow, and notes which it uses. It is for a
    /// cell that runs `line` and then ends.
    pub async fn start_learning(self: &Arc<Self>, places: &Places, line: &str) -> Result<()> {
        let rule = |(host, port): (String, u16)| {
            let host = if is_beneath_localhost(&host) { "localhost" } else { &host };
            let rule = Destination { port: Some(port), ..host.parse().ok()? };
            // Where the host has no server, the line means one that the command starts itself.
            let is_local = rule.is_localhost()
                || matches!(rule.host, HostPattern::Address(address) if address.is_loopback());
            (!is_local || host_listens(port)).then_some(rule)
        };
        let mentioned = mentions(line).into_iter().filter_map(rule).collect();
        self.state().learning =
            Some(Learning { places: places.clone(), mentioned, used: Vec::new() });
        let policy = self.state().policy.clone();
        self.apply(&policy).await.map(drop)
    }

    /// Ends the learning, and returns what was used that the policy does not allow.
    pub fn stop_learning(&self) -> Vec<Destination> {
        let used = self.state().learning.take().map(|learning| learning.used).unwrap_or_default();
        let (secret, used): (Vec<_>, _) = used.into_iter().partition(|it| self.is_secret(it));
        if !secret.is_empty() {
            self.note("A destination whose name holds a secret is not offered.".to_owned());
        }
        used
    }
}
