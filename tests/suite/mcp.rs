//! The MCP server and `hotcell call`: protocol, arguments, and the life of their cell.

mod backlog;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use hotcell_tests::{Lab, Mcp, Outcome, PATIENCE, Process, eventually, hotcell_binary, repository};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

fn modern(mut params: Value) -> Value {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "0"},
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    params
}

/// A command that holds a lock on `name` for as long as it lives.
fn holder(name: &str) -> String {
    format!("exec 9>{name}; flock 9; touch {name}.held; sleep 600")
}

fn await_holder(lab: &Lab, name: &str) {
    eventually("the command holds its lock", || lab.exists(format!("{name}.held")));
}

fn is_held(lab: &Lab, name: &str) -> bool {
    fs::File::open(lab.path(name)).unwrap().try_lock().is_err()
}

fn children(pid: u32) -> Vec<u32> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let lists =
        tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

/// The descendant of our own server that is PID 1 of a cell.
fn hands_of(pid: u32) -> Option<u32> {
    children(pid).into_iter().find_map(|child| {
        let status = fs::read_to_string(format!("/proc/{child}/status")).ok()?;
        let first = status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"));
        if first { Some(child) } else { hands_of(child) }
    })
}

#[test]
fn the_python_sdk_writes_runs_and_reads_in_both_revisions() {
    let Some(venv) = hotcell_tests::test_virtualenv() else { return };
    let python = venv.join("bin/python");
    for (mode, modern) in [("legacy", false), ("auto", true)] {
        let lab = Lab::new();
        let mut client = lab.command(&python);
        client.arg(repository().join("tests/python/sdk_client.py")).arg(hotcell_binary()).arg(mode);
        let saw = Outcome::of(&mut client).json();
        assert_eq!(saw["revision"].as_str().unwrap() >= "2026-07-28", modern, "{saw}");
        for tool in ["exec", "job", "read_file", "write_file"] {
            assert!(saw["tools"].as_array().unwrap().contains(&json!(tool)), "{saw}");
        }
        assert_eq!(saw["ran"]["stdout"], "done\n", "{saw}");
        assert_eq!(saw["read"]["content"], "5050\n");
        assert_eq!(saw["missing_is_error"], true);
    }
}

#[test]
fn the_2026_revision_needs_no_handshake() {
    let lab = Lab::new();
    let mut mcp = Mcp::over(lab.start(&["mcp"]));
    let found = mcp.request("server/discover", modern(json!({})));
    let versions = found["result"]["supportedVersions"].as_array().unwrap();
    assert!(versions.contains(&json!("2026-07-28")), "{found}");
    let call = modern(json!({"name": "exec", "arguments": {"command": "echo hi"}}));
    let id = mcp.send("tools/call", call);
    assert_eq!(mcp.answer(id).stdout(), "hi");
}

#[test]
fn the_tool_list_is_plain_and_small() {
    let lab = Lab::new();
    let list = Mcp::start(&lab).request("tools/list", json!({}));
    let text = list["result"].to_string();
    assert!(text.len() < 12_000, "{} bytes", text.len());
    for word in ["$schema", "$ref", "$defs", "anyOf", "oneOf", "allOf", "null", "\"type\":["] {
        assert!(!text.contains(word), "{word} in {text}");
    }
    let tools = list["result"]["tools"].as_array().unwrap();
    let tool = |name: &str| tools.iter().find(|tool| tool["name"] == name).unwrap();
    let state = ["todo", "workflow", "memory", "context"].map(|name| tool(name).to_string());
    assert!(state.concat().len() < 2_800, "{} bytes", state.concat().len());
    assert_eq!(tool("todo")["inputSchema"]["properties"]["todos"]["items"]["type"], "object");
    assert_eq!(tool("exec")["inputSchema"]["required"], json!(["command"]));
    assert_eq!(tool("job")["inputSchema"]["properties"]["stream"]["enum"][1], "stderr");
    assert_eq!(tool("exec")["annotations"]["readOnlyHint"], false);
    assert_eq!(tool("read_file")["annotations"]["readOnlyHint"], true);
}

#[test]
fn arguments_are_taken_as_they_were_meant() {
    let lab = Lab::new();
    let arguments = json!({
        "command": "test -t 1 || echo $A $B $C",
        "env": r#"{"A": "a", "B": 2, "C": true}"#,
        "wait_ms": "90000",
        "timeout_ms": 90000.0,
        "tty": "False",
        "cwd": null,
    });
    assert_eq!(Mcp::start(&lab).call("exec", arguments).stdout(), "a 2 true");
}

