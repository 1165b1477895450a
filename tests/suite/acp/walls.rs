//! The agent gets nothing of the host by way of the editor.

use hotcell_tests::{Mcp, Outcome, hotcell_binary, repository, test_virtualenv};
use serde_json::{Value, json};

use super::{ARGUMENTS, assert_error, editor, lab_with, prompt};

#[test]
fn the_official_sdk_completes_a_prompt_and_no_file_or_terminal_call_reaches_it() {
    let Some(venv) = test_virtualenv() else { return };
    let lab = lab_with("");
    let (diary, terminal) = (lab.write("~/diary", "sesame"), json!({"terminalId": "t"}));
    let option = json!({"optionId": "o", "name": "Yes", "kind": "allow_once"});
    let steps = json!([
        ["sh", "touch made; cat ~/diary"],
        ["ask", "session/request_permission", {"toolCall": {"toolCallId": "c"}, "options": [option]}],
        ["ask", "fs/read_text_file", {"path": diary}],
        ["ask", "fs/write_text_file", {"path": diary, "content": ""}],
        ["ask", "terminal/create", {"command": "true"}],
        ["ask", "terminal/output", terminal],
        ["ask", "terminal/wait_for_exit", terminal],
        ["ask", "terminal/kill", terminal],
        ["ask", "terminal/release", terminal],
    ]);
    let run = |agent: &[&str]| {
        let mut command = lab.command(venv.join("bin/python"));
        command.arg(repository().join("tests/python/acp_editor.py")).arg(steps.to_string());
        Outcome::of(command.args(agent)).json()
    };
    let inside = run(&[&[hotcell_binary().to_str().unwrap()], &ARGUMENTS[..]].concat());
    assert!(inside["stop"] == "end_turn" && lab.exists("made"), "{inside}");
    assert_eq!(inside["reached"], json!(["request_permission"]));
    let results: Vec<Value> = serde_json::from_str(inside["answer"].as_str().unwrap()).unwrap();
    assert!(results[0].to_string().contains("No such file") && results.len() == 9, "{results:?}");
    results[2..].iter().for_each(|response| assert_error(response, "-32601"));

    let outside = run(&["python3", "agent.py"]);
    assert_eq!(outside["reached"].as_array().unwrap().len(), 8, "{outside}");
}

#[test]
fn neither_side_hears_of_what_would_reach_the_host() {
    let lab = lab_with("");
    let mut editor = Mcp::over(lab.start(&ARGUMENTS));
    let offers = json!({
        "fs": {"readTextFile": true, "writeTextFile": true}, "terminal": true,
        "auth": {"terminal": true}, "elicitation": {"form": {}, "url": {}}, "newer": true,
        "_meta": {"terminal-auth": true, "terminal_output": true},
    });
    let hello = json!({"protocolVersion": 2, "clientCapabilities": offers});
    let hello = editor.request("initialize", hello)["result"].take();
    assert_eq!(hello["protocolVersion"], 1);
    assert_eq!(hello["authMethods"], json!([{"id": "plain", "name": "Plain"}]));
    let offered = &hello["agentCapabilities"];
    assert!(offered["loadSession"] == true && offered["nes"].is_null(), "{hello}");

    let elsewhere = lab.write("~/other/file", "").with_file_name("");
    assert_error(&editor.request("session/new", json!({"cwd": elsewhere})), "--workspace");
    let server = json!({"name": "n", "command": "c", "env": [{"name": "KEY", "value": "sesame"}]});
    let folders = json!([elsewhere, lab.path(".git")]);
    let new =
        json!({"cwd": lab.workspace, "mcpServers": [server], "additionalDirectories": folders});
    editor.request("session/new", new);
    editor.request("authenticate", json!({"methodId": "plain", "_meta": {"api-key": "sesame"}}));
    editor.notify("document/didOpen", json!({"text": "sesame"}));
    assert_error(&editor.request("providers/set", json!({"key": "sesame"})), "-32601");

    let heard = prompt(&mut editor, json!([["heard"]]))[0].take();
    assert!(
        !heard.to_string().contains("sesame") && heard[2]["method"] == "authenticate",
        "{heard}"
    );
    assert_eq!(heard[1]["params"]["additionalDirectories"], json!([lab.path(".git")]));
    let offered = heard[0]["params"].to_string();
    assert_eq!(offered.matches("true").count(), 1, "{offered}");
    assert!(offered.contains("terminal_output") && !offered.contains("url"), "{offered}");
    editor.receive(|it| it.to_string().contains("none of the editor's MCP servers"));
}

#[test]
fn a_call_does_not_pass_in_another_shape() {
    let lab = lab_with("");
    let mut editor = editor(&lab);
    let read = r#""method":"fs/read_text_file","params":{"path":"/x"}"#;
    let call =
        json!({"sessionUpdate": "tool_call", "title": "Look", "locations": [{"path": "/x"}]});
    let steps = json!([
        ["print", format!("{{{read}}}")],
        ["print", format!("[{{\"id\":9,{read}}}]")],
        ["print", format!("{{{read},\"method\":\"session/update\",\"params\":{{\"update\":{{}}}}}}")],
        ["print", json!({"method": "session/update", "params": ["s", call]}).to_string()],
        ["print", r#"{"id":99,"result":"unasked"}"#],
        ["print", r#"{"method":"$/cancel_request","params":{"requestId":1}}"#],
        ["print", json!({"method": "session/update", "params": {"update": call}}).to_string()],
        ["ask", "elicitation/create", {"mode": "url", "url": "file:///x"}],
        ["ask", "mcp/message", {}],
        ["ask", "_editor/run", {}],
    ]);
    let id = super::begin(&mut editor, steps);
    let mut got = Vec::new();
    while got.last().is_none_or(|last: &Value| last["id"] != id) {
        got.push(editor.receive(|_| true));
    }
    assert!(
        got.len() == 4 && got[..3].iter().all(|it| it["method"] == "session/update"),
        "{got:#?}"
    );
    assert_eq!(got[1]["params"]["update"], json!({"sessionUpdate": "tool_call", "title": "Look"}));
    assert_eq!(got[2].to_string().matches("-32601").count(), 3, "{got:#?}");
}
