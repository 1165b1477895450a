//! Each budget, by default, by flag and by file.

use rustix::process::Signal;

use super::*;

#[test]
fn there_are_twenty_tasks_at_most_unless_more_are_allowed() {
    let first = "[[task]]\nid = 'a'\nprompt = 'A'\nverify = ['false']\n".to_owned();
    let tasks = (0..20).fold(first, |all, n| all + &task(&format!("t{n}"), &["a"])) + NO_SECOND_TRY;
    let lab = scripted("", &tasks);
    run(&lab, &[]).refused("there are 21 tasks, and the budget is 20");
    assert_prints(&run(&lab, &["--max-tasks=21"]), 1, &["0 of 21 tasks done"]);

    let two =
        r#"{"id":"a","prompt":"A","verify":["true"]},{"id":"b","prompt":"B","verify":["true"]}"#;
    let file = "outcome = 'Two'\nbudgets.tasks = 1";
    let lab = scripted(&format!(r#"split:*) echo '{{"tasks":[{two}]}}';;"#), file);
    run(&lab, &[]).refused("there are 2 tasks, and the budget is 1");
}

#[test]
fn a_task_gets_two_revisions_and_one_new_plan() {
    let tried = |options: &[&str]| {
        let lab = scripted("execute:*) echo gave up >&2; exit 1;;", &task("a", &[]));
        assert_prints(&run(&lab, options), 1, &["| gave up", "no revision or new plan is left"]);
        calls(&lab).replace(":a", "")
    };
    assert_eq!(tried(&[]), "plan execute execute execute plan execute");
    assert_eq!(tried(&["--max-revisions=1", "--max-replans=0"]), "plan execute execute");
    assert_eq!(tried(&["--max-revisions=0", "--max-replans=2"]), ["plan execute"; 3].join(" "));
}

#[test]
fn work_that_misses_the_outcome_is_planned_anew() {
    let lab = scripted("validate:a:1) fail 'beside the point';;", &task("a", &[]));
    assert_prints(&run(&lab, &[]), 0, &["a: plan (new plan 1 of 1)"]);
    assert_eq!(calls(&lab), ["plan:a execute:a review:a validate:a"; 2].join(" "));
    assert!(kept(&lab, "plan:a:2").contains("beside the point"));
    assert!(kept(&lab, "execute:a:2").contains("the way of plan:a:2"));
}

#[test]
fn a_step_is_ended_when_its_time_is_up() {
    let lab = scripted("plan:*) hang;;", &task("a", &[]));
    let texts = ["the agent ran over the step's 200ms", "plan got no usable reply in 2 tries"];
    assert_prints(&run(&lab, &["--step-time=200ms"]), 1, &texts);

    let tasks = task("a", &[]).replace("test -f a.txt", "sleep 600") + NO_SECOND_TRY;
    let lab = scripted("", &(tasks + "step_time = '5s'"));
    assert_prints(&run(&lab, &[]), 1, &["ran over the step's 5s", "a: rolled back"]);
    assert!(!lab.exists("a.txt"));
}

#[test]
fn a_run_whose_time_is_up_fails_its_task_and_skips_the_rest() {
    let lab = scripted("plan:*) hang;;", &(task("a", &[]) + &task("b", &[])));
    assert_prints(&run(&lab, &["--run-time=1s"]), 1, &["b: skipped: the run used up its 1s"]);
    assert!(!calls(&lab).contains("execute") && !calls(&lab).contains(":b"));
}

#[test]
fn what_was_used_before_a_crash_stays_used() {
    let lab = scripted("execute:a:2) hang;; execute:*) exit 1;;", &task("a", &[]));
    let options = ["--json", "--run-time=2m", "--max-revisions=1", "--max-replans=0"];
    let process = start_and_hang(&lab, &[&LOOP[..], &options].concat());
    eventually("the clock is recorded", || {
        let log = lab.hotcell(&["logs"]).ok();
        log.rsplit("event=step_started").next().unwrap().contains("event=progress")
    });
    process.signal(Signal::KILL);
    let before = events(&process.finish()).pop().unwrap()["used_ms"].as_u64().unwrap();
    let resumed = lab.hotcell(&["resume", "--json"]);
    assert!(before >= 1000 && events(&resumed)[0]["used_ms"].as_u64() >= Some(before));
    assert_eq!(standings(&resumed), "a=failed");
    assert_eq!(calls(&lab), "plan:a execute:a execute:a execute:a");
}