#[test]
fn bad_arguments_are_named_and_nothing_runs() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    for (name, value, words) in [
        ("timeout", json!(5), "Did you mean `timeout_ms`?"),
        ("timeout_ms", json!(-1), "`timeout_ms` must be a whole number that is not negative"),
        ("wait_ms", json!("soon"), "`wait_ms` must be a whole number"),
        ("tty", json!("maybe"), "`tty` must be true or false"),
        ("stdin", json!(true), "`stdin` must be a string"),
        ("env", json!(["A=1"]), "`env` must be an object"),
        ("env", json!({"A=B": "1"}), "`A=B` in `env`"),
        ("env", json!({"A": "x".repeat(128 << 10)}), "under 128 KiB"),
        ("cwd", json!("nowhere"), "nowhere"),
    ] {
        mcp.call("exec", json!({"command": "touch ran", name: value})).refused(words);
    }
    mcp.call("exec", json!({})).refused("`command` is missing");
    mcp.call("job", json!({"action": "stop"})).refused("must be one of list, read");
    assert!(!lab.exists("ran"));
    mcp.exec("touch ran").stdout();
    assert!(lab.exists("ran"));
}

#[test]
fn the_server_outlives_bad_messages() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    mcp.send_line("{not json");
    mcp.send_line("[]");
    let unknown = mcp.request("tools/call", json!({"name": "shell"}));
    assert!(unknown["error"]["message"].as_str().unwrap().contains("The tools are exec"));
    assert_eq!(mcp.request("no/such", json!({}))["error"]["code"], -32601);
    let huge = json!({"path": "huge", "content": "x".repeat(17 << 20)});
    let refusal = mcp.request("tools/call", json!({"name": "write_file", "arguments": huge}));
    assert!(refusal["error"].is_object() && !lab.exists("huge"), "{refusal}");
    assert_eq!(mcp.exec("echo alive").stdout(), "alive");
}

#[test]
fn a_socket_or_a_file_serves_as_well_as_a_pipe() {
    let lab = Lab::new();
    let params = modern(json!({"name": "exec", "arguments": {"command": "echo hi"}}));
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    ours.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut command = lab.command(hotcell_binary());
    command.arg("mcp").stdin(OwnedFd::from(theirs.try_clone().unwrap()));
    let server = Process::spawn(command.stdout(OwnedFd::from(theirs)));
    writeln!(ours, "{request}").unwrap();
    let reply = BufReader::new(ours).lines().next().unwrap().unwrap();
    assert!(reply.contains(r#""stdout":"hi\n""#), "{reply}");
    server.finish().ok();

    let log = lab.root.join("replies");
    let mut command = lab.command(hotcell_binary());
    command.arg("mcp").stdin(std::process::Stdio::piped()).stdout(fs::File::create(&log).unwrap());
    let mut server = Process::spawn(&mut command);
    writeln!(server.stdin.as_mut().unwrap(), "{request}").unwrap();
    eventually("the reply is in the file", || lab.read(&log).contains(r#""stdout":"hi\n""#));
}

#[test]
fn a_waiting_call_reports_progress() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let arguments = json!({"command": "echo compiling; until [ -e go ]; do sleep .05; done"});
    let params = json!({"name": "exec", "arguments": arguments, "_meta": {"progressToken": "p"}});
    let id = mcp.send("tools/call", params);
    let progress = mcp.receive(|message| message["params"]["message"] == "job 1: compiling");
    assert_eq!(progress["method"], "notifications/progress");
    assert_eq!(progress["params"]["progressToken"], "p");
    lab.write("go", "");
    assert_eq!(mcp.answer(id).stdout(), "compiling");
}

#[test]
fn cancelling_a_call_ends_its_lease_alone() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let kept = mcp.background(&holder("kept"));
    let watching = mcp.begin("job", json!({"action": "wait", "job": kept, "wait_ms": 600_000}));
    let doomed = mcp.begin("exec", json!({"command": holder("doomed"), "wait_ms": 600_000}));
    await_holder(&lab, "kept");
    await_holder(&lab, "doomed");
    mcp.cancel(watching);
    mcp.cancel(doomed);
    eventually("the cancelled command is gone", || !is_held(&lab, "doomed"));
    assert_eq!(mcp.job("read", &kept, json!({}))["state"], "running");
    assert!(is_held(&lab, "kept"));
}

#[test]
fn the_cell_is_gone_when_the_server_has_left() {
    for (signal, status) in [(None, 0), (Some(Signal::TERM), 143), (Some(Signal::INT), 130)] {
        let lab = Lab::new();
        let mut mcp = Mcp::start(&lab);
        mcp.begin("exec", json!({"command": holder("lock"), "wait_ms": 600_000}));
        await_holder(&lab, "lock");
        assert!(is_held(&lab, "lock"));
        // Input stays open under a signal, so that it is the signal that ends the server.
        let _input = signal.and_then(|signal| {
            mcp.process.signal(signal);
            mcp.process.stdin.take()
        });
        assert_eq!(mcp.finish().status, status);
        assert!(!is_held(&lab, "lock"));
    }
}

#[test]
fn a_client_may_leave_before_it_speaks() {
    assert_eq!(Lab::new().hotcell(&["mcp"]).ok(), "");
}

#[test]
fn a_cell_that_cannot_start_says_why_and_is_tried_again() {
    let lab = Lab::new();
    lab.policy("no_such_key = 1\n");
    let mut mcp = Mcp::start(&lab);
    assert!(mcp.request("tools/list", json!({}))["result"]["tools"].is_array());
    mcp.exec("touch ran").refused("no_such_key");
    mcp.call("write_file", json!({"path": "ran", "content": ""})).refused("no_such_key");
    assert!(!lab.exists("ran"));
    lab.policy("");
    assert_eq!(mcp.exec("echo mended").stdout(), "mended");
}

#[test]
fn a_lost_cell_loses_its_jobs_and_starts_afresh() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let old = mcp.background("echo before; touch /tmp/mark; echo marked; sleep 600");
    assert_eq!(mcp.job("wait", &old, json!({"pattern": "marked"}))["matched"], true);
    let in_flight = mcp.begin("exec", json!({"command": holder("lock"), "wait_ms": 600_000}));
    await_holder(&lab, "lock");
    let hands = hands_of(mcp.process.id()).expect("the server has a cell");
    kill_process(Pid::from_raw(hands as i32).unwrap(), Signal::KILL).unwrap();
    assert_eq!(mcp.answer(in_flight).refused("was lost")["state"], "lost");
    let fresh = mcp.exec("test -e /tmp/mark || echo fresh");
    assert_eq!(fresh.notes("starts afresh").stdout(), "fresh");
    let kept = mcp.job("read", &old, json!({"offset": 0}));
    assert_eq!((&kept["state"], kept.string("stdout")), (&json!("lost"), "before\nmarked\n"));
}

#[test]
fn a_cell_that_ended_while_the_server_was_suspended_costs_no_call() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    let [monitor, hands] = mcp.monitor_and_hands();
    let is_in = |pid: u32, state: &str| {
        fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(state))
    };
    mcp.process.signal(Signal::STOP);
    eventually("the server is suspended", || is_in(mcp.process.id(), ") T "));
    let waiting = mcp.begin("exec", json!({"command": "echo resumed"}));
    // The hands leave by themselves when the heartbeat stops, but only after half a minute.
    kill_process(Pid::from_raw(hands as i32).unwrap(), Signal::KILL).unwrap();
    eventually("the monitor has closed the stream", || {
        fs::read_link(format!("/proc/{monitor}/fd/1")).is_ok_and(|output| output.ends_with("null"))
    });
    mcp.process.signal(Signal::CONT);
    assert_eq!(mcp.answer(waiting).notes("starts afresh").stdout(), "resumed");
}

