//! The list of requests, and its limits.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hotcell_net::downloads::Download;
use hotcell_policy::{Access, Destination};

use super::{Claim, DownloadStatus, EndedJob, RequestStatus, State};

/// Of the agent's own, and again of those that refused connections made.
pub const MOST_PENDING: usize = 32;
/// Answered requests. Denials do not count, and are never forgotten.
const MOST_ANSWERED: usize = 256;
/// Refused ones count, because each tells a little about the host.
const MOST_ASKS_A_MINUTE: usize = 60;
const MOST_NOTIFICATIONS_A_MINUTE: usize = 5;
pub const LONGEST_REASON: usize = 500;

pub struct Request {
    pub id: String,
    pub claim: Claim,
    pub state: State,
    pub reason: String,
    pub explicit: bool,
    pub ended_jobs: Vec<EndedJob>,
    /// What a refused destination is a part of. It never changes, since a person may have seen it.
    pub download: Option<Arc<Download>>,
    made: Instant,
}

#[derive(Default)]
pub struct Requests {
    /// The oldest first.
    all: Vec<Request>,
    asks: Rate,
    notifications: Rate,
}

#[derive(Default)]
struct Rate(VecDeque<Instant>);

impl Rate {
    fn admits(&mut self, most_a_minute: usize) -> bool {
        self.0.retain(|when| when.elapsed() < Duration::from_secs(60));
        let room = self.0.len() < most_a_minute;
        self.0.extend(room.then(Instant::now));
        room
    }
}

impl Requests {
    pub fn count_ask(&mut self) -> Result<()> {
        ensure!(
            self.asks.admits(MOST_ASKS_A_MINUTE),
            "a cell may make {MOST_ASKS_A_MINUTE} requests a minute\n\
             Follow a pending one with the action `wait`."
        );
        Ok(())
    }

    pub fn may_notify(&mut self) -> bool {
        self.notifications.admits(MOST_NOTIFICATIONS_A_MINUTE)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Request> {
        self.all.iter()
    }

    pub fn get(&self, id: &str) -> Option<&Request> {
        self.all.iter().find(|request| request.id == id)
    }

    /// The denial or the pending request that stands for `access`.
    pub fn standing_for(&mut self, access: &Access) -> Option<&mut Request> {
        self.all.iter_mut().find(|request| match request.state {
            State::Denied => includes(access, &request.claim.access),
            State::Pending => request.claim.access == *access,
            State::Approved | State::Stale => false,
        })
    }

    /// The destinations that a person has denied.
    pub fn denied_places(&self) -> Vec<Destination> {
        let place = |request: &Request| match (&request.claim.access, request.state) {
            (Access::Network(place), State::Denied) => Some(place.clone()),
            _ => None,
        };
        self.all.iter().filter_map(place).collect()
    }

    pub fn has_room(&self, explicit: bool) -> bool {
        let is_rival = |it: &&Request| it.state == State::Pending && it.explicit == explicit;
        self.all.iter().filter(is_rival).count() < MOST_PENDING
    }

    pub fn add(&mut self, claim: Claim, reason: String, explicit: bool) -> Result<&mut Request> {
        ensure!(
            self.has_room(explicit),
            "{MOST_PENDING} requests are pending, which is the most\n\
             A person can list them with `hotcell requests`, and answer some."
        );
        let is_spent = |it: &Request| matches!(it.state, State::Approved | State::Stale);
        if self.all.iter().filter(|it| is_spent(it)).count() >= MOST_ANSWERED
            && let Some(oldest) = self.all.iter().position(is_spent)
        {
            self.all.remove(oldest);
        }
        // Random, so that an id names one request among all cells.
        let (id, state, made) =
            (format!("r{}", hotcell_text::random::hex::<5>()?), State::Pending, Instant::now());
        let (ended_jobs, download, last) = (Vec::new(), None, self.all.len());
        self.all.push(Request { id, claim, state, reason, explicit, ended_jobs, download, made });
        Ok(&mut self.all[last])
    }

    /// Gives the `chosen` ones this state, and returns them.
    pub fn settle(&mut self, state: State, chosen: impl Fn(&Request) -> bool) -> Vec<&mut Request> {
        let mut settled: Vec<_> = self.all.iter_mut().filter(|request| chosen(request)).collect();
        for request in &mut settled {
            // An open handle would keep the person from unmounting that disk.
            (request.state, request.claim) = (state, Claim::bare(request.claim.access.clone()));
        }
        settled
    }
}

impl Request {
    pub fn status(&self) -> RequestStatus {
        RequestStatus {
            id: self.id.clone(),
            state: self.state,
            subject: (&self.claim.access).into(),
            reason: self.reason.clone(),
            explicit: self.explicit,
            age_ms: self.made.elapsed().as_millis() as u64,
            ended_jobs: self.ended_jobs.clone(),
            download: self.download.as_deref().map(DownloadStatus::of),
        }
    }
}

/// Whether `wide` is `narrow`, or the same thing with more rights. A folder around a denied one
/// is another question, which a person may well answer otherwise.
fn includes(wide: &Access, narrow: &Access) -> bool {
    match (wide, narrow) {
        (Access::Path { path, writable }, Access::Path { path: other, writable: needs }) => {
            path == other && writable >= needs
        }
        (Access::Network(wide), Access::Network(narrow)) if wide.host == narrow.host => {
            wide.ports().iter().any(|port| narrow.ports().contains(port))
        }
        (Access::Device(wide), Access::Device(narrow)) => wide.includes(narrow),
        (Access::Git(wide), Access::Git(narrow)) => wide.includes(narrow),
        (Access::Http(wide), Access::Http(narrow)) => {
            wide.scope == narrow.scope && narrow.rule.is_within(std::slice::from_ref(&wide.rule))
        }
        _ => wide == narrow,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_approvals_are_forgotten_and_denials_are_not() {
        let mut requests = Requests::default();
        let mut answer = |port: usize, state| {
            let claim = Claim::bare(Access::Publish(port as u16));
            let id = requests.add(claim, String::new(), true).unwrap().id.clone();
            requests.settle(state, |request| request.id == id);
            id
        };
        let denied = answer(0, State::Denied);
        let approved: Vec<_> =
            (1..=MOST_ANSWERED + 1).map(|n| answer(n, State::Approved)).collect();
        assert!(requests.get(&approved[0]).is_none());
        assert!(requests.get(&approved[1]).is_some() && requests.get(&denied).is_some());
    }
}
