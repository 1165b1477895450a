//! An agent reaches only the history of its own cell. A person reaches all of it.

use hotcell_tests::{Lab, Lasting, Mcp};
use serde_json::json;

use super::{change, checkpoints, paths, tool, why};

/// Tries each way to every checkpoint.
#[track_caller]
fn assert_out_of_reach(lab: &Lab, mcp: &mut Mcp, words: &str) {
    let ids = checkpoints(lab).into_iter().map(|it| it["id"].as_str().map(str::to_owned));
    let ids: Vec<_> = [None, Some("early".into())].into_iter().chain(ids).collect();
    for action in ["list", "diff", "undo", "restore"] {
        for id in &ids {
            let answer = format!("{:?}", tool(mcp, action, id.as_deref()));
            let is_there = lab.host(&format!("grep -rs --exclude-dir=.git {words} .")).stdout;
            assert!(!answer.contains(words) && is_there.is_empty(), "{action} {id:?}: {answer}");
        }
    }
}

#[test]
fn a_later_cell_reaches_no_earlier_checkpoint() {
    for lab in [Lab::with_repository()].into_iter().chain(Lab::on_engine("docker")) {
        lab.write("diary", "hunter2");
        lab.write("edited", "hunter2");
        lab.hotcell(&["checkpoint", "--label", "early"]).ok();
        change(&lab, "echo earlier >other # hunter2");
        lab.host("rm diary; echo clean >edited").ok();
        // The first of these takes the checkpoint that ends the deletion, and the second finds it.
        for _ in 0..2 {
            let mut mcp = Mcp::start(&lab);
            assert!(tool(&mut mcp, "diff", None).ok().text.contains("0 paths"));
            tool(&mut mcp, "undo", None).refused("no change to undo");
            tool(&mut mcp, "restore", Some("early")).refused("this cell has no checkpoint early");
            assert_out_of_reach(&lab, &mut mcp, "hunter2");
            mcp.exec("rm other").stdout();
            assert!(tool(&mut mcp, "diff", None).text.contains("-earlier"));
            assert_eq!(paths(&tool(&mut mcp, "undo", None).ok()["changed"]), ["other"]);
            mcp.finish();
        }
        lab.hotcell(&["restore", "--yes", "early"]).ok();
        assert_eq!(lab.read("diary"), "hunter2");
    }
}

#[test]
fn what_a_person_deletes_or_makes_private_between_calls_is_out_of_reach() {
    for (beside_a_job, withdrawal) in
        [(false, "rm diary"), (true, "rm diary"), (false, "mv diary .env.old && rm .env.old")]
    {
        let lab = Lab::new();
        lab.write("old-name", "hunter2");
        lab.write("source", "one\n");
        let mut mcp = Mcp::start(&lab);
        let start = mcp.call("checkpoint", json!({"action": "create", "label": "early"}));
        mcp.exec("mv old-name diary && rm source").stdout();
        if beside_a_job {
            mcp.background("sleep 600");
        }
        lab.host(withdrawal).ok();
        assert!(tool(&mut mcp, "diff", None).text.contains("-one"));
        let restored = tool(&mut mcp, "restore", Some(start.string("id")));
        assert_eq!(paths(&restored.ok()["changed"]), ["source"]);
        assert_eq!(why(&restored.fields, "old-name"), Some("deleted"));
        assert_out_of_reach(&lab, &mut mcp, "hunter2");
        lab.hotcell(&["restore", "--yes", "early"]).ok();
        assert_eq!(lab.read("old-name"), "hunter2");
    }
}

#[test]
fn a_file_that_a_person_renames_to_a_private_name_is_out_of_reach() {
    let lab = Lab::new();
    lab.write("keys", "hunter2");
    lab.write("plain", "words");
    let mut mcp = Mcp::start(&lab);
    let start = tool(&mut mcp, "create", None);
    lab.host("mv keys .env && mv plain renamed").ok();
    let shown = tool(&mut mcp, "diff", Some(start.string("id")));
    assert_eq!(paths(&shown["changed"]), ["plain", "renamed"]);
    tool(&mut mcp, "restore", Some(start.string("id"))).ok();
    assert_eq!(lab.host("ls -A").ok(), ".env\nplain");
}

#[test]
fn a_lasting_cell_keeps_its_history_through_clients_and_a_relaunch_and_apart_from_other_cells() {
    let lab = Lasting::up(Lab::new());
    lab.call("exec", json!({"command": "echo ours >ours"}));
    lab.policy("env.set.A = 'b'");
    lab.hotcell(&["reload"]).ok();
    change(&lab, "echo theirs >theirs");
    let theirs = checkpoints(&lab).pop().unwrap();
    let mut mcp = Mcp::with_options(&lab, &["--cell", "project"]);
    assert!(!tool(&mut mcp, "list", None).ok().text.contains("theirs"));
    tool(&mut mcp, "undo", theirs["id"].as_str()).refused("this cell has no checkpoint");
    assert_eq!(paths(&tool(&mut mcp, "undo", None).ok()["changed"]), ["ours"]);
    assert_eq!(lab.host("ls").ok(), "theirs");
}

#[test]
fn a_series_of_single_calls_is_told_the_way_on() {
    let lab = Lab::new();
    lab.hotcell(&["call", "checkpoint", r#"{"action": "create", "label": "early"}"#]).ok();
    lab.hotcell(&["call", "exec", r#"{"command": "touch made"}"#]).ok();
    for arguments in [r#"{"action": "undo"}"#, r#"{"action": "restore", "id": "early"}"#] {
        let said = lab.hotcell(&["call", "checkpoint", arguments]);
        let said = format!("{}{}", said.stdout, said.stderr);
        assert!(said.contains("`--cell NAME`") && said.contains("`hotcell undo`"), "{said}");
    }
    assert_eq!(paths(&super::undo(&lab)["changed"]), ["made"]);
}

#[test]
fn an_ignored_file_that_a_person_deletes_is_out_of_reach() {
    let lab = Lab::new();
    lab.write(".gitignore", "diary\n");
    lab.write("diary", "hunter2\n");
    let mut mcp = Mcp::start(&lab);
    mcp.exec("echo more >>diary").stdout();
    assert!(tool(&mut mcp, "diff", None).text.contains("hunter2"));
    lab.host("rm diary").ok();
    assert_out_of_reach(&lab, &mut mcp, "hunter2");
}
