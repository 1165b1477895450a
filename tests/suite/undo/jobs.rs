//! A bare undo beside a job, while which a person goes on editing.

use hotcell_tests::{Lab, Mcp, eventually};
use serde_json::{Value, json};

use super::{checkpoints, paths, tool, undo, why};

/// Goes on once a person has made `go`, which checkpoints leave out.
const GATE: &str = "until [ -e go ]; do sleep 0.02; done";

/// With a file to lose, and an earlier call's change that must stay.
fn after_a_good_call() -> (Lab, Mcp) {
    let lab = Lab::new();
    lab.write(".gitignore", "go\n");
    lab.write("src/draft", "words");
    let mut mcp = Mcp::start(&lab);
    mcp.call("write_file", json!({"path": "good.txt", "content": "x"})).ok();
    (lab, mcp)
}

fn outlasting(mcp: &mut Mcp, line: &str) -> Value {
    mcp.call("exec", json!({"command": line, "wait_ms": 1})).ok()["job"].clone()
}

fn last_id(lab: &Lab) -> String {
    checkpoints(lab).pop().unwrap()["id"].as_str().unwrap().to_owned()
}

#[test]
fn a_bare_undo_takes_the_calls_change_and_keeps_what_a_person_wrote_beside_a_job() {
    let jobs = [
        json!({"command": "sleep 600", "background": true}),
        json!({"command": "sleep 600", "wait_ms": 1}),
        json!({"command": "sleep 600 &"}),
    ];
    for lab in [Lab::with_repository()].into_iter().chain(Lab::on_engine("docker")) {
        let mut mcp = Mcp::start(&lab);
        for (start, has_ended) in jobs.iter().flat_map(|job| [(job, false), (job, true)]) {
            for by_tool in [true, false] {
                let job = mcp.call("exec", start.clone()).ok()["job"].clone();
                mcp.call("write_file", json!({"path": "mistake.txt", "content": "x"})).ok();
                let notes = format!("{start} {has_ended} {by_tool}");
                lab.write("notes.md", &notes);
                if has_ended {
                    mcp.job("kill", &job, json!({})).ok();
                }
                if by_tool {
                    tool(&mut mcp, "undo", None).notes("by a job or by a person").ok();
                } else {
                    lab.hotcell(&["undo", "--yes"]).says("by a job or by a person").ok();
                }
                assert!(!lab.exists("mistake.txt") && lab.read("notes.md") == notes, "{notes}");
                mcp.job("kill", &job, json!({}));
            }
        }
        tool(&mut mcp, "undo", None).refused("no change to undo");
        lab.hotcell(&["undo", "--yes"]).refused("no change to undo");
        mcp.finish();
    }
}

#[test]
fn what_a_command_did_before_it_left_a_job_running_is_its_calls_change() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("touch made; sleep 600 &").stdout();
    lab.write("notes.md", "mine");
    assert_eq!(paths(&undo(&lab)["changed"]), ["made"]);
    assert!(lab.exists("notes.md"));
}

#[test]
fn a_checkpoint_in_the_middle_of_a_call_leaves_the_change_that_calls() {
    let (lab, mut mcp) = after_a_good_call();
    let line = format!("rm -r src; {GATE}");
    let call = mcp.begin("exec", json!({"command": line}));
    eventually("it is deleted", || !lab.exists("src"));
    mcp.exec("true").stdout();
    lab.write("go", "");
    mcp.answer(call).ok();
    tool(&mut mcp, "undo", None).ok();
    assert_eq!(lab.host("cat good.txt src/draft && rm go").ok(), "xwords");
    mcp.finish();

    let run = lab.start(&["run", "--checkpoint", "--", "sh", "-c", &line]);
    eventually("it is deleted", || !lab.exists("src"));
    lab.hotcell(&["diff"]).ok();
    lab.write("go", "");
    run.finish().ok();
    undo(&lab);
    assert_eq!(lab.host("cat good.txt src/draft").ok(), "xwords");
}

#[test]
fn what_a_long_command_does_while_a_call_waits_for_it_is_a_calls_change() {
    let (lab, mut mcp) = after_a_good_call();
    let job = outlasting(&mut mcp, &format!("{GATE}; rm -r src"));
    let before = last_id(&lab);
    lab.write("notes.md", "mine");
    let call = mcp.begin("job", json!({"action": "wait", "job": job}));
    eventually("the wait has set the person's edit apart", || last_id(&lab) != before);
    lab.write("go", "");
    mcp.answer(call).ok();
    tool(&mut mcp, "undo", None).ok();
    assert_eq!(lab.host("cat good.txt src/draft notes.md").ok(), "xwordsmine");
}

#[test]
fn what_a_long_command_did_before_its_call_returned_is_that_calls_change() {
    let (lab, mut mcp) = after_a_good_call();
    mcp.call("exec", json!({"command": "rm -r src; sleep 600", "wait_ms": 3000})).ok();
    tool(&mut mcp, "undo", None).ok();
    assert_eq!(lab.host("cat good.txt src/draft").ok(), "xwords");
}

#[test]
fn a_bare_undo_does_not_pass_over_what_the_last_command_may_have_done_unwatched() {
    let (lab, mut mcp) = after_a_good_call();
    let good = last_id(&lab);
    let job = outlasting(&mut mcp, &format!("{GATE}; rm -r src"));
    lab.write("go", "");
    eventually("it is deleted", || !lab.exists("src"));
    mcp.job("wait", &job, json!({})).ok();
    let shown = tool(&mut mcp, "diff", None);
    let late = shown.string("id");
    let both = format!("either change {late} or change {good}");
    tool(&mut mcp, "undo", None).refused(&both);
    lab.hotcell(&["undo", "--yes"]).refused(&both);
    tool(&mut mcp, "undo", Some(late)).notes(&format!("`hotcell undo {late}`"));
    lab.hotcell(&["undo", "--yes", late]).ok();
    assert_eq!(lab.host("cat good.txt src/draft").ok(), "xwords");
    assert_eq!(paths(&tool(&mut mcp, "undo", None).ok()["changed"]), ["good.txt"]);
}

#[test]
fn a_restore_says_how_a_person_brings_back_what_a_job_may_have_deleted() {
    let (lab, mut mcp) = after_a_good_call();
    let good = last_id(&lab);
    let job = mcp.background(&format!("{GATE}; rm src/draft"));
    lab.write("go", "");
    mcp.job("wait", &job, json!({})).ok();
    let late = last_id(&lab);
    let restored = tool(&mut mcp, "restore", Some(&good));
    restored.notes(&format!("`hotcell undo {late}`"));
    assert_eq!(why(&restored.fields, "src/draft"), Some("deleted"));
    lab.hotcell(&["undo", "--yes", &late]).ok();
    assert_eq!(lab.read("src/draft"), "words");
}
