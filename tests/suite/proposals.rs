//! A person sees and answers proposals. The tests plant them, in the stored format.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use hotcell_tests::{Lab, Lasting, Mcp, Screen, eventually, repository};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn state(lab: &Lab) -> PathBuf {
    let key = &digest(lab.workspace.as_os_str().as_bytes())[..16];
    lab.path(format!("~/.local/state/hotcell/workspaces/v1/project-{key}"))
}

/// Proposes to put `after`, a form and its bytes, in the place of the host's plain file, if any.
fn plant_version(lab: &Lab, name: &str, after: Option<(Value, &[u8])>) -> String {
    let (path, folder) = (lab.path(name), state(lab).join("proposals"));
    let before = fs::read(&path).ok();
    let id = format!("p{}", &digest(format!("{name}{after:?}").as_bytes())[..10]);
    before.iter().for_each(|bytes| drop(lab.write(folder.join(format!("{id}.before")), bytes)));
    after.iter().for_each(|(_, bytes)| drop(lab.write(folder.join(format!("{id}.after")), bytes)));
    let path = path.as_os_str().as_bytes();
    let description = json!({
        "version": 1, "id": id, "path": path, "reason": "run by a tool", "time": 1_790_000_000,
        "before": before.as_ref().map(|_| json!({"file": 0o644})),
        "after": after.map(|(form, _)| form),
        "host": before.map(|bytes| digest(&[&[0], &bytes[..]].concat())),
        "by_key": false,
    });
    let staged = lab.write(folder.join("staged"), description.to_string());
    fs::rename(staged, folder.join(digest(path) + ".json")).unwrap();
    id
}

fn plant(lab: &Lab, name: &str, text: &str) -> String {
    plant_version(lab, name, Some((json!({"file": 0o644}), text.as_bytes())))
}

#[track_caller]
fn waiting(lab: &Lab) -> Vec<Value> {
    lab.hotcell(&["requests", "--json"]).json()["proposals"].as_array().unwrap().clone()
}

fn numbered(lines: usize) -> String {
    (1..=lines).map(|number| format!("line {number}\n")).collect()
}

#[track_caller]
fn assert_has(text: &str, all: &[&str]) {
    all.iter().for_each(|words| assert!(text.contains(words), "{words:?} is not in {text}"));
}

#[test]
fn version_1_opens() {
    let lab = Lab::new();
    for file in fs::read_dir(repository().join("tests/samples/proposals-v1")).unwrap() {
        let (file, folder) = (file.unwrap(), state(&lab).join("proposals"));
        lab.write(folder.join(file.file_name()), fs::read(file.path()).unwrap());
    }
    let diff = "# It was a file of mode 644, and becomes an executable file of mode 755.\n\
        --- a/nonexistent/shop/.envrc\n+++ b/nonexistent/shop/.envrc\n\
        @@ -1 +1 @@\n-export A=1\n+export A=2\n";
    let expected = json!({
        "id": "p3f9c01d27a", "path": "/nonexistent/shop/.envrc", "change": "change", "stale": true,
        "reason": "run by direnv", "time": 1_790_000_000, "diff": diff, "workspace": lab.workspace,
    });
    assert_eq!(waiting(&lab), [expected]);
}

