//! Each fault of a client gets an error or a clean end.

use hotcell_tests::Lab;
use rustix::process::Signal;
use serde_json::json;

use super::{Executor, assert_fails, outcome};

#[test]
fn bad_lines_and_unknown_methods_get_errors_and_the_server_goes_on() {
    let lab = Lab::new();
    let mut codex = Executor::start(&lab, &[]);
    let long = "x".repeat((64 << 20) + 1);
    for (line, cause) in [("{", "not JSON"), ("[]", "not one message"), (&long, "over 64 MiB")] {
        codex.wire.send_line(line);
        assert_fails(outcome(codex.wire.receive(|it| it["id"] == -1)), cause);
    }
    for method in ["http/request", "environmentConfig/read", "fs/copy", "process/resize"] {
        assert_fails(outcome(codex.wire.request(method, json!({}))), "-32601");
    }
    for path in [json!("/etc/passwd"), json!("file://host/etc/passwd"), json!(7)] {
        assert_fails(outcome(codex.wire.request("fs/readFile", json!({"path": path}))), "-32602");
    }
    assert_fails(outcome(codex.file("writeFile", "f", json!({"dataBase64": "!"}))), "-32602");
    assert_fails(outcome(codex.file("writeFile", "f", json!({}))), "dataBase64");
    assert_fails(codex.begin("true", json!({"arg0": "other"})), "arg0");

    // A newer client sends members and notifications that we do not know.
    codex.wire.notify("process/newer", json!({}));
    let id = codex.begin("echo fine", json!({"newer": {"member": 1}})).unwrap();
    assert_fails(codex.begin("true", json!({"processId": id})), "exists");
    let kill = codex.wire.request("process/signal", json!({"processId": id, "signal": "newer"}));
    assert_fails(outcome(kill), "-32602");
    assert_eq!(codex.finish(&id).ok(), "fine");
    assert!(!lab.exists("f"));
}

#[test]
fn nothing_outlives_a_client_that_dies_in_mid_call() {
    for signal in [None, Some(Signal::TERM), Some(Signal::KILL)] {
        let lab = Lab::new();
        let mut codex = Executor::start(&lab, &[]);
        let line = "trap '' TERM; echo x >made; flock lock yes held";
        let id = codex.begin(line, json!({})).unwrap();
        codex.await_output(&id, "held");
        signal.inspect(|&signal| codex.wire.process.signal(signal));
        // It holds the server's output open and reads no more.
        codex.wire.process.stdin.take();
        lab.host("flock lock true").ok();
        codex.wire.finish();
        lab.hotcell(&["undo", "--yes"]).ok();
        assert!(!lab.exists("made"));
    }
}

#[test]
fn without_a_cell_each_request_says_why_and_nothing_runs() {
    let lab = Lab::new();
    lab.policy("limits = 7");
    let mut codex = Executor::start(&lab, &[]);
    assert_fails(codex.begin("touch ran", json!({})), "policy.toml");
    assert_fails(codex.write("ran", ""), "policy.toml");
    assert!(!lab.exists("ran"));
    lab.policy("");
    codex.run("touch ran").ok();
    assert!(lab.exists("ran"));
}
