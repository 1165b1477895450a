//! A SIGKILL at every transition, and then a resume.
//!
//! The loop prints each transition once it is recorded, and acts on it only then. Its output here
//! is a pipe that holds one write, so the test decides at which transition it stands still.

use std::fs::File;
use std::io::{Read, Write};

use hotcell_tests::hotcell_binary;
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};
use rustix::process::Signal;

use super::*;

const SPLIT: &str = r#"split:*) echo '{"tasks": [{"id": "a", "prompt": "A", "verify": ["test -f a.txt"]},
    {"id": "b", "prompt": "B", "verify": ["true"]}, {"id": "c", "prompt": "C", "needs": ["b"], "verify": ["true"]}]}';;
    plan:b:1) echo no;;
    execute:b:*) echo half >>README; exit 1;;"#;

/// Returns the last transition on the record.
fn kill_at(lab: &Lab, n: usize) -> Value {
    let (reader, writer) = pipe_with(PipeFlags::DIRECT | PipeFlags::CLOEXEC).unwrap();
    fcntl_setpipe_size(&writer, 1).unwrap();
    let (mut reader, mut writer) = (File::from(reader), File::from(writer));
    writer.write_all(b"full").unwrap();
    let process =
        Process::spawn(lab.command(hotcell_binary()).args(LOOP).arg("--json").stdout(writer));
    for _ in 1..n {
        assert!(reader.read(&mut [0; 4096]).unwrap() > 0);
    }
    let mut recorded = Vec::new();
    eventually("the transition is recorded", || {
        let spools =
            fs::read_dir(lab.path("~/.local/state/hotcell/runs/spool")).into_iter().flatten();
        let text: String = spools.flatten().flat_map(|it| fs::read_to_string(it.path())).collect();
        let bodies =
            text.lines().filter_map(|line| serde_json::from_str::<Value>(line.get(65..)?).ok());
        recorded = bodies.filter(|body| body["fields"]["n"].is_u64()).collect();
        recorded.len() >= n
    });
    process.signal(Signal::KILL);
    assert_eq!((process.finish().status, recorded.len()), (-9, n));
    recorded.pop().unwrap()["fields"].take()
}

/// Each loop must come to just what one that was never killed does.
fn kill_everywhere(make: impl Fn() -> Lab + Sync, wanted: &str, kinds: usize) {
    let result = |lab: &Lab, outcome: &Outcome| {
        let files = lab.host("grep -r '' --exclude-dir=.git --exclude=agent.sh . | sort").ok();
        let artifacts = events(outcome).pop().map(|mut summary| summary["artifacts"].take());
        (outcome.status, standings(outcome), calls(lab), files, artifacts)
    };
    let lab = make();
    let outcome = run(&lab, &["--json"]);
    let whole = result(&lab, &outcome);
    assert_eq!(whole.1, wanted, "{outcome:#?}");
    let mut transitions = events(&outcome);
    // A slow machine records more of the latter.
    transitions.retain(|it| it["event"] != "summary" && it["event"] != "progress");
    let seen: std::collections::BTreeSet<_> =
        transitions.iter().map(|it| it["event"].as_str()).collect();
    assert_eq!(seen.len(), kinds, "{seen:?}");
    let each = |n| {
        let lab = make();
        let last = kill_at(&lab, n);
        let resumed = lab.hotcell(&["resume", "--json"]);
        if last["event"] != "progress" {
            assert_eq!(result(&lab, &resumed), whole, "killed at {last}: {resumed:#?}");
        }
    };
    std::thread::scope(|scope| {
        for first in 1..=3 {
            let (each, count) = (&each, transitions.len());
            scope.spawn(move || (first..=count).step_by(3).for_each(each));
        }
    });
}

#[test]
fn a_kill_at_any_transition_of_tasks_that_pass_fail_and_are_skipped_changes_nothing() {
    let file = "outcome = 'Three'\n[budgets]\nrevisions = 1\nreplans = 0";
    kill_everywhere(|| scripted(SPLIT, file), "a=done b=failed c=skipped", 10);
}

#[test]
fn a_kill_at_any_transition_up_to_a_delivery_repeats_no_command() {
    let file = task("a", &[]) + "[deliver]\nrun = ['echo pushed >>sent', 'echo opened >>sent']";
    kill_everywhere(|| scripted("", &file), "a=done", 6);
}
