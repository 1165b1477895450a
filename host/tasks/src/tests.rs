use std::time::Duration;

use proptest::prelude::*;
use serde_json::json;

use super::graph::{self, LONGEST_TEXT};
use super::state::Next;
use super::*;

fn task(id: &str, needs: &[&str]) -> Task {
    let needs = needs.iter().map(|&need| need.to_owned()).collect();
    Task { id: id.into(), prompt: "do it".into(), needs, verify: vec!["true".into()] }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: anyhow::Result<T>, words: &str) {
    let error = format!("{:#}", result.unwrap_err());
    assert!(error.contains(words), "{error}");
}

fn apply(state: &mut State, transition: Transition) {
    state
        .apply(&Entry { version: 1, n: state.count + 1, used_ms: 0, redacted: false, transition })
        .unwrap();
}

#[test]
fn a_cycle_is_named_without_what_leads_to_it() {
    let tasks = [task("a", &["b"]), task("b", &["ok", "c"]), task("c", &["b"]), task("ok", &[])];
    assert_refused(graph::check(&tasks, 20), "cycle: b needs c needs b");
    assert_refused(graph::check(&[task("a", &["a"])], 20), "cycle: a needs a");
    let diamond = [task("d", &["b", "c"]), task("b", &["a"]), task("c", &["a"]), task("a", &[])];
    graph::check(&diamond, 4).unwrap();
}

#[test]
fn each_limit_of_a_task_is_exact() {
    let check = |task: Task| graph::check(&[task], 1);
    let prompted = |length| check(Task { prompt: "x".repeat(length), ..task("a", &[]) });
    let verified =
        |count, length| check(Task { verify: vec!["x".repeat(length); count], ..task("a", &[]) });
    prompted(LONGEST_TEXT).and(verified(50, 1)).and(verified(2, 4096)).unwrap();
    check(task(&"a".repeat(64), &[])).unwrap();
    assert_refused(prompted(LONGEST_TEXT + 1), "over 16 KiB");
    assert_refused(prompted(0), "empty");
    assert_refused(verified(51, 1), "over 50");
    assert_refused(verified(2, 4097), "over 8 KiB");
    assert_refused(verified(1, 0), "one is empty");
    assert_refused(check(task(&"a".repeat(65), &[])), "1 to 64");
    assert_refused(check(task("a\x1b", &[])), r"a\u{1b}");
    assert_refused(
        reply::plan(&json!({"plan": "x".repeat(LONGEST_TEXT + 1)}).to_string()),
        "16 KiB",
    );
}

#[test]
fn the_largest_prompt_fits_in_one_argument() {
    let text = || "x".repeat(LONGEST_TEXT);
    let large = |n| Task {
        prompt: text(),
        verify: vec!["x".repeat(8 << 10)],
        ..task(&format!("{n:064}"), &[])
    };
    let settings = Settings {
        outcome: Some(text()),
        tasks: (0..100).map(large).collect(),
        ..Settings::default()
    };
    let mut state = State::default();
    apply(&mut state, Transition::Started { run: String::new(), settings: Box::new(settings) });
    apply(&mut state, Transition::TaskStarted { task: large(0).id, checkpoint: 1 });
    state.refusals.push(shortened(&text(), 6 << 10));
    let patch = "x".repeat(prompts::LONGEST_PATCH + 4096);
    assert!(prompts::prompt(&state, Step::Review, Some(&patch)).len() < 128 << 10);
}

#[test]
fn an_answer_is_found_among_prose_and_fences() {
    for reply in [
        r#"{"verdict":"pass"}"#,
        "I read fn main() { }.\n```json\n{\n \"verdict\": \"pass\",\n \"reason\": \"a } ñ\"\n}\n```\nBye {",
        r#"First {"verdict":"fail","reason":"x"}, but now {"verdict":"pass"} and {"usage":3}"#,
        r#"{"verdict":"pass","reason":"it prints {\"verdict\": \"fail\"}"} is my "verdict"."#,
    ] {
        assert!(reply::judgement(reply).unwrap().0, "{reply}");
    }
}

