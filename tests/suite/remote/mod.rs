//! Cells on another machine. What holds on every backend is in `conformance`.

mod copies;
mod cuts;
mod guarded;
mod moves;
mod reach;
mod walls;

use std::fs;
use std::path::PathBuf;

use hotcell_tests::{Lab, Mcp, eventually};
use serde_json::json;

const FAR_STATE: &str = "home/.local/state/hotcell/remote/v1";

/// A lab whose link is a bash line, in which `far` gives the other machine's shell.
fn linked_by(line: &str) -> Lab {
    let mut lab = Lab::with_far_machine();
    let line = format!("far() {{ '{}' sh; }}; {line}", lab.far("enter").display());
    lab.reach_by(&["bash", "-c", &line]);
    lab
}

fn unshared() -> Lab {
    linked_by("far")
}

/// On another machine, and on an engine elsewhere.
fn labs() -> impl Iterator<Item = Lab> {
    [unshared()].into_iter().chain(Lab::on_far_engine("docker"))
}

/// The other machine's copy of the workspace.
fn copy(lab: &Lab) -> PathBuf {
    lab.host(&format!("ls -d '{}'/copies/*/tree-*/", lab.far(FAR_STATE).display())).ok().into()
}
