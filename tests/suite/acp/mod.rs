//! `hotcell agent --acp`, with an agent that does what its prompt says.

mod bad_input;
mod prompts;
mod walls;

use hotcell_tests::{Lab, Mcp, repository};
use serde_json::{Value, json};

const ARGUMENTS: [&str; 3] = ["agent", "scripted", "--acp"];

/// A lab with the agent `scripted`, whose policy starts with these lines.
fn lab_with(policy: &str) -> Lab {
    let lab = Lab::with_repository();
    lab.write("agent.py", std::fs::read(repository().join("tests/python/acp_agent.py")).unwrap());
    let table = "[agents.scripted]\ncommand = ['python3']\nacp = ['python3', 'agent.py']";
    lab.policy(&format!("{policy}\n{table}"));
    lab
}

/// An editor that has opened the conversation `s`.
fn editor(lab: &Lab) -> Mcp {
    let mut editor = Mcp::over(lab.start(&ARGUMENTS));
    editor.request("initialize", json!({"protocolVersion": 1}));
    let opened = editor.request("session/new", json!({"cwd": lab.workspace, "mcpServers": []}));
    assert_eq!(opened["result"]["sessionId"], "s", "{opened}");
    editor
}

fn begin(editor: &mut Mcp, steps: Value) -> u64 {
    let text = json!({"type": "text", "text": steps.to_string()});
    editor.send("session/prompt", json!({"sessionId": "s", "prompt": [text]}))
}

/// What each of the steps came to.
fn prompt(editor: &mut Mcp, steps: Value) -> Value {
    let id = begin(editor, steps);
    assert_eq!(editor.receive(|it| it["id"] == id && it["method"].is_null())["error"], Value::Null);
    let text = |it: &Value| it["params"]["update"]["content"]["text"].as_str().map(str::to_owned);
    let answer = editor.receive(|it| text(it).is_some_and(|text| text.starts_with('[')));
    serde_json::from_str(&text(&answer).unwrap()).unwrap()
}

#[track_caller]
fn assert_error(response: &Value, words: &str) {
    assert!(response["error"].to_string().contains(words), "{response}");
}
