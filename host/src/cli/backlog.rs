//! What waits for a person in a workspace, whether or not a cell runs there.

use hotcell_checkpoint::wording::count;
use hotcell_guard::proposals::{Proposal, Proposals};
use hotcell_guard::quarantine::{Entry, Quarantine};
use hotcell_places::Places;
use hotcell_text::escaped_path;

/// How many of the quarantine's entries a summary names.
const MOST_NAMED: usize = 5;

pub struct Backlog {
    pub places: Places,
    pub proposals: Vec<Proposal>,
    pub quarantined: Vec<Entry>,
    /// Why some of it could not be read.
    pub problems: Vec<String>,
}

impl Backlog {
    pub fn of(places: Places) -> Self {
        let (proposals, some) = Proposals::of(&places).all().unwrap_or_else(only);
        let (quarantined, more) = Quarantine::of(&places).entries().unwrap_or_else(only);
        let problems = some.iter().chain(&more).map(|error| format!("{error:#}")).collect();
        Self { places, proposals, quarantined, problems }
    }

    /// How many proposals wait, if any do.
    pub fn proposals_in_short(&self) -> Option<String> {
        let number = self.proposals.len();
        (number > 0)
            .then(|| format!("{} waiting: see `hotcell requests`", count(number, "proposal")))
    }

    /// What is in the quarantine, the newest first, if anything is. It is safe to show.
    pub fn quarantine_in_short(&self) -> Option<String> {
        let paths = self.quarantined.iter().rev().take(MOST_NAMED).map(|entry| &entry.path);
        let paths = paths.map(|path| path.strip_prefix(&self.places.workspace).unwrap_or(path));
        let mut names = paths.map(escaped_path).collect::<Vec<_>>().join(", ");
        if let others @ 1.. = self.quarantined.len().saturating_sub(MOST_NAMED) {
            names += &format!(" and {others} more");
        }
        (!names.is_empty()).then(|| format!("{names}: see `hotcell quarantine`"))
    }
}

fn only<T>(error: anyhow::Error) -> (Vec<T>, Vec<anyhow::Error>) {
    (Vec::new(), vec![error])
}
