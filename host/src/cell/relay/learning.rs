//! A run in which a person lets one trusted command reach any name, to see which it needs.
//! `network.deny`, the ceiling and the rule on private addresses still hold.

use anyhow::Result;

use super::{Relay, State, destination};
use crate::net::mentions;
use crate::places::Places;
use crate::policy::{Access, Destination, Policy, Verdict};

/// A lookup names no port, so the hands listen on those of ssh, the web and git.
const USUAL_PORTS: [u16; 4] = [22, 80, 443, 9418];
const MOST_LEARNT: usize = 256;

pub struct Learning {
    places: Places,
    /// In the command's line.
    mentioned: Vec<(String, u16)>,
    used: Vec<Destination>,
}

impl Learning {
    pub fn ports_of(&self, name: &str) -> Vec<u16> {
        let mentioned = self.mentioned.iter().filter(|(host, _)| host == name);
        mentioned.map(|&(_, port)| port).chain(USUAL_PORTS).collect()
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
            && learning.used.len() < MOST_LEARNT
            && !learning.used.contains(&wanted)
            && learning.could_allow(&self.policy, &wanted)
        {
            learning.used.push(wanted);
        }
    }
}

impl Relay {
    /// For a cell that runs `line` and then ends.
    pub fn start_learning(&self, places: &Places, line: &str) -> Result<()> {
        self.demand_capable_hands()?;
        self.state().learning =
            Some(Learning { places: places.clone(), mentioned: mentions(line), used: Vec::new() });
        Ok(())
    }

    /// Ends the learning, and returns what was used that the policy does not allow.
    pub fn stop_learning(&self) -> Vec<Destination> {
        self.state().learning.take().map(|learning| learning.used).unwrap_or_default()
    }
}