#[test]
fn each_kind_of_change_is_shown_and_carried_out_without_a_cell() {
    let lab = Lab::new();
    for name in ["changed", "removed", "refused"] {
        lab.write(name, "old\n");
    }
    let ids = [
        plant(&lab, "changed", "new\u{1b}[2J\n"),
        plant_version(&lab, "removed", None),
        plant_version(&lab, "deep/binary", Some((json!({"file": 0o755}), b"\0\x01"))),
        plant_version(&lab, "link\u{1b}", Some((json!("symlink"), b"changed"))),
        plant(&lab, "long", &numbered(99)),
    ];
    let refused = plant(&lab, "refused", "new\n");
    let listed = lab.hotcell(&["requests"]).ok();
    assert_has(
        &listed,
        &["-old\n    +new\\u{1b}[2J", "the path is run by a tool", "It is removed"],
    );
    assert_has(&listed, &["of 2 bytes, is binary", "executable", r"add link\u{1b}", "a symlink"]);
    assert_has(&listed, &[&format!("`hotcell requests {}`", ids[4])]);
    assert!(!listed.contains('\u{1b}') && !listed.contains("line 99"), "{listed}");
    assert_has(&lab.hotcell(&["requests", &ids[4]]).ok(), &["+line 99"]);
    let changes: Vec<_> = waiting(&lab).iter().map(|it| it["change"].clone()).collect();
    assert_eq!(changes, ["change", "add", "add", "add", "change", "remove"]);

    lab.hotcell(&["approve", &ids[0], "--save"]).refused("--save keeps a grant");
    lab.hotcell(&["approve", &ids[0], "p0"]).refused("there is no proposal p0");
    lab.hotcell(&["deny", &ids[0], "r0", "--json"]).refused("one request");
    assert_eq!(waiting(&lab).len(), 6);

    let denied = lab.hotcell(&["deny", &refused, "--json"]).json();
    assert_eq!(denied["proposals"][0]["state"], "denied");
    let words: Vec<_> = ["approve"].into_iter().chain(ids.iter().map(String::as_str)).collect();
    lab.hotcell(&words).says("+line 99").ok();
    assert_eq!([lab.read("link\u{1b}"), lab.read("refused")], ["new\u{1b}[2J\n", "old\n"]);
    assert_eq!(lab.path("deep/binary").metadata().unwrap().permissions().mode() & 0o100, 0o100);
    assert!(!lab.exists("removed") && waiting(&lab).is_empty());
}

#[test]
fn a_thousand_are_answered_at_once_and_a_stale_one_goes_on_waiting() {
    let lab = Lab::new();
    (0..1000).for_each(|number| drop(plant(&lab, &format!("file{number}"), "new\n")));
    lab.write("file7", "the person's\n");
    let listed = lab.hotcell(&["requests"]).says("--proposals").ok();
    assert_eq!((listed.lines().count(), listed.matches("stale,").count()), (1000, 1));
    lab.hotcell(&["approve", "--proposals"]).refused("file7 has changed on the host");
    assert_eq!([lab.read("file7"), lab.read("file999")], ["the person's\n", "new\n"]);
    assert_eq!(lab.hotcell(&["deny", "--proposals"]).ok().lines().count(), 1);
    assert_eq!(lab.hotcell(&["deny", "--proposals"]).ok(), "no proposal waits");
}

#[test]
fn on_a_terminal_approve_shows_a_coloured_diff_and_asks() {
    let lab = Lab::new();
    let id = plant(&lab, "file", "new\n");
    for (key, status) in [("n\n", 1), ("y\n", 0)] {
        let mut screen = Screen::open(&lab, &format!("$HOTCELL approve {id}; echo status=$?"));
        assert_has(&screen.await_text("[y/N]"), &["\u{1b}[32m+new"]);
        screen.press(key);
        screen.await_text(&format!("status={status}"));
        assert_eq!(lab.exists("file"), status == 0);
    }
}

