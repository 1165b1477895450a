//! The relay's events on the record, thinned so that a flood cannot fill it.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use hotcell_net::Route;
use hotcell_record::Recorder;
use serde_json::{Value, json};

/// Of one kind and destination. After these, only the 16th, the 32nd and so on are recorded.
const IN_FULL: u64 = 8;
/// For each kind. Further ones are counted together.
const MOST_DESTINATIONS: usize = 512;

pub struct Journal {
    recorder: Recorder,
    counts: Mutex<HashMap<&'static str, HashMap<Option<String>, u64>>>,
}

impl Journal {
    pub fn new(recorder: Recorder) -> Self {
        Self { recorder, counts: Mutex::default() }
    }

    /// One without a route came in.
    pub fn connection(&self, destination: &str, route: Option<Route>) {
        let fields = route.map_or_else(
            || json!({"direction": "in"}),
            |route| json!({"direction": "out", "address": route.address, "proxied": route.proxied}),
        );
        self.event("connection", destination, fields);
    }

    pub fn refusal(&self, destination: &str, why: &str) {
        self.event("refusal", destination, json!({"why": why}));
    }

    fn event(&self, kind: &'static str, destination: &str, mut fields: Value) {
        if let Some(count) = self.count(kind, destination) {
            fields["destination"] = destination.into();
            fields["count"] = count.into();
            self.recorder.event(kind, fields);
        }
    }

    /// How many such events there have been, if this one is to be recorded.
    fn count(&self, kind: &'static str, destination: &str) -> Option<u64> {
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        let (counts, key) = (counts.entry(kind).or_default(), Some(destination.to_owned()));
        let has_room = counts.len() < MOST_DESTINATIONS || counts.contains_key(&key);
        let count = counts.entry(key.filter(|_| has_room)).or_default();
        *count += 1;
        Some(*count).filter(|&count| count <= IN_FULL || count.is_power_of_two())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_leaves_few_events_and_hides_no_other_kind() {
        let journal = Journal::new(Recorder::default());
        let same: Vec<_> = (0..100).filter_map(|_| journal.count("refusal", "a")).collect();
        assert_eq!(same, [1, 2, 3, 4, 5, 6, 7, 8, 16, 32, 64]);
        let varied = (0..100_000).filter_map(|n| journal.count("refusal", &n.to_string()));
        assert!((MOST_DESTINATIONS..MOST_DESTINATIONS + 32).contains(&varied.count()));
        assert_eq!(journal.count("connection", "b"), Some(1));
    }
}
