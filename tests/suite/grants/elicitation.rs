//! A person answers in the editor.

use hotcell_tests::{Lab, Lasting, Mcp, PATIENCE};
use serde_json::{Value, json};

use super::{fails, pending, request, state, waiting_for};

fn lab() -> Lasting {
    let lab = Lab::new();
    for name in ["a", "b", "c"] {
        lab.write(format!("~/{name}/file"), name);
    }
    Lasting(lab)
}

fn with_dialogs(lab: &Lab, options: &[&str]) -> Mcp {
    let mut mcp = Mcp::over(lab.start(&[&["mcp"], options].concat()));
    let client = json!({"name": "test", "version": "0"});
    let offers = json!({"elicitation": {}});
    let hello =
        json!({"protocolVersion": "2025-06-18", "capabilities": offers, "clientInfo": client});
    mcp.request("initialize", hello);
    mcp.notify("notifications/initialized", json!({}));
    mcp
}

/// Returns the call and the dialog.
fn raise(mcp: &mut Mcp, path: &str, wait_ms: Option<u128>) -> (u64, Value) {
    // So that our ids differ from the server's own.
    (0..10).for_each(|_| drop(mcp.request("ping", json!({}))));
    let arguments =
        json!({"action": "request", "path": path, "reason": "a\u{1b}b", "wait_ms": wait_ms});
    let call = mcp.begin("sandbox_request", arguments);
    (call, mcp.receive(|message| message["method"] == "elicitation/create"))
}

fn reply(mcp: &mut Mcp, dialog: &Value, result: Value) {
    mcp.send_line(&json!({"jsonrpc": "2.0", "id": dialog["id"], "result": result}).to_string());
}

#[test]
fn after_a_handshake_the_editor_is_asked_in_an_own_or_a_joined_cell() {
    for options in [&[][..], &["--cell", "shared"]] {
        let lab = lab();
        let mut mcp = with_dialogs(&lab, options);
        let long = Some(PATIENCE.as_millis() / 2);
        for (path, wait_ms, result, expected) in [
            ("~/a", long, json!({"action": "accept", "content": {"approve": true}}), "approved"),
            ("~/b", None, json!({"action": "decline"}), "pending"),
            (
                "~/a/../c",
                long,
                json!({"action": "accept", "content": {"approve": false}}),
                "denied",
            ),
            ("~/c/file", None, json!({"action": "cancel"}), "pending"),
        ] {
            let (call, dialog) = raise(&mut mcp, path, wait_ms);
            let shown = dialog["params"]["message"].as_str().unwrap();
            let real = lab.path(path).canonicalize().unwrap();
            let subject = format!("read-only access to {}", real.display());
            assert!(shown.contains(&subject) && shown.contains(r"a\u{1b}b"), "{shown}");
            reply(&mut mcp, &dialog, result);
            assert_eq!(mcp.answer(call)["state"], expected, "{path}");
        }
        assert_eq!(mcp.exec("cat ~/a/file").stdout(), "a");
        fails(&mut mcp, "cat ~/b/file", "No such file");
    }
}

#[test]
fn a_dialog_outlasts_its_call_and_closes_when_the_answer_comes_another_way() {
    let lab = lab();
    let mut mcp = with_dialogs(&lab, &[]);
    let (call, dialog) = raise(&mut mcp, "~/a", Some(0));
    let id = mcp.answer(call).string("id").to_owned();
    assert_eq!(state(&mut mcp, &id), "pending");
    reply(&mut mcp, &dialog, json!({"action": "accept", "content": {"approve": true}}));
    assert_eq!(mcp.call("sandbox_request", waiting_for(&id))["state"], "approved");

    // A client can say this with no person there.
    let (call, dialog) = raise(&mut mcp, "~/b", None);
    reply(&mut mcp, &dialog, json!({"action": "accept", "content": {}}));
    assert_eq!(mcp.answer(call)["state"], "pending");
    mcp.finish();

    let mut mcp = with_dialogs(&lab, &[]);
    let (call, dialog) = raise(&mut mcp, "~/b", Some(PATIENCE.as_millis() / 2));
    lab.hotcell(&["deny", pending(&lab)[0]["id"].as_str().unwrap()]).ok();
    assert_eq!(mcp.answer(call)["state"], "denied");
    let closed = mcp.receive(|message| message["method"] == "notifications/cancelled");
    assert_eq!(closed["params"]["requestId"], dialog["id"]);
}

