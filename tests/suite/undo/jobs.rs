//! A bare undo beside a job, while which a person goes on editing.

use hotcell_tests::{Lab, Mcp};
use serde_json::json;

use super::{paths, tool, undo};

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
