//! Checkpoints, and taking changes back.

mod authors;
mod chance;
mod changes;
mod churn;
mod crowd;
mod databases;
mod faults;
mod git;
mod heads;
mod ignored;
mod jobs;
mod left_out;
mod protected;
mod reach;
mod renames;
mod review;
mod store;
mod tracking;
mod walls;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use hotcell_tests::{Answer, Lab, Mcp};
use serde_json::{Value, json};

/// Goes on once a person has made `go`.
const GATE: &str = "until [ -e go ]; do sleep 0.02; done";

/// A plain copy: each path with its type and mode, and its bytes or its target.
type Copy = BTreeMap<PathBuf, (u32, Vec<u8>)>;

/// Of the workspace, without any `.git`.
fn copy(lab: &Lab) -> Copy {
    let mut all = copy_of(&lab.workspace);
    all.retain(|path, _| path.iter().all(|name| name != ".git"));
    all
}

fn copy_of(top: &Path) -> Copy {
    let (mut all, mut folders) = (Copy::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap() {
            let (path, about) = entry.map(|it| (it.path(), it.metadata().unwrap())).unwrap();
            let bytes = if about.is_symlink() {
                fs::read_link(&path).unwrap().into_os_string().into_vec()
            } else if about.is_file() {
                fs::read(&path).unwrap()
            } else {
                folders.extend(about.is_dir().then(|| path.clone()));
                Vec::new()
            };
            all.insert(path.strip_prefix(top).unwrap().into(), (about.permissions().mode(), bytes));
        }
    }
    all
}

#[track_caller]
fn assert_is(lab: &Lab, expected: &Copy, when: &str) {
    let found = copy(lab);
    let paths = found.keys().chain(expected.keys());
    let differing: Vec<_> = paths.filter(|path| found.get(*path) != expected.get(*path)).collect();
    assert!(differing.is_empty(), "{when}, these differ: {differing:?}");
}

/// The folder of the workspace's checkpoints, which must exist.
fn store_of(lab: &Lab) -> PathBuf {
    let all = fs::read_dir(lab.path("~/.local/state/hotcell/workspaces/v1")).unwrap();
    let ours = |path: &PathBuf| path.file_name().unwrap().to_string_lossy().starts_with("project-");
    all.map(|entry| entry.unwrap().path()).find(ours).unwrap().join("checkpoints")
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    files.sort();
    files
}

fn stored(lab: &Lab, text: &str) -> bool {
    !lab.holders(store_of(lab), text).is_empty()
}

/// Runs a bash line in a cell of its own, with whole checkpoints.
#[track_caller]
fn change(lab: &Lab, line: &str) {
    lab.hotcell(&["run", "--checkpoint", "--", "bash", "-c", line]).ok();
}

#[track_caller]
fn undo(lab: &Lab) -> Value {
    lab.hotcell(&["undo", "--yes", "--json"]).json()
}

/// Takes back the undo whose result is `undone`.
#[track_caller]
fn redo(lab: &Lab, undone: &Value) {
    lab.hotcell(&["undo", "--yes", undone["id"].as_str().unwrap()]).ok();
}

#[track_caller]
fn checkpoints(lab: &Lab) -> Vec<Value> {
    lab.hotcell(&["checkpoint", "list", "--json"]).json()["checkpoints"].as_array().unwrap().clone()
}

#[track_caller]
fn tool(mcp: &mut Mcp, action: &str, id: Option<&str>) -> Answer {
    mcp.call("checkpoint", json!({"action": action, "id": id}))
}

#[track_caller]
fn paths(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap()).collect()
}

/// Why `path` is among a result's `not_restored`, if it is.
fn why<'a>(result: &'a Value, path: &str) -> Option<&'a str> {
    result["not_restored"].as_array()?.iter().find(|it| it["path"] == path)?["why"].as_str()
}
