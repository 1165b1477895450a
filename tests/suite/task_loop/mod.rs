//! The task loop, with a script for an agent. No test uses a live model.

mod bounds;
mod budgets;
mod containers;
mod crashes;
mod delivery;
mod graphs;
mod steps;
mod stops;

use std::fs;
use std::path::PathBuf;

use hotcell_tests::{Lab, Outcome, Process, eventually};
use serde_json::Value;

/// It runs in the cell. `CASES` match `step:task:turn`, and come before a well-behaved default.
const AGENT: &str = r#"
echo "$HOTCELL_STEP:$HOTCELL_TASK" >>~/calls
turn=$HOTCELL_STEP:$HOTCELL_TASK:$(grep -cx "$HOTCELL_STEP:$HOTCELL_TASK" ~/calls)
printf %s "${@: -1}" >~/"$turn"
fail() { echo "{\"verdict\": \"fail\", \"reason\": \"$1\"}"; }
pass() { printf 'It is fine.\n```json\n{"verdict": "pass"}\n```\n'; }
hang() { touch ~/hanging; exec sleep 600; }
case $turn in
CASES
plan:*) echo "{\"plan\": \"the way of $turn\"}";;
execute:*) echo "made by $HOTCELL_TASK" >"$HOTCELL_TASK.txt";;
*) pass;;
esac
"#;
const POLICY: &str = "[agents.scripted]\ncommand = ['bash', 'agent.sh']\nheadless = ['{prompt}']\n";
const LOOP: [&str; 5] = ["loop", "--agent", "scripted", "--tasks", "../tasks.toml"];
const NO_SECOND_TRY: &str = "[budgets]\nrevisions = 0\nreplans = 0\n";

fn scripted(cases: &str, tasks: &str) -> Lab {
    script(Lab::with_repository(), cases, tasks)
}

fn script(lab: Lab, cases: &str, tasks: &str) -> Lab {
    lab.write("agent.sh", AGENT.replace("CASES", cases));
    lab.write("~/tasks.toml", tasks);
    lab.policy(POLICY);
    lab
}

/// It is verified by the file that the agent makes for it by default.
fn task(id: &str, needs: &[&str]) -> String {
    format!(
        "[[task]]\nid = '{id}'\nprompt = 'Make {id}'\nneeds = {needs:?}\nverify = ['test -f {id}.txt']\n"
    )
}

fn run(lab: &Lab, options: &[&str]) -> Outcome {
    lab.hotcell(&[&LOOP, options].concat())
}

/// Returns once the agent has called `hang`.
fn start_and_hang(lab: &Lab, arguments: &[&str]) -> Process {
    let process = lab.start(arguments);
    eventually("the agent hangs", || {
        in_home(lab, "hanging").is_some_and(|it| fs::remove_file(it).is_ok())
    });
    process
}

fn in_home(lab: &Lab, name: &str) -> Option<PathBuf> {
    let state =
        fs::read_dir(lab.path("~/.local/state/hotcell/workspaces/v1")).ok()?.next()?.ok()?;
    Some(state.path().join("home").join(name))
}

/// A file of the agent's. Each prompt is in one, named `step:task:turn`.
fn kept(lab: &Lab, name: &str) -> String {
    in_home(lab, name).and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default()
}

fn calls(lab: &Lab) -> String {
    kept(lab, "calls").trim_end().replace('\n', " ")
}

fn events(outcome: &Outcome) -> Vec<Value> {
    outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// How each task stands by the summary of `--json`.
#[track_caller]
fn standings(outcome: &Outcome) -> String {
    let summary = events(outcome).pop().unwrap_or_else(|| panic!("{outcome:#?}"));
    let tasks = summary["tasks"].as_array().unwrap_or_else(|| panic!("{outcome:#?}")).iter();
    let each = tasks.map(|task| format!("{}={}", task["id"], task["state"]).replace('"', ""));
    each.collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_prints(outcome: &Outcome, status: i32, texts: &[&str]) {
    assert_eq!(outcome.status, status, "{outcome:#?}");
    for text in texts {
        assert!(outcome.stdout.contains(text), "stdout lacks {text:?}: {outcome:#?}");
    }
}

/// Every kind of cell that a loop has, and a rollback, for each backend.
pub fn a_loop_reviews_rolls_back_and_delivers(lab: Lab) {
    let cases = "review:*) echo x >spoilt && exit 1; pass;;";
    let deliver = "[deliver]\nrun = ['test -f a.txt && test ! -e ~/calls && echo sent >receipt']\n";
    let lab = script(lab, cases, &(task("a", &[]) + deliver));
    assert_prints(&run(&lab, &[]), 0, &["added a.txt"]);
    assert!(lab.exists("receipt") && !lab.exists("spoilt"));
    lab.write("~/tasks.toml", task("b", &[]).replace("-f", "-d") + NO_SECOND_TRY);
    assert_prints(&run(&lab, &[]), 1, &["The attempt at b is kept"]);
    assert!(lab.exists("a.txt") && !lab.exists("b.txt"));
}