#[test]
fn a_running_cell_shows_them_announces_them_and_records_the_answer() {
    let mut lab = Lab::new();
    lab.write("~/source", "#!/bin/sh\necho \"$@\" >>\"$HOME/told\"\n");
    lab.host("install -D ~/source ~/bin/notify-send; mkdir ~/elsewhere").ok();
    lab.set_env("PATH", format!("{}/bin:/usr/bin:/bin", lab.home.display()));
    let path = lab.path("taken");
    let entry = json!({"version": 1, "path": path.as_os_str().as_bytes(), "reason": "", "time": 1, "replaced": false});
    lab.write(state(&lab).join("quarantine/0a/entry.json"), entry.to_string());
    lab.write(state(&lab).join("quarantine/0a/item"), "");
    plant(&lab, "earlier", "");
    lab.hotcell(&["status"]).refused("1 proposal waiting");

    let lab = Lasting::up(lab);
    let id = plant(&lab, "file", "new\n");
    let told = || fs::read_to_string(lab.path("~/told")).unwrap_or_default();
    eventually("the desktop is told", || told().contains(&format!("hotcell approve {id}")));
    assert!(!told().contains("earlier"));
    assert_has(&lab.hotcell(&["status"]).ok(), &["2 proposals waiting", "quarantine taken"]);
    let status = lab.status();
    assert_eq!([&status["proposals"][1]["id"], &status["quarantine"][0]["path"]], [&id, "taken"]);
    assert_eq!(lab.call("sandbox_request", json!({"action": "status"}))["proposals"][1]["id"], id);

    let mut mcp = Mcp::with_options(&lab, &["--cell", "project"]);
    let wait = |wait_ms: u64| json!({"action": "wait", "id": id, "wait_ms": wait_ms});
    assert_eq!(mcp.call("sandbox_request", wait(0))["state"], "pending");
    let call = mcp.begin("sandbox_request", wait(60_000));
    let elsewhere = |words: &[&str]| {
        let mut command = lab.command(hotcell_tests::hotcell_binary());
        hotcell_tests::Outcome::of(command.args(words).current_dir(lab.path("~/elsewhere"))).ok()
    };
    assert_eq!(elsewhere(&["deny", "--proposals"]), "no proposal waits");
    elsewhere(&["approve", &id]);
    assert_eq!(mcp.answer(call)["state"], "approved");
    eventually("the answer is on the record", || {
        let logs = lab.hotcell(&["logs", "--json"]).json();
        let mut events = logs["events"].as_array().unwrap().iter();
        events.any(|it| it["kind"] == "answer" && it["fields"]["proposals"][0]["id"] == id)
    });
}

#[test]
fn top_approves_only_what_was_scrolled_through() {
    let lab = Lab::new();
    plant(&lab, "a", &(numbered(25) + "ZZZZZZZZZZZZ\n"));
    plant(&lab, "b", "QQQQ\n");
    let mut screen = Screen::open(&lab, "$HOTCELL top");
    screen.await_text("Proposal:");
    screen.press("r");
    screen.await_text("first:");
    screen.press("y ");
    screen.await_text("ZZZZZZZZZZZZ");
    assert!(!lab.exists("a"));
    screen.press("y");
    eventually("it is approved", || waiting(&lab).len() == 1);
    assert!(lab.read("a").ends_with("ZZZZ\n"));
    // Whether or not the list is fresh yet, one of two turns opens the other.
    screen.press("rr");
    screen.await_text("QQQQ");
    screen.press("n");
    eventually("it is denied", || waiting(&lab).is_empty());
    assert!(!lab.exists("b"));
}

fn editor(lab: &Lab, options: &[&str]) -> Mcp {
    let mut mcp = Mcp::over(lab.start(&[&["mcp"], options].concat()));
    let client = json!({"name": "test", "version": "0"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {"elicitation": {}}, "clientInfo": client});
    mcp.request("initialize", hello);
    mcp.notify("notifications/initialized", json!({}));
    // So that our ids differ from the server's own.
    (0..10).for_each(|_| drop(mcp.request("ping", json!({}))));
    mcp.exec("true").stdout();
    mcp
}

/// Ends a call, and gives the dialog that follows it.
fn dialog(mcp: &mut Mcp) -> Value {
    mcp.exec("true").stdout();
    mcp.receive(|message| message["method"] == "elicitation/create")
}

fn reply(mcp: &mut Mcp, dialog: &Value, result: Value) {
    mcp.send_line(&json!({"jsonrpc": "2.0", "id": dialog["id"], "result": result}).to_string());
}

fn says(approve: bool) -> Value {
    json!({"action": "accept", "content": {"approve": approve}})
}

