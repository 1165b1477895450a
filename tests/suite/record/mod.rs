//! Runs and their events.

mod artifacts;
mod bundles;
mod events;
mod faults;
mod gone;
mod keeping;

use std::path::PathBuf;

use hotcell_tests::Lab;
use serde_json::Value;

fn folder(lab: &Lab) -> PathBuf {
    lab.path("~/.local/state/hotcell/runs")
}

/// The workspace's runs, newest first.
#[track_caller]
fn runs(lab: &Lab) -> Vec<Value> {
    lab.hotcell(&["runs", "--json"]).json()["runs"].as_array().unwrap().clone()
}

#[track_caller]
fn latest(lab: &Lab) -> String {
    runs(lab)[0]["id"].as_str().unwrap().to_owned()
}

#[track_caller]
fn events(lab: &Lab) -> Vec<Value> {
    lab.hotcell(&["logs", "--json"]).json()["events"].as_array().unwrap().clone()
}

/// The fields of the latest run's events of one kind.
#[track_caller]
fn of_kind(lab: &Lab, kind: &str) -> Vec<Value> {
    let events = events(lab).into_iter().filter(|event| event["kind"] == kind);
    events.map(|event| event["fields"].clone()).collect()
}

/// The database, with every run so far folded into it.
fn database(lab: &Lab) -> rusqlite::Connection {
    runs(lab);
    rusqlite::Connection::open(folder(lab).join("runs.db")).unwrap()
}

#[track_caller]
fn assert_sound(lab: &Lab) {
    assert_eq!(lab.hotcell(&["verify", "--json"]).json()["findings"], Value::Array(Vec::new()));
}

#[track_caller]
fn assert_found(lab: &Lab, options: &[&str], words: &str) {
    let verify = lab.hotcell(&[&["verify"], options].concat());
    assert!(verify.status == 1 && verify.stdout.contains(words), "{words:?}: {verify:#?}");
}
