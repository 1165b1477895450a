//! One MCP call to a cell that is up, from the request's writing to the result's parsing.

use std::cell::RefCell;
use std::time::Duration;

use hotcell_tests::Mcp;
use serde_json::json;

use super::Row;
use crate::fixture::{bare, lab, warm_server};
use crate::timing::{interleave, median, time, time_command};

pub const WARM: Row = Row {
    name: "exec",
    measures: "A warm MCP `exec` of `true`, against a spawn of `bash -c true`",
    at_most: Some(1.5),
    goal: Some(1.4),
    measure: || {
        let lab = lab();
        let mut server = warm_server(&lab);
        let mut bash = bare(&lab, &["/bin/bash", "-c", "true"]);
        interleave(500, || exec_true(&mut server), || time_command(&mut bash))
    },
};

pub const BESIDE_FLOOD: Row = Row {
    name: "exec-flood",
    measures: "The same while a job runs `yes`, against an idle cell",
    at_most: Some(5.0),
    goal: None,
    measure: || {
        let lab = lab();
        let server = RefCell::new(warm_server(&lab));
        interleave(7, || beside_flood(&mut server.borrow_mut()), || batch(&mut server.borrow_mut()))
    },
};

fn beside_flood(server: &mut Mcp) -> Duration {
    let flood = server.background("yes");
    server.job("wait", &flood, json!({"pattern": "y"})).ok();
    let typical = batch(server);
    let meanwhile = server.job("read", &flood, json!({}));
    let flooded = meanwhile["omitted_bytes"].as_u64() > Some(1 << 20);
    assert!(meanwhile["state"] == "running" && flooded, "the job did not flood: {meanwhile:?}");
    assert_eq!(server.job("kill", &flood, json!({})).ok()["gone"], true);
    typical
}

fn batch(server: &mut Mcp) -> Duration {
    median((0..41).map(|_| exec_true(server)).collect())
}

fn exec_true(server: &mut Mcp) -> Duration {
    time(|| assert_eq!(server.exec("true").stdout(), ""))
}