#[test]
fn the_editor_is_asked_once_about_what_a_dialog_can_show_whole() {
    for options in [&[][..], &["--cell", "shared"]] {
        let mut lab = Lab::new();
        lab.set_env("HOST_TOKEN", "sesame-0123456789");
        lab.policy("[secrets.TOKEN]\nfrom_env = 'HOST_TOKEN'\nexpose = true\n");
        let lab = Lasting(lab);
        let mut mcp = editor(&lab, options);
        // While this dialog is open no other opens, so all that is planted meanwhile comes at once.
        let first = plant(&lab, "first", "");
        let open = dialog(&mut mcp);
        plant(&lab, "a-long", &numbered(500));
        plant(&lab, "b-binary", "\0");
        (10..60).for_each(|it| drop(plant(&lab, &format!("c{it}"), "sesame-0123456789\u{1b}\n")));
        lab.hotcell(&["deny", &first]).ok();
        let closed = mcp.receive(|message| message["method"] == "notifications/cancelled");
        assert_eq!(closed["params"]["requestId"], open["id"]);

        let asked = dialog(&mut mcp);
        let shown = asked["params"]["message"].as_str().unwrap();
        assert_has(shown, &["add c10", r"****\u{1b}", "47 more"]);
        assert!(!shown.contains("sesame") && !asked.to_string().contains("default"), "{asked}");
        reply(&mut mcp, &asked, says(true));
        eventually("five are approved", || waiting(&lab).len() == 47);
        assert!(lab.read("c14").starts_with("sesame"));
        ["c15", "a-long"].iter().for_each(|name| lab.assert_not_landed(name));

        plant(&lab, "declined", "x");
        let asked = dialog(&mut mcp);
        reply(&mut mcp, &asked, json!({"action": "decline", "content": {"approve": true}}));
        eventually("the agent is told", || mcp.exec("true").text.contains("neither a yes nor"));
        plant(&lab, "denied", "x");
        let asked = dialog(&mut mcp);
        assert!(!asked.to_string().contains("declined"), "{asked}");
        reply(&mut mcp, &asked, says(false));
        eventually("it is denied", || waiting(&lab).len() == 48);
        ["declined", "denied"].iter().for_each(|name| lab.assert_not_landed(name));
        assert!(!mcp.has_unclaimed("elicitation/create"));
    }
}

#[test]
fn in_the_2026_revision_waiting_opens_the_dialog_if_the_policy_allows() {
    let call = |mcp: &mut Mcp, name: &str, arguments: Value, mut more: Value| {
        (more["name"], more["arguments"]) = (name.into(), arguments);
        more["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "0"},
            "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
        });
        mcp.request("tools/call", more)["result"].take()
    };
    for elicit in [true, false] {
        let lab = Lab::new();
        lab.policy(&format!("grants.elicit = {elicit}"));
        let mut mcp = Mcp::over(lab.start(&["mcp"]));
        call(&mut mcp, "exec", json!({"command": "true"}), json!({}));
        let id = plant(&lab, "file", "new\n");
        let ran = call(&mut mcp, "exec", json!({"command": "true"}), json!({}));
        assert_eq!(ran.to_string().contains("in a dialog"), elicit, "{ran}");
        let wait = json!({"action": "wait", "id": id, "wait_ms": 0});
        let asked = call(&mut mcp, "sandbox_request", wait.clone(), json!({}));
        assert_eq!(asked["inputRequests"].to_string().contains("+new"), elicit, "{asked}");
        let mut answer = |state: &Value| {
            let more = json!({"requestState": state, "inputResponses": {"proposals": says(true)}});
            call(&mut mcp, "sandbox_request", wait.clone(), more)["structuredContent"].take()
        };
        assert_eq!(answer(&json!(id))["state"], "pending");
        if elicit {
            assert_eq!(answer(&asked["requestState"])["state"], "approved");
        }
        assert_eq!(fs::read(lab.path("file")).is_ok_and(|it| it == b"new\n"), elicit);
    }
}
