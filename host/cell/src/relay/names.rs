//! Each allowed name that the cell looks up gets a loopback address of its own, so the address
//! that a program connects to says which name it means.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use hotcell_policy::{Destination, HostPattern};
use hotcell_protocol::message::{FIRST_STAND_IN, Relay as Message, StandIn, is_beneath_localhost};

use super::Relay;

/// Beyond this, the name that was looked up longest ago loses its address.
const MOST_NAMES: usize = 256;
/// The last of the range is loopback's broadcast address.
const ADDRESSES: u32 = (1 << 23) - 2;

#[derive(Default)]
pub struct Names {
    /// The one looked up last is at the back.
    known: VecDeque<(String, Ipv4Addr)>,
    given: u32,
}

impl Names {
    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Ipv4Addr)> {
        self.known.iter().map(|(name, address)| (&name[..], *address))
    }

    pub fn has(&self, name: &str) -> bool {
        self.iter().any(|(known, _)| known == name)
    }

    pub fn at(&self, address: IpAddr) -> Option<&str> {
        self.iter().find(|&(_, known)| known == address).map(|(name, _)| name)
    }

    fn stand_in(&mut self, name: &str, ports: Vec<u16>) -> StandIn {
        let place = self.iter().position(|(known, _)| known == name);
        let (name, address) = place.and_then(|at| self.known.remove(at)).unwrap_or_else(|| {
            self.given = self.given % ADDRESSES + 1;
            (name.to_owned(), (FIRST_STAND_IN.to_bits() + self.given).into())
        });
        self.known.push_back((name, address));
        let forgotten = (self.known.len() > MOST_NAMES).then(|| self.known.pop_front()).flatten();
        StandIn { address, ports, replaces: forgotten.map(|(_, address)| address) }
    }
}

impl Relay {
    /// No lookup goes further than this. An allowed name is resolved when it is connected to.
    pub(super) fn look_up(self: &Arc<Self>, id: u64, name: &str) {
        let name = match name.parse() {
            Ok(Destination { host: HostPattern::Name(name), port: None })
                if name != "localhost" =>
            {
                name
            }
            _ => return self.tell(Message::Resolved { id, stand_in: None }),
        };
        let mut state = self.state();
        let ports = state.ports_of(&name);
        let stand_in = (!ports.is_empty()).then(|| state.names.stand_in(&name, ports));
        // The hands answer for such a name themselves.
        let refused = stand_in.is_none() && !is_beneath_localhost(&name);
        // Under the lock, so that it is in order with the listeners of a new policy.
        self.tell(Message::Resolved { id, stand_in });
        drop(state);
        if refused {
            self.refuse_name(name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_unused_for_longest_makes_room_and_its_address_is_not_given_again() {
        let mut names = Names::default();
        let mut look_up = |number: usize| names.stand_in(&format!("n{number}"), Vec::new());
        let first: Vec<_> = (0..MOST_NAMES).map(&mut look_up).collect();
        assert_eq!(look_up(0), first[0]);
        let newest = look_up(MOST_NAMES);
        assert_eq!(newest.replaces, Some(first[1].address));
        assert!(first.iter().all(|old| old.address != newest.address && old.replaces.is_none()));
        assert_eq!(names.at(first[0].address.into()), Some("n0"));
        assert_eq!(names.at(first[1].address.into()), None);
    }
}
