//! Tasks, and what makes a list of them a graph that can be worked through.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use hotcell_text::escaped;
use serde::{Deserialize, Serialize};

/// Of an outcome, a task's prompt or a plan. All of a prompt must fit in one argument.
pub const LONGEST_TEXT: usize = 16 << 10;
/// Of one list of commands, together.
const LONGEST_COMMANDS: usize = 8 << 10;
const MOST_COMMANDS: usize = 50;
const LONGEST_ID: usize = 64;

/// One piece of work, from a tasks file or from the agent's split of the outcome.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    /// The name by which other tasks and the output refer to the task.
    pub id: String,
    /// What the agent is asked to do.
    pub prompt: String,
    /// The ids of the tasks that must be done first.
    #[serde(default)]
    pub needs: Vec<String>,
    /// The shell lines that must all exit with 0 for the task to be done.
    #[serde(default)]
    pub verify: Vec<String>,
}

pub fn check(tasks: &[Task], most: u32) -> Result<()> {
    ensure!(!tasks.is_empty(), "there are no tasks");
    ensure!(
        tasks.len() <= most as usize,
        "there are {} tasks, and the budget is {most} (--max-tasks)",
        tasks.len()
    );
    let mut ids = HashSet::new();
    for Task { id, prompt, verify, .. } in tasks {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
        ensure!(
            (1..=LONGEST_ID).contains(&id.len()) && id.chars().all(is_plain),
            "the id `{}` is not 1 to {LONGEST_ID} letters, digits, -, _ and .",
            shown(id)
        );
        ensure!(ids.insert(id), "two tasks have the id {id}");
        check_text(prompt).with_context(|| format!("the prompt of task {id}"))?;
        ensure!(!verify.is_empty(), "task {id} has no verify command");
        check_commands(verify).with_context(|| format!("the verify commands of task {id}"))?;
    }
    for Task { id, needs, .. } in tasks {
        if let Some(unknown) = needs.iter().find(|need| !ids.contains(need)) {
            bail!("task {id} needs `{}`, and there is no such task", shown(unknown));
        }
    }
    match cycle(tasks) {
        Some(cycle) => bail!("the tasks have a cycle: {}", cycle.join(" needs ")),
        None => Ok(()),
    }
}

pub fn check_text(text: &str) -> Result<()> {
    ensure!(!text.trim().is_empty(), "it is empty");
    ensure!(text.len() <= LONGEST_TEXT, "it is over {} KiB", LONGEST_TEXT >> 10);
    ensure!(!text.contains('\0'), "it has a NUL character");
    Ok(())
}

pub fn check_commands(commands: &[String]) -> Result<()> {
    ensure!(commands.len() <= MOST_COMMANDS, "there are over {MOST_COMMANDS}");
    let length: usize = commands.iter().map(String::len).sum();
    ensure!(length <= LONGEST_COMMANDS, "they are over {} KiB together", LONGEST_COMMANDS >> 10);
    ensure!(commands.iter().all(|line| !line.trim().is_empty()), "one is empty");
    ensure!(commands.iter().all(|line| !line.contains('\0')), "one has a NUL character");
    Ok(())
}

/// The ids around a cycle, with the first again at the end.
fn cycle(tasks: &[Task]) -> Option<Vec<&str>> {
    let mut stuck: Vec<_> = tasks.iter().collect();
    let needed = |task: &Task, stuck: &[&Task]| {
        stuck.iter().position(|other| task.needs.contains(&other.id))
    };
    while let Some(free) = stuck.iter().position(|task| needed(task, &stuck).is_none()) {
        stuck.remove(free);
    }
    // Each that is left needs another that is left, so any walk comes round.
    let (mut walk, mut at) = (Vec::new(), *stuck.first()?);
    while !walk.contains(&at.id.as_str()) {
        walk.push(at.id.as_str());
        at = stuck[needed(at, &stuck)?];
    }
    Some(walk.into_iter().skip_while(|id| *id != at.id).chain([at.id.as_str()]).collect())
}

fn shown(id: &str) -> String {
    escaped(&id[..id.floor_char_boundary(LONGEST_ID)])
}