#[test]
fn a_connection_has_its_own_folder_and_output_size() {
    let lab = Lab::new();
    lab.write("tasks/a/long", "line\n".repeat(1000));
    let mut mcp = Mcp::with_options(&lab, &["--cwd", "tasks/a", "--max-output", "1KiB"]);
    assert_eq!(mcp.exec("pwd").stdout(), lab.path("tasks/a").to_str().unwrap());
    let up = mcp.call("exec", json!({"command": "pwd", "cwd": ".."}));
    assert_eq!(up.stdout(), lab.path("tasks").to_str().unwrap());
    assert!((700..=1024).contains(&mcp.exec("cat long").stdout().len()));
    assert_eq!(mcp.call("read_file", json!({"path": "long"})).string("content").len(), 850);

    let mut lost = Mcp::with_options(&lab, &["--cwd", "tasks/b"]);
    lost.call("write_file", json!({"path": "a", "content": ""})).refused("tasks/b");
    assert!(!lab.exists("tasks/b"));
}

#[test]
fn call_prints_the_structured_result() {
    let lab = Lab::new();
    let ran = lab.hotcell(&["call", "exec", r#"{"command": "echo hi; exit 3"}"#]).json();
    assert_eq!((&ran["stdout"], &ran["exit_code"]), (&json!("hi\n"), &json!(3)));
    let left = lab.hotcell(&["call", "exec", r#"{"command": "sleep 600", "wait_ms": 0}"#]).json();
    assert!(left["notes"].to_string().contains("ended with this call"), "{left}");

    let failed = lab.hotcell(&["call", "read_file", r#"{"path": "missing"}"#]);
    failed.refused("missing: no such file");
    assert!(serde_json::from_str::<Value>(&failed.stdout).unwrap()["error"].is_string());
    lab.hotcell(&["call", "shell", "{}"]).refused("unknown tool `shell`");
    lab.hotcell(&["call", "exec", "{"]).refused("not JSON");
    lab.hotcell(&["call", "exec", "[]"]).refused("must be an object");
}
