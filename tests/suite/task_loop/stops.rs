//! A loop that is stopped in the middle of a step, and what happens until it is resumed.

use hotcell_tests::repository;
use rustix::process::Signal;

use super::*;

#[test]
fn a_second_loop_is_refused_until_the_first_is_dead() {
    let cases = "execute:a:1) find ~ /run /tmp . -name 'loop.lock' >~/found; hang;;";
    let lab = scripted(cases, &task("a", &[]));
    let first = start_and_hang(&lab, &LOOP);
    assert!(in_home(&lab, "../loop.lock").unwrap().exists() && kept(&lab, "found").is_empty());
    run(&lab, &[]).refused("another loop is working on").says(", as run ");
    lab.hotcell(&["resume"]).refused("another loop is working on");
    first.signal(Signal::KILL);
    first.finish();
    run(&lab, &[]).ok();
}

#[test]
fn a_resume_can_be_killed_and_resumed_by_the_first_id_from_anywhere() {
    let cases = "execute:b:1) touch /tmp/old; hang;; execute:b:2) [ -e /tmp/old ] || touch b.txt; hang;;\n\
        execute:b:3) ;;";
    let lab = scripted(cases, &(task("a", &[]) + &task("b", &["a"])));
    let first = start_and_hang(&lab, &[&LOOP[..], &["--json"]].concat());
    first.signal(Signal::KILL);
    let id = events(&first.finish())[0]["run"].as_str().unwrap().to_owned();
    fs::remove_file(lab.path("~/tasks.toml")).unwrap();
    let second = start_and_hang(&lab, &["resume", &id]);
    second.signal(Signal::KILL);
    second.finish();

    let resume = || lab.hotcell(&["resume", &id[..8], "--workspace", "/usr"]);
    assert_prints(&resume(), 0, &["resumed: 1 of 2 tasks done", "added a.txt\n  added b.txt"]);
    assert!(kept(&lab, "execute:b:3").contains("was interrupted"));
    lab.hotcell(&["gc", "--max-size", "1"]).ok();
    resume().says("the loop has finished").ok();
    assert_eq!(
        calls(&lab),
        "plan:a execute:a review:a validate:a plan:b execute:b execute:b execute:b review:b validate:b"
    );
}

#[test]
fn no_rollback_takes_what_a_person_edited_before_the_resume() {
    let cases = "execute:a:1) mkdir d; echo agent | tee d/early README; hang;;\n\
        execute:a:2) echo agent | tee -a d/late d/mine README; touch gone;;";
    for signal in [Signal::INT, Signal::KILL] {
        let lab = scripted(cases, &(task("a", &[]) + NO_SECOND_TRY));
        lab.write("gone", "");
        let process = start_and_hang(&lab, &[&LOOP[..], &["--run-time=2m"]].concat());
        eventually("a checkpoint of the half-done work is on the record", || {
            let listed = lab.hotcell(&["checkpoint", "list", "--json"]).json();
            let last = listed["checkpoints"].as_array().unwrap().last().unwrap().clone();
            let told = format!("checkpoint={} event=progress", last["id"].as_str().unwrap());
            signal == Signal::INT
                || last["size"] == total_size(&lab) && lab.hotcell(&["logs"]).ok().contains(&told)
        });
        process.signal(signal);
        process.finish();
        lab.host("echo person >d/mine; echo person >notes; rm gone").ok();

        assert_prints(&lab.hotcell(&["resume"]), 1, &["to be writing: d/mine, gone, notes"]);
        assert_eq!(lab.host("ls d; cat d/mine notes README").ok(), "mine\nperson\nperson\nread me");
        assert!(!lab.exists("gone"));
    }
}

fn total_size(lab: &Lab) -> usize {
    ["agent.sh", "README", "d/early"].iter().map(|name| lab.read(name).len()).sum()
}

#[test]
fn what_is_no_loop_is_not_resumed() {
    let lab = Lab::new();
    lab.hotcell(&["resume"]).refused("has had no loop");
    lab.hotcell(&["resume", "abc"]).refused("there is no run `abc`");
    lab.cell("true").ok();
    let id = lab.hotcell(&["runs", "--json"]).json()["runs"][0]["id"].take();
    lab.hotcell(&["resume", id.as_str().unwrap()]).refused("is no loop");
}

/// The sample has no workspace, so its transitions are chained again behind a start that has ours.
#[test]
fn the_stored_sample_is_resumed() {
    use sha2::{Digest, Sha256};
    let (lab, id) = (scripted("", ""), "0123456789ab");
    let sample = fs::read_to_string(repository().join("tests/samples/loop-v1.jsonl")).unwrap();
    let start = serde_json::json!({"kind": "loop", "resumable": true, "workspace": lab.workspace});
    let transitions = sample.lines().map(|line| ("loop", serde_json::from_str(line).unwrap()));
    let (mut spool, mut hash) = ("hotcell-run 1 open\n".to_owned(), id.to_owned());
    for (seq, (kind, fields)) in (1..).zip([("start", start)].into_iter().chain(transitions)) {
        let body = serde_json::json!({"fields": fields, "kind": kind, "seq": seq, "time": 4_000_000_000_000_u64});
        hash = Sha256::digest(format!("{hash}\n{body}"))
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        spool += &format!("{hash} {body}\n");
    }
    lab.write(format!("~/.local/state/hotcell/runs/spool/{id}"), spool);
    let resumed = lab.hotcell(&["resume", id, "--json"]);
    assert_eq!(standings(&resumed), "a=done b=failed c=skipped d=done");
    assert_eq!(calls(&lab), "plan:d execute:d review:d validate:d");
}
