//! What gets on the record, and what never does.

use std::io::{BufRead, BufReader};

use hotcell_tests::{Lab, Lasting, Mcp, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{assert_sound, database, events, folder, latest, of_kind, runs};

#[test]
fn a_run_has_its_workspace_backend_policy_command_and_exit() {
    let lab = Lab::new();
    assert_eq!(lab.hotcell(&["runs"]).ok(), "No runs.");
    lab.hotcell(&["logs"]).refused("has no runs");
    assert_eq!(lab.cell("exit 3").status, 3);

    let [run] = &runs(&lab)[..] else { panic!("{:?}", runs(&lab)) };
    let digest = &lab.hotcell(&["policy", "show", "--json"]).json()["digest"];
    assert_eq!(run["workspace"], json!(lab.workspace));
    assert_eq!([&run["kind"], &run["backend"], &run["state"]], ["run", "native", "ended"]);
    assert_eq!(run["policies"], json!([digest]));
    let kinds: Vec<_> = events(&lab).iter().map(|event| event["kind"].clone()).collect();
    assert_eq!(kinds, ["start", "launch", "command", "exit", "end"]);
    assert_eq!(of_kind(&lab, "exit")[0]["exit_code"], 3);
    assert!(lab.hotcell(&["runs"]).ok().contains("bash -c 'exit 3'"));
    assert!(lab.hotcell(&["logs"]).ok().contains("exit_code=3"));

    let db = database(&lab);
    let mode: String = db.pragma_query_value(None, "journal_mode", |row| row.get(0)).unwrap();
    let count: u32 = db.query_row("SELECT count(*) FROM events", [], |row| row.get(0)).unwrap();
    assert_eq!((mode.as_str(), count), ("wal", 5));
    assert_sound(&lab);
}

#[test]
fn a_run_is_the_workspaces_latest_or_named_by_a_prefix() {
    let lab = Lab::new();
    lab.cell("true first").ok();
    let first = latest(&lab);
    lab.cell("true second").ok();
    lab.write("~/other/file", "");
    lab.hotcell(&["run", "--workspace", "../other", "--", "true", "third"]).ok();
    assert!(lab.hotcell(&["logs"]).ok().contains("second"));
    assert!(lab.hotcell(&["logs", &first[..8]]).ok().contains("first"));
    assert!(lab.hotcell(&["logs", "--workspace", "../other"]).ok().contains("third"));
    lab.hotcell(&["logs", "%"]).refused("there is no run `%`");
    assert_eq!(runs(&lab).len(), 2);
    assert_eq!(lab.hotcell(&["runs", "--all"]).ok().lines().count(), 1 + 3);
    assert_eq!(lab.hotcell(&["runs", "-n", "1"]).says("1 older run").ok().lines().count(), 2);

    database(&lab).execute("UPDATE runs SET id = 'aa' || substr(id, 3)", []).unwrap();
    lab.hotcell(&["logs", "aa"]).refused("begins 3 runs");
}

#[test]
fn calls_are_recorded_without_the_content_of_files() {
    let lab = Lab::new();
    let mut server = Mcp::start(&lab);
    server.call("write_file", json!({"path": "a", "content": "marmalade\n"})).ok();
    server.call("read_file", json!({"path": "a"})).ok();
    server.call("edit_file", json!({"path": "a", "old": "marmalades", "new": "x"})).refused("a");
    server.call("write_file", json!({"path": "a", "text": "marmalade"})).refused("bad arguments");
    let cat = json!({"command": "cat a -", "stdin": "marmalade", "env": {"JAM": "marmalade"}});
    server.call("exec", cat).ok();
    server.exec(&format!("true {}", "x".repeat(100_000))).ok();
    server.finish().ok();

    let calls = of_kind(&lab, "call");
    assert_eq!(calls.len(), 6);
    assert_eq!(calls[0]["arguments"], json!({"path": "a", "content": {"bytes": 10}}));
    let failed: Vec<_> = calls.iter().map(|call| call["error"].is_string()).collect();
    assert_eq!(failed, [false, false, true, true, false, false]);
    assert_eq!(calls[4]["arguments"]["env"], json!(["JAM"]));
    assert_eq!(calls[4]["result"]["job"], of_kind(&lab, "command")[0]["job"]);
    assert!(calls[5].to_string().len() < 17 << 10);
    assert!(!lab.hotcell(&["logs", "--json"]).ok().contains("marmalade"));
}

#[test]
fn a_refusal_of_the_network_is_recorded_once_and_a_note_on_checkpoints_is_none() {
    let lab = Lab::new();
    let mut server = Mcp::start(&lab);
    server.exec("truncate -s 9G large").notes("Checkpoints leave out");
    server.exec("curl -sS no.test").notes("no.test");
    server.finish().ok();
    let refusals = of_kind(&lab, "refusal");
    assert!(!refusals.is_empty());
    assert!(refusals.iter().all(|it| it["destination"] == "no.test"), "{refusals:?}");
}

#[test]
fn limits_refusals_and_proposals_are_recorded() {
    let lab = Lab::new();
    lab.write(".env", "A=1\n");
    lab.policy("[limits]\ntmp = '1MiB'\n[roles.narrow]\ncommands = ['true']\n");
    let mut server = Mcp::start(&lab);
    server.call("exec", json!({"command": "sleep 600", "timeout_ms": 50}));
    server.call("read_file", json!({"path": ".env"})).refused(".env");
    server.exec("cat .env");
    server.exec("echo x >.envrc");
    server.exec("head -c 2M /dev/zero >/tmp/large");
    server.finish().ok();
    let limits: Vec<_> = of_kind(&lab, "limit").iter().map(|it| it["limit"].clone()).collect();
    assert_eq!(limits, ["time", "tmp"]);
    assert_eq!(of_kind(&lab, "exit")[0]["state"], "timed_out");
    let refusals = of_kind(&lab, "refusal");
    assert!(refusals.iter().all(|it| it["why"].to_string().contains(".env is private")));
    assert_eq!(refusals.len(), 2, "{refusals:?}");
    assert_eq!(of_kind(&lab, "proposal")[0]["id"], lab.proposal(".envrc").id);

    lab.hotcell(&["run", "--role", "narrow", "--", "false"]).refused("narrow");
    assert!(of_kind(&lab, "refusal")[0]["why"].to_string().contains("narrow"));
    assert_eq!(lab.hotcell(&["run", "--", "no-such-program"]).status, 127);
    assert!(of_kind(&lab, "command")[0]["error"].is_string());
}

#[test]
fn credentials_reach_no_file_of_the_record() {
    let lab = Lab::new();
    let token = format!("ghp_{}", "Zq7".repeat(12));
    let line = format!("true visible {token} --password Zq7Zq7 https://me:Zq7Zq7@forge.test/");
    lab.cell(&line).ok();
    lab.hotcell(&["run", "--", "true", "visible", "--token", "two Zq7Zq7"]).ok();
    lab.hotcell(&["call", "exec", &json!({"command": line}).to_string()]).ok();
    let holds =
        |word: &str| lab.host(&format!("grep -raq {word} {}", folder(&lab).display())).status;
    assert_eq!((holds("visible"), holds("Zq7Zq7")), (0, 1));
    assert!(lab.hotcell(&["logs"]).ok().contains("visible [redacted] --password [redacted]"));
    assert_eq!((holds("visible"), holds("Zq7Zq7")), (0, 1));
}

#[test]
fn the_record_is_the_owners_alone_and_out_of_a_cells_reach() {
    let lab = Lab::new();
    let (hotcell, record) = (hotcell_tests::hotcell_binary(), folder(&lab));
    let (hotcell, record) = (hotcell.display(), record.display());
    lab.host(&format!("umask 0; {hotcell} run -- true; {hotcell} runs; {hotcell} run -- true"))
        .ok();
    assert_eq!(lab.host(&format!("find {record} -perm /077")).ok(), "");
    lab.write("~/.local/state/beside", "seen");
    lab.policy("[[mount]]\nhost = '~/.local/state'\nguest = '/state'\n");
    assert_eq!(lab.cell("cat /state/beside").ok(), "seen");
    assert_ne!(lab.cell("cat /state/hotcell/runs/runs.db").status, 0);

    lab.host(&format!("chmod 644 {record}/runs.db")).ok();
    super::assert_found(&lab, &[], "its mode is 644");
    assert!(lab.hotcell(&["verify", "--repair"]).ok().contains("(repaired)"));
    assert_sound(&lab);
}

#[test]
fn text_from_a_cell_cannot_drive_the_terminal_that_shows_the_record() {
    let lab = Lab::new();
    let command = "touch '\u{1b}[2J\u{9b}\u{202e}\nmark'";
    lab.hotcell(&["call", "exec", &json!({"command": command}).to_string()]).ok();
    for shown in ["runs", "logs", "artifacts", "artifacts --tree", "artifacts --path"] {
        let text = lab.hotcell(&shown.split(' ').collect::<Vec<_>>()).ok();
        assert!(text.contains("mark") && !text.contains("\nmark"), "{text}");
        assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{text:?}");
    }
}

#[test]
fn a_lasting_cell_is_one_run_which_can_be_followed_to_its_end() {
    let lab = Lasting::up(Lab::new());
    eventually("it is listed", || runs(&lab).first().is_some_and(|run| run["state"] == "running"));
    let mut follower = lab.start(&["logs", "--follow", "--json"]);
    let lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut events = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(events.next().unwrap()["fields"]["kind"], "lasting");
    lab.exec("true one").ok();
    assert!(events.any(|event| event["fields"]["argv"][2] == "true one"));
    lab.call("list_dir", json!({}));
    assert!(events.any(|event| event["fields"]["tool"] == "list_dir"));
    assert_sound(&lab);
    lab.hotcell(&["down"]).ok();
    assert_eq!(events.last().unwrap()["kind"], "end");
    follower.finish().ok();
    assert_eq!(runs(&lab).len(), 1);
    assert_eq!(lab.hotcell(&["logs", "--follow"]).ok(), lab.hotcell(&["logs"]).ok());
}

#[test]
fn a_relaunch_is_an_event_of_the_same_run_and_the_doctors_cells_are_no_runs() {
    let lab = Lab::new();
    lab.hotcell(&["doctor"]);
    assert_eq!(lab.hotcell(&["runs", "--all"]).ok(), "No runs.");
    let mut server = Mcp::start(&lab);
    server.exec("true").ok();
    lab.policy("[env]\nset = { SECOND = 'yes' }\n");
    let brain = server.process.id();
    let threads = std::fs::read_dir(format!("/proc/{brain}/task")).unwrap().flatten();
    let children = threads.flat_map(|it| std::fs::read_to_string(it.path().join("children")));
    let monitor = children.collect::<String>().trim().parse().unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_raw(monitor).unwrap(), Signal::KILL)
        .unwrap();
    eventually("the cell is new", || server.exec("echo $SECOND")["stdout"] == "yes\n");
    server.finish().ok();
    assert_eq!((of_kind(&lab, "lost").len(), of_kind(&lab, "launch").len()), (1, 2));
    let [run] = &runs(&lab)[..] else { panic!("{:?}", runs(&lab)) };
    assert_eq!(run["policies"].as_array().unwrap().len(), 2);
}