fn call(mcp: &mut Mcp, path: &str, mut more: Value) -> Value {
    more["name"] = "sandbox_request".into();
    more["arguments"] = json!({"action": "request", "path": path});
    more["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "0"},
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
    });
    mcp.request("tools/call", more)["result"].take()
}

#[test]
fn in_the_2026_revision_the_question_is_a_result_and_only_its_state_answers_it() {
    for options in [&["mcp"][..], &["mcp", "--cell", "shared"]] {
        let lab = lab();
        let mut mcp = Mcp::over(lab.start(options));
        for (path, action, approve, expected) in [
            ("~/a", "accept", true, "approved"),
            ("~/b", "accept", false, "denied"),
            ("~/c", "decline", true, "pending"),
        ] {
            let asked = call(&mut mcp, path, json!({}));
            assert_eq!(asked["resultType"], "input_required", "{asked}");
            let (key, question) =
                asked["inputRequests"].as_object().unwrap().iter().next().unwrap();
            assert_eq!(question["method"], "elicitation/create");
            let with = |state: &Value, action, approve| json!({"requestState": state, "inputResponses": {key: {"action": action, "content": {"approve": approve}}}});
            let guessed = call(&mut mcp, path, with(&pending(&lab)[0]["id"], "accept", true));
            assert_eq!(guessed["structuredContent"]["state"], "pending", "{guessed}");
            let answered = call(&mut mcp, path, with(&asked["requestState"], action, approve));
            assert_eq!(answered["structuredContent"]["state"], expected, "{answered}");
        }
        assert_eq!(lab.exec("cat ~/a/file ~/b/file").denied("No such file").stdout, "a");
    }
}

/// What a client sends when nobody has touched the form.
fn defaults(form: &Value) -> Value {
    let fields = form["params"]["requestedSchema"]["properties"].as_object().unwrap();
    let filled =
        fields.iter().filter_map(|(name, it)| Some((name.clone(), it.get("default")?.clone())));
    json!({"action": "accept", "content": Value::Object(filled.collect())})
}

#[test]
fn a_clients_own_answer_leaves_the_request_pending_and_is_not_asked_for_again() {
    let answers: [fn(&Value) -> Value; 3] =
        [defaults, |_| json!({"action": "decline"}), |_| json!({"action": "cancel"})];
    for (answer, shakes_hands) in answers.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let lab = lab();
        let (mut mcp, first, again);
        if shakes_hands {
            mcp = with_dialogs(&lab, &[]);
            let (call, dialog) = raise(&mut mcp, "~/a", None);
            reply(&mut mcp, &dialog, answer(&dialog));
            first = mcp.answer(call).fields;
            again = request(&mut mcp, json!({"path": "~/a"})).fields;
        } else {
            mcp = Mcp::over(lab.start(&["mcp"]));
            let asked = call(&mut mcp, "~/a", json!({}));
            let given = json!({"access": answer(&asked["inputRequests"]["access"])});
            let more = json!({"requestState": asked["requestState"], "inputResponses": given});
            first = call(&mut mcp, "~/a", more)["structuredContent"].take();
            again = call(&mut mcp, "~/a", json!({}))["structuredContent"].take();
        }
        assert_eq!((&first["state"], &again["state"]), (&json!("pending"), &json!("pending")));
        assert!(first["notes"].to_string().contains("neither a yes nor a no"), "{first}");
        assert!(!mcp.has_unclaimed("elicitation/create"));
        lab.exec("cat ~/a/file").denied("No such file");
        let command: Vec<_> = again["command"].as_str().unwrap().split(' ').skip(1).collect();
        lab.hotcell(&command).ok();
        assert_eq!(lab.exec("cat ~/a/file").ok(), "a");
    }
}

#[test]
fn the_policy_turns_dialogs_off() {
    let lab = lab();
    lab.policy("grants.elicit = false");
    let mut modern = Mcp::over(lab.start(&["mcp"]));
    assert_eq!(call(&mut modern, "~/a", json!({}))["structuredContent"]["state"], "pending");
    modern.finish();

    lab.policy("");
    let mut mcp = with_dialogs(&lab, &[]);
    let (call, dialog) = raise(&mut mcp, "~/a", None);
    lab.policy("grants.elicit = false");
    lab.hotcell(&["reload"]).ok();
    reply(&mut mcp, &dialog, json!({"action": "accept", "content": {"approve": true}}));
    assert_eq!(mcp.answer(call)["state"], "pending");
    assert_eq!(request(&mut mcp, json!({"path": "~/b"}))["state"], "pending");
    fails(&mut mcp, "cat ~/a/file", "No such file");
}
