//! How a loop's transitions and its end are told. Whatever came from an agent is escaped.

use anyhow::Result;
use hotcell_checkpoint::wording;
use hotcell_checkpoint::wording::{count, shortened};
use hotcell_places::Places;
use hotcell_store::{Difference, Id, Store};
use hotcell_tasks::{State, Step, Task, TaskStatus, Transition, Verdict};
use hotcell_text::{escaped, escaped_json};
use serde_json::{Value, json};

use crate::cli::figures::{span, table};
use crate::cli::output;

/// How many lines of a step's text are shown: its first, and its last ones.
const MOST_LINES: usize = 12;
/// How many characters of each.
const WIDEST: usize = 400;
/// How many artifacts the summary names. `--json` has them all.
const MOST_ARTIFACTS: usize = 20;

/// Whether the board says it all.
pub fn is_routine(transition: &Transition) -> bool {
    match transition {
        Transition::StepEnded { step, result, .. } => {
            *result == Verdict::Passed && *step != Step::Deliver
        }
        Transition::Split { .. }
        | Transition::TaskStarted { .. }
        | Transition::StepStarted { .. }
        | Transition::TaskDone { .. } => true,
        _ => false,
    }
}

/// `state` is that after the transition.
pub fn lines(transition: &Transition, state: &State) -> Vec<String> {
    let of = |task: &Option<String>| task.as_ref().map(|id| format!("{id}: ")).unwrap_or_default();
    let lines = match transition {
        Transition::Started { run, settings } => {
            vec![format!("loop {run} started, with the agent {}", settings.agent)]
        }
        Transition::Resumed { run } => vec![format!("loop {run} resumed: {}", tally(state))],
        Transition::Split { tasks } => {
            let each = tasks.iter().map(|task| format!("  {}: {}", task.id, title(task)));
            [format!("split into {}", count(tasks.len(), "task"))].into_iter().chain(each).collect()
        }
        Transition::TaskStarted { task, checkpoint } => {
            vec![format!("{task}: started, at checkpoint {checkpoint}")]
        }
        Transition::StepStarted { task, step: which } => vec![of(task) + &step(*which, state)],
        Transition::StepEnded { task, step, result, text, .. } => {
            let how = match result {
                Verdict::Passed if *step == Step::Deliver => "passed",
                Verdict::Passed => return Vec::new(),
                Verdict::Failed => "failed",
                Verdict::Unusable => "got no usable reply",
            };
            [vec![format!("{}{} {how}", of(task), step.name())], quoted(text)].concat()
        }
        Transition::Edited { from, to } => vec![format!(
            "files changed outside the loop's steps, and no rollback takes that: {}",
            diff_command(*from, *to)
        )],
        Transition::TaskDone { task } => vec![format!("{task}: done")],
        Transition::RollingBack { task, why, .. } => vec![format!("{task}: failed: {why}")],
        Transition::TaskFailed { task, notes, .. } => {
            let notes = notes.iter().map(|note| format!("  {note}"));
            [format!("{task}: rolled back")].into_iter().chain(notes).collect()
        }
        Transition::TaskSkipped { task, why } => vec![format!("{task}: skipped: {why}")],
        Transition::Stopped { why } => vec![format!("loop stopped: {why}")],
        Transition::Progress { .. } | Transition::Finished { .. } => Vec::new(),
    };
    lines.iter().map(|line| escaped(line)).collect()
}

pub fn json_line(value: &impl serde::Serialize) -> Result<String> {
    Ok(escaped_json(&serde_json::to_string(value)?))
}

pub fn step(step: Step, state: &State) -> String {
    let budgets = state.settings.budgets;
    let remark = match (step, &state.attempt) {
        _ if !state.refusals.is_empty() => Some("asked again".to_owned()),
        (Step::Deliver, _) => state.next_delivery().map(|line| first_line(line)),
        (Step::Plan, Some(it)) if it.replans > 0 => {
            Some(format!("new plan {} of {}", it.replans, budgets.replans))
        }
        (Step::Execute, Some(it)) if it.revisions > 0 => Some(format!(
            "{} of {} used",
            it.revisions,
            count(budgets.revisions as usize, "revision")
        )),
        _ => None,
    };
    step.name().to_owned() + &remark.map(|it| format!(" ({it})")).unwrap_or_default()
}

