//! A bare undo beside a job, while which a person goes on editing.

use hotcell_tests::{Lab, Mcp, eventually};
use serde_json::{Value, json};

use super::{GATE, checkpoints, paths, tool, undo};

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
                    tool(&mut mcp, "undo", None).notes("outside of any call").ok();
                } else {
                    undo(&lab);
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
fn what_a_long_command_does_is_its_calls_change_whether_or_not_anyone_waits() {
    let (lab, mut mcp) = after_a_good_call();
    let job = outlasting(&mut mcp, &format!("touch early; {GATE}; rm -r src"));
    eventually("it has begun", || lab.exists("early"));
    tool(&mut mcp, "create", None).ok();
    lab.host("printf mine >notes.md; touch go").ok();
    eventually("it is deleted", || !lab.exists("src"));
    mcp.job("wait", &job, json!({})).ok();
    assert_eq!(paths(&tool(&mut mcp, "undo", None).ok()["changed"]), ["early", "src", "src/draft"]);
    assert_eq!(lab.host("cat good.txt src/draft notes.md").ok(), "xwordsmine");
    assert_eq!(paths(&tool(&mut mcp, "undo", None).ok()["changed"]), ["good.txt"]);
}

#[test]
fn what_a_long_command_did_before_its_call_returned_is_that_calls_change() {
    let (lab, mut mcp) = after_a_good_call();
    mcp.call("exec", json!({"command": "rm -r src; sleep 600", "wait_ms": 3000})).ok();
    tool(&mut mcp, "undo", None).ok();
    assert_eq!(lab.host("cat good.txt src/draft").ok(), "xwords");
}

#[test]
fn a_server_that_outlasted_its_call_does_not_come_before_later_calls() {
    let (lab, mut mcp) = after_a_good_call();
    outlasting(&mut mcp, &format!("{GATE}; echo up >server.log; sleep 600"));
    mcp.exec("touch mistake").stdout();
    lab.write("go", "");
    eventually("the server has logged", || lab.exists("server.log"));
    assert_eq!(paths(&undo(&lab)["changed"]), ["mistake"]);
}

#[test]
fn a_jobs_change_is_undone_only_by_its_number() {
    let (lab, mut mcp) = after_a_good_call();
    let job = mcp.background(&format!("{GATE}; rm src/draft"));
    lab.host("echo mine >notes.md; touch go").ok();
    mcp.job("wait", &job, json!({})).ok();
    let by_job = checkpoints(&lab).into_iter().find(|it| it["work"][0]["tool"] == "job").unwrap();
    assert_eq!(paths(&tool(&mut mcp, "undo", None).ok()["changed"]), ["good.txt"]);
    tool(&mut mcp, "undo", None).refused("no change to undo");
    assert_eq!(
        paths(&tool(&mut mcp, "undo", by_job["id"].as_str()).ok()["changed"]),
        ["src/draft"]
    );
    assert_eq!(lab.host("cat src/draft notes.md").ok(), "wordsmine");
}

#[test]
fn a_server_that_a_call_left_running_is_no_conflict_in_its_own_log() {
    let (lab, mut mcp) = after_a_good_call();
    mcp.exec("exec >server.log; (while echo line; do sleep 0.02; done) &").stdout();
    let length = lab.read("server.log").len();
    eventually("it has logged more", || lab.read("server.log").len() > length);
    lab.hotcell(&["undo", "--yes"]).denied("--end-jobs");
    lab.hotcell(&["undo", "--yes", "--end-jobs"]).ok();
    assert!(!lab.exists("server.log") && lab.exists("good.txt"));
}

#[test]
fn a_bare_undo_takes_a_persons_edits_only_after_their_own_checkpoint() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    lab.write("notes.md", "mine");
    mcp.exec("true").stdout();
    lab.hotcell(&["undo", "--yes"]).refused("no change to undo");
    lab.hotcell(&["checkpoint"]).ok();
    lab.write("notes.md", "spoilt");
    undo(&lab);
    assert_eq!(lab.read("notes.md"), "mine");
}