#[test]
fn an_answer_that_does_not_fit_is_refused_and_no_earlier_one_stands_in() {
    for (reply, words) in [
        ("Looks good to me.", "no JSON object"),
        (r#"{"verdict":"maybe"}"#, "unknown variant"),
        (r#"{"verdict":"pass","score":1}"#, "unknown field"),
        (r#"{"verdict":"fail","verdict":"pass"}"#, "duplicate field"),
        (r#"{"verdict":"fail"}"#, "needs a reason"),
        (r#"{"answer":{"verdict":"pass"}}"#, "not at the top"),
        (r#"It has {"verdict":"pass"}. {"verdict":"fail","reason":"a "b""}"#, "valid JSON"),
        (&"{\"a\":".repeat(2000), "no JSON object"),
    ] {
        assert_refused(reply::judgement(reply), words);
    }
}

#[test]
fn an_agent_that_echoes_its_prompt_has_not_answered() {
    let prompt = |step| prompts::prompt(&State::default(), step, None);
    assert!(reply::tasks(&prompt(Step::Split), 20).is_err());
    assert!(reply::plan(&prompt(Step::Plan)).is_err());
    assert!(reply::judgement(&prompt(Step::Review)).is_err());
    assert!(reply::judgement(&prompt(Step::Validate)).is_err());
    assert!(reply::plan(&(prompt(Step::Plan) + r#"{"plan":"x"}"#)).is_ok());
}

#[test]
fn flags_win_over_the_file_and_that_over_the_defaults() {
    let file: TasksFile = toml::from_str("[budgets]\ntasks = 3\nstep_time = '1m'").unwrap();
    let flags =
        BudgetOverrides { step_time: Some(Duration::from_secs(2)), ..BudgetOverrides::default() };
    let wanted = Budgets { tasks: 3, revisions: 2, replans: 1, step_ms: 2000, run_ms: 7_200_000 };
    assert_eq!(Budgets::default().with(file.budgets).with(flags), wanted);
}

#[test]
fn a_gap_in_the_transitions_and_a_newer_version_are_refused() {
    let mut state = State::default();
    apply(&mut state, Transition::Started { run: String::new(), settings: Box::default() });
    let resumed = |version, n| json!({"version": version, "n": n, "used_ms": 0, "event": "resumed", "run": ""});
    assert_refused(state.apply(&journal::read(resumed(1, 3)).unwrap()), "transition 2 is missing");
    assert_refused(journal::read(resumed(2, 2)), "newer hotcell");
    state.apply(&journal::read(resumed(1, 2)).unwrap()).unwrap();
}

proptest! {
    #[test]
    fn whatever_the_steps_come_to_the_loop_ends_within_its_budgets(
        dice in prop::collection::vec(0..8_u8, 1..60), revisions in 0..3_u32, replans in 0..3_u32
    ) {
        let tasks = vec![task("c", &["b"]), task("b", &["a"]), task("a", &[]), task("d", &[])];
        let budgets = Budgets { revisions, replans, ..Budgets::default() };
        let settings = Box::new(Settings { tasks, budgets, ..Settings::default() });
        let (mut state, mut dice, mut executes) = (State::default(), dice.iter().cycle(), 0);
        apply(&mut state, Transition::Started { run: String::new(), settings });
        while state.status.is_none() {
            prop_assert!(state.count < 500);
            let task = state.task().map(|task| task.id.clone()).unwrap_or_default();
            let transition = match state.next() {
                Next::Start(task) => {
                    executes = 0;
                    Transition::TaskStarted { task, checkpoint: 1 }
                }
                Next::Step(step) => {
                    executes += u32::from(step == Step::Execute);
                    prop_assert!(executes <= 1 + revisions + replans);
                    let result = match dice.next() {
                        Some(0) if !step.writes() => Verdict::Unusable,
                        Some(0 | 1) if step != Step::Plan => Verdict::Failed,
                        _ => Verdict::Passed,
                    };
                    Transition::StepEnded { task: None, step, result, text: task, checkpoint: None }
                }
                Next::Complete => Transition::TaskDone { task },
                Next::Fail(why) => Transition::RollingBack { task, why, checkpoint: 1, attempt: 1 },
                Next::RollBack => Transition::TaskFailed { task, checkpoint: 1, notes: Vec::new() },
                Next::Skip { task, why } => Transition::TaskSkipped { task, why },
                Next::Finish { status, why } => Transition::Finished { status, why },
                Next::Halt => unreachable!("there is no delivery"),
            };
            apply(&mut state, transition);
        }
        let is_done = |index: usize| state.tasks[index].1 == TaskStatus::Done;
        let is_skipped = |index: usize| matches!(state.tasks[index].1, TaskStatus::Skipped(_));
        prop_assert_eq!([0, 1, 2, 3].map(is_skipped), [!is_done(1), !is_done(2), false, false]);
        prop_assert_eq!(state.status == Some(0), (0..4).all(is_done));
    }
}
