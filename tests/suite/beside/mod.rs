//! A person works beside a cell: their files stay theirs, git works whole, and the rest is proposed.

mod cells;
mod chance;
mod config;
mod git;
mod hooks;
mod person;
mod private;
mod proposals;
mod repositories;
mod vouching;

use hotcell_tests::{Answer, Lab, Mcp};

const SETTINGS: &str = ".vscode/settings.json";

/// The tests' image has `git` alone, without the programs that it starts at a remote's end.
const FETCH: &str = "--upload-pack='git upload-pack'";
const PUSH: &str = "--receive-pack='git receive-pack'";

/// A cell in which a job runs, as a development server would.
#[track_caller]
fn busy_cell(lab: &Lab) -> Mcp {
    let mut mcp = Mcp::start(lab);
    mcp.background_until("echo serving; sleep 600", "serving");
    mcp
}

/// The person commits these files, each with one line.
#[track_caller]
fn commit(lab: &Lab, files: &[(&str, &str)]) {
    for (path, line) in files {
        lab.write(path, format!("{line}\n"));
        lab.host(&format!("git add -f {path}")).ok();
    }
    lab.host("git commit -qm 'by the person'").ok();
}

/// Asserts that the result tells of the proposal for `path`, and returns its id.
#[track_caller]
fn proposed(lab: &Lab, answer: &Answer, path: &str) -> String {
    let id = lab.proposal(path).id;
    answer.ok().notes("proposal").notes(path).notes(&format!("hotcell approve {id}"));
    id
}

#[track_caller]
fn approve(lab: &Lab, path: &str) {
    lab.hotcell(&["approve", &lab.proposal(path).id, "--yes"]).ok();
}

#[track_caller]
fn deny(lab: &Lab, path: &str) {
    lab.hotcell(&["deny", &lab.proposal(path).id]).ok();
}

/// Asserts that the cell gets none of the person's secret from `path`.
#[track_caller]
fn assert_unread(mcp: &mut Mcp, path: &str) {
    let answer = mcp.exec(&format!("cat {path}"));
    assert!(!answer.ok().text.contains("hunter2"), "{answer:#?}");
}
