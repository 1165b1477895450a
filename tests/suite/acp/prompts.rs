//! hotcell's requests as the editor's permission prompts.

use std::time::Duration;

use hotcell_tests::{Lab, Mcp};
use serde_json::{Value, json};

use super::{editor, lab_with, prompt};

/// hotcell takes no answer that comes sooner than a person's could.
const READING: Duration = Duration::from_millis(500);

fn question(editor: &mut Mcp) -> Value {
    editor.receive(|it| it["method"] == "session/request_permission")
}

/// Chooses an option, and returns what the prompt shows in the end.
fn choose(editor: &mut Mcp, question: &Value, option: &Value) -> String {
    let outcome = json!({"outcome": "selected", "optionId": option});
    editor.send_line(&json!({"id": question["id"], "result": {"outcome": outcome}}).to_string());
    last_words(editor)
}

fn last_words(editor: &mut Mcp) -> String {
    editor.receive(|it| it["params"]["update"]["sessionUpdate"] == "tool_call_update").to_string()
}

/// Whether the cell gives the agent an address for `api.test`.
fn reaches(editor: &mut Mcp) -> bool {
    prompt(editor, json!([["sh", "getent hosts api.test"]]))[0] != ""
}

fn asking(lab: &Lab) -> (Mcp, Value) {
    let mut editor = editor(lab);
    assert!(!reaches(&mut editor));
    let question = question(&mut editor);
    assert!(question["params"]["toolCall"].to_string().contains("api.test"), "{question}");
    (editor, question)
}

const PINNED: &str = "network.pin.'api.test' = '127.0.0.1'";

#[test]
fn a_persons_answer_counts_and_an_editors_own_does_not() {
    let lab = lab_with(PINNED);
    for (option, words) in [(1, "It is allowed"), (2, "It is denied"), (0, "no answer yet")] {
        let (mut editor, question) = asking(&lab);
        let options = question["params"]["options"].as_array().unwrap();
        let kinds = Value::from_iter(options.iter().map(|it| it["kind"].clone()));
        assert_eq!(kinds, json!(["allow_once", "allow_once", "reject_once"]));
        std::thread::sleep(READING);
        assert!(choose(&mut editor, &question, &options[option]["optionId"]).contains(words));
        assert_eq!(reaches(&mut editor), option == 1);
        editor.finish().ok();
    }
}

#[test]
fn the_agent_cannot_answer_and_an_answer_from_a_terminal_withdraws_the_prompt() {
    let lab = lab_with(PINNED);
    let (mut editor, question) = asking(&lab);
    let yes = json!({"id": question["id"], "result": {"outcome": {"outcome": "selected", "optionId": "yes"}}});
    std::thread::sleep(READING);
    prompt(&mut editor, json!([["print", yes.to_string()]]));
    assert!(!reaches(&mut editor));

    let request = question["params"]["toolCall"]["title"].as_str().unwrap().rsplit(' ').next();
    lab.hotcell(&["approve", request.unwrap(), "--yes"]).ok();
    let withdrawn = editor.receive(|it| it["method"] == "$/cancel_request");
    assert_eq!(withdrawn["params"]["requestId"], question["id"]);
    assert!(last_words(&mut editor).contains("answered elsewhere") && reaches(&mut editor));
}

#[test]
fn a_change_to_a_protected_file_is_shown_and_written_on_a_yes() {
    let lab = lab_with("");
    let mut editor = editor(&lab);
    prompt(&mut editor, json!([["sh", "mkdir .vscode; echo '``` zebra' >.vscode/tasks.json"]]));
    let question = question(&mut editor);
    let shown = &question["params"]["toolCall"]["content"][0]["content"]["text"];
    assert!(shown.as_str().is_some_and(|it| it.starts_with("````\n") && it.contains("zebra")));
    lab.assert_not_landed(".vscode/tasks.json");
    std::thread::sleep(READING);
    assert!(choose(&mut editor, &question, &json!("yes")).contains("It is written"));
    assert_eq!(lab.read(".vscode/tasks.json"), "``` zebra\n");
}
