//! Each fault of an editor or an agent gets an error or a clean end.

use hotcell_tests::{Mcp, eventually};
use serde_json::json;

use super::{ARGUMENTS, assert_error, begin, editor, lab_with, prompt};

#[test]
fn bad_lines_from_either_side_cost_only_themselves() {
    let lab = lab_with("");
    let mut editor = editor(&lab);
    let long = "x".repeat((64 << 20) + 1);
    for (line, cause) in [("{", "not JSON"), ("[]", "not one message"), (&long, "over 64 MiB")] {
        editor.send_line(line);
        assert_error(&editor.receive(|it| it["id"].is_null()), cause);
    }
    assert_error(&editor.request("newer/method", json!({})), "-32601");
    assert_error(&editor.request("initialize", json!(7)), "-32602");
    editor.request("session/new", json!([7]));
    let steps = json!([
        ["print", "a log"],
        ["print", "{\"method\":\"$/cancel_request\"}"],
        ["sh", "echo fine"]
    ]);
    assert_eq!(prompt(&mut editor, steps)[2], "fine");
    editor.finish().says("the agent printed what is no message").ok();
}

#[test]
fn an_agent_that_dies_leaves_no_request_unanswered() {
    let lab = lab_with("");
    let mut editor = editor(&lab);
    let id = begin(&mut editor, json!([["sh", "kill -9 $PPID"]]));
    assert_error(&editor.receive(|it| it["id"] == id), "status 137");
    assert_eq!(editor.finish().status, 137);
}

#[test]
fn nothing_outlives_an_editor_that_dies_in_mid_prompt() {
    let lab = lab_with("");
    let mut editor = editor(&lab);
    begin(&mut editor, json!([["sh", "trap '' TERM; flock lock sh -c 'touch made; sleep 900'"]]));
    eventually("the command runs", || lab.exists("made"));
    editor.finish().ok();
    lab.host("flock -n lock true").ok();
    lab.hotcell(&["undo", "--yes"]).ok();
    assert!(!lab.exists("made"));
}

#[test]
fn the_editor_is_told_why_no_agent_starts() {
    let lab = lab_with("[agents.plain]\ncommand = ['true']");
    for (name, cause) in [("plain", "agents.plain.acp"), ("none", "there is no agent")] {
        let mut editor = Mcp::over(lab.start(&[ARGUMENTS[0], name, ARGUMENTS[2]]));
        assert_error(&editor.request("initialize", json!({"protocolVersion": 1})), cause);
        editor.finish().refused(cause);
    }
}
