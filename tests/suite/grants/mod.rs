//! Access on a person's word.

mod backends;
mod downloads;
mod elicitation;
mod lost;
mod network;
mod paths;
mod projects;
mod reload;
mod requests;
mod revoking;

use hotcell_tests::{Lab, Mcp, PATIENCE};
use serde_json::{Value, json};

/// Makes a request that must become pending, and returns its id.
#[track_caller]
fn ask(mcp: &mut Mcp, what: Value) -> String {
    let asked = request(mcp, what);
    assert_eq!(asked.ok()["state"], "pending", "{asked:#?}");
    asked.string("id").to_owned()
}

#[track_caller]
fn request(mcp: &mut Mcp, mut what: Value) -> hotcell_tests::Answer {
    what["action"] = "request".into();
    mcp.call("sandbox_request", what)
}

fn waiting_for(id: &str) -> Value {
    json!({"action": "wait", "id": id, "wait_ms": PATIENCE.as_millis() / 2})
}

#[track_caller]
fn state(mcp: &mut Mcp, id: &str) -> String {
    let now = mcp.call("sandbox_request", json!({"action": "wait", "id": id, "wait_ms": 0}));
    now.ok().string("state").to_owned()
}

/// Grants a path of the lab unasked, and returns the result.
#[track_caller]
pub fn grant(lab: &Lab, path: &str, mode: &str) -> Value {
    lab.hotcell(&["grant", lab.path(path).to_str().unwrap(), "--mode", mode, "--json"]).json()
}

#[track_caller]
fn status(lab: &Lab) -> Value {
    lab.hotcell(&["status", "--json"]).json()
}

#[track_caller]
fn pending(lab: &Lab) -> Vec<Value> {
    lab.hotcell(&["requests", "--json"]).json()["requests"].as_array().unwrap().clone()
}

#[track_caller]
fn fails(mcp: &mut Mcp, command: &str, words: &str) {
    let ran = mcp.exec(command);
    assert!(ran.ok()["exit_code"] != 0 && ran.string("stderr").contains(words), "{ran:#?}");
}

/// Asserts that a write to the host's file at `path` waits as a proposal.
#[track_caller]
fn is_proposed(lab: &Lab, mcp: &mut Mcp, path: &str) {
    let before = lab.read(path);
    mcp.exec(&format!("echo proposed >>{path}")).notes("proposal");
    assert_eq!(lab.read(path), before);
}

/// A job that runs each line that it is given, and so shows what work of its age can do.
struct Shell(Value);

impl Shell {
    #[track_caller]
    fn start(mcp: &mut Mcp) -> Self {
        Self(
            mcp.background_until("echo up; while read -r line; do eval \"$line\" 2>&1; done", "up"),
        )
    }

    #[track_caller]
    fn run(&self, mcp: &mut Mcp, line: &str) -> String {
        let input = format!("{line}; echo FINI''SHED\n");
        let first = mcp.job("write", &self.0, json!({"input": input}));
        let mut printed = first.ok().string("stdout").to_owned();
        if !printed.contains("FINISHED") {
            printed += mcp.job("wait", &self.0, json!({"pattern": "FINISHED"})).string("stdout");
        }
        printed.split_once("FINISHED").expect("the job has ended").0.trim().to_owned()
    }
}

/// A session whose cell is up.
#[track_caller]
fn started(lab: &Lab) -> Mcp {
    let mut mcp = Mcp::start(lab);
    mcp.exec("true").stdout();
    mcp
}