/// A word for it, and a remark.
pub fn status_words(task: &Task, task_status: &TaskStatus) -> (&'static str, String) {
    match task_status {
        TaskStatus::Waiting => ("waiting", title(task)),
        TaskStatus::Active => ("active", title(task)),
        TaskStatus::Done => ("done", title(task)),
        TaskStatus::Failed { why, .. } => ("failed", why.clone()),
        TaskStatus::Skipped(why) => ("skipped", why.clone()),
    }
}

pub fn tally(state: &State) -> String {
    let done =
        state.tasks.iter().filter(|(_, task_status)| *task_status == TaskStatus::Done).count();
    format!("{done} of {} done", count(state.tasks.len(), "task"))
}

/// Prints how each task stands, and the files that the loop has changed in all its runs.
pub fn conclude(places: &Places, state: &State, as_json: bool) -> Result<()> {
    let changed = state.span.map(|(from, to)| Store::open(places)?.changed(from, to)).transpose();
    let mut changed = changed.unwrap_or_else(|error| {
        output::note(&format!("the artifacts cannot be listed: {error:#}"));
        None
    });
    changed.iter_mut().for_each(|all| all.retain(|it| !it.is_of_folders()));
    let changed = changed.unwrap_or_default();
    if as_json {
        output::line(&json_line(&summary_json(state, &changed))?)?;
    } else if !state.tasks.is_empty() {
        output::line(&summary(state, &changed).join("\n"))?;
    }
    state.why_empty.iter().for_each(|why| output::error(&anyhow::anyhow!("{why}")));
    Ok(())
}

fn summary(state: &State, changed: &[Difference]) -> Vec<String> {
    let row = |(task, it): &(Task, TaskStatus)| {
        let (word, remark) = status_words(task, it);
        [escaped(&task.id), word.to_owned(), escaped(&remark)]
    };
    let mut lines = vec![String::new(), table(["TASK", "STATE", ""], state.tasks.iter().map(row))];
    lines.push(format!("\n{}, in {}.", tally(state), span(state.used_ms)));
    for (task, task_status) in &state.tasks {
        let kept = |command| format!("The attempt at {} is kept: {command}", escaped(&task.id));
        lines.extend(attempt_command(task_status).map(kept));
    }
    match state.span.filter(|_| !changed.is_empty()) {
        Some((from, to)) => {
            lines.push(format!(
                "{} changed: {}",
                count(changed.len(), "file"),
                diff_command(from, to)
            ));
            let each = changed.iter().map(|it| format!("{} {}", it.name(), wording::name(it)));
            lines.extend(shortened(each, MOST_ARTIFACTS).iter().map(|line| format!("  {line}")));
        }
        None => lines.push("No file changed.".to_owned()),
    }
    lines
}

fn summary_json(state: &State, changed: &[Difference]) -> Value {
    let task = |(task, it): &(Task, TaskStatus)| {
        let (word, remark) = status_words(task, it);
        let why =
            matches!(it, TaskStatus::Failed { .. } | TaskStatus::Skipped(_)).then_some(remark);
        json!({"id": task.id, "state": word, "why": why, "diff": attempt_command(it)})
    };
    json!({
        "event": "summary",
        "run": state.run,
        "status": state.status,
        "used_ms": state.used_ms,
        "tasks": state.tasks.iter().map(task).collect::<Value>(),
        "artifacts": changed.iter().map(wording::difference_json).collect::<Value>(),
    })
}

fn attempt_command(task_status: &TaskStatus) -> Option<String> {
    match *task_status {
        TaskStatus::Failed { checkpoint, attempt, .. } if attempt != checkpoint => {
            Some(diff_command(checkpoint, attempt))
        }
        _ => None,
    }
}

fn diff_command(from: Id, to: Id) -> String {
    format!("hotcell diff {to} --from {from}")
}

fn title(task: &Task) -> String {
    first_line(&task.prompt)
}

fn first_line(text: &str) -> String {
    cut(text.trim().lines().next().unwrap_or_default(), 60)
}

fn cut(line: &str, most: usize) -> String {
    let kept: String = line.chars().take(most).collect();
    if kept.len() < line.len() { kept + "…" } else { kept }
}

/// Set off by a margin, so that it cannot pass for our own words.
fn quoted(text: &str) -> Vec<String> {
    let mut lines: Vec<_> = text.lines().collect();
    if lines.len() > MOST_LINES {
        lines.splice(1..lines.len() + 2 - MOST_LINES, ["…"]);
    }
    lines.iter().map(|line| format!("  | {}", cut(&line.replace('\t', "    "), WIDEST))).collect()
}
