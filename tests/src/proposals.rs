//! What waits for the person's answer, and what the host holds meanwhile.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use crate::{Lab, Outcome};

/// One entry of `proposals` in `hotcell requests --json`.
#[derive(Debug, Clone)]
pub struct Proposal {
    pub id: String,
    pub path: String,
    /// `add`, `change` or `remove`.
    pub change: String,
    pub stale: bool,
}

impl Lab {
    /// The workspace's proposals, in the order of their paths.
    #[track_caller]
    pub fn proposals(&self) -> Vec<Proposal> {
        let listing = self.hotcell(&["requests", "--json"]).json();
        let entries = listing["proposals"].as_array();
        let entries = entries.unwrap_or_else(|| panic!("no proposals in {listing}"));
        let mut proposals: Vec<_> = (entries.iter())
            .map(|entry| {
                let text = |field: &str| entry[field].as_str().expect("a string").to_owned();
                assert!(!text("reason").is_empty() && !entry["time"].is_null(), "{entry}");
                let stale = entry["stale"].as_bool().expect("a boolean");
                Proposal { id: text("id"), path: text("path"), change: text("change"), stale }
            })
            .collect();
        proposals.sort_by(|one, other| one.path.cmp(&other.path));
        proposals
    }

    /// The one proposal for `path`.
    #[track_caller]
    pub fn proposal(&self, path: &str) -> Proposal {
        let all = self.proposals();
        match all.iter().filter(|proposal| proposal.path == path).collect::<Vec<_>>()[..] {
            [proposal] => proposal.clone(),
            _ => panic!("not one proposal for {path}: {all:#?}"),
        }
    }

    /// Asserts that these proposals wait, each as `CHANGE PATH`, and that the quarantine is empty.
    #[track_caller]
    pub fn assert_waiting(&self, expected: &[&str]) {
        self.assert_quarantine_is_empty();
        let describe = |proposal: &Proposal| format!("{} {}", proposal.change, proposal.path);
        assert_eq!(self.proposals().iter().map(describe).collect::<Vec<_>>(), expected);
    }

    /// Runs `line` in a cell, and asserts that its change to `path` waits while the host's file is as
    /// it was. Then denies every proposal, so that the next cell has the host's files.
    #[track_caller]
    pub fn cell_proposes(&self, line: &str, path: &str) -> Outcome {
        let file = self.path(path);
        let look = || {
            let mode = fs::symlink_metadata(&file).ok().map(|found| found.mode());
            (mode, fs::read_link(&file).ok(), fs::read(&file).ok())
        };
        let (before, outcome) = (look(), self.cell(line));
        outcome.says("waits as a proposal");
        assert_eq!(look(), before, "{line}: {outcome:#?}");
        let all = self.proposals();
        assert!(all.iter().any(|it| self.path(&it.path) == file), "{line}: {outcome:#?} {all:#?}");
        self.deny_all();
        outcome
    }

    #[track_caller]
    pub fn deny_all(&self) {
        for proposal in self.proposals() {
            self.hotcell(&["deny", &proposal.id]).ok();
        }
    }

    #[track_caller]
    pub fn assert_quarantine_is_empty(&self) {
        let listing = self.hotcell(&["quarantine", "--json"]).json();
        assert!(listing["entries"].as_array().is_some_and(Vec::is_empty), "{listing:#}");
    }

    /// Asserts that the host has nothing at `path`, or the empty stand-in of a proposal.
    #[track_caller]
    pub fn assert_not_landed(&self, path: &str) {
        match fs::symlink_metadata(self.path(path)) {
            Ok(found) => assert!(found.is_file() && found.len() == 0, "{path} landed: {found:?}"),
            Err(error) => assert_eq!(error.kind(), ErrorKind::NotFound, "{path}"),
        }
    }
}
