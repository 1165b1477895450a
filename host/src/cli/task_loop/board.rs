//! The live list of tasks at the bottom of a terminal.

use hotcell_protocol::message::WindowSize;
use hotcell_tasks::{State, Step, TaskStatus};
use hotcell_text::escaped;

use super::wording;
use crate::cli::figures::span;

/// It fits the window, with the active task in view.
pub fn lines(state: &State, used_ms: u64, step_ms: u64, window: WindowSize) -> Vec<String> {
    let activity = |step| format!("{} {}", wording::step(step, state), span(step_ms));
    let width = state.tasks.iter().map(|(task, _)| task.id.len()).max().unwrap_or_default();
    let row = |(task, task_status): &(_, TaskStatus)| {
        let (word, remark) = wording::status_words(task, task_status);
        let running = state.running.filter(|_| *task_status == TaskStatus::Active);
        format!("  {:width$}  {word:7}  {}", task.id, running.map_or(remark, activity))
    };
    let room = usize::from(window.rows).saturating_sub(3).max(1);
    let active = state.tasks.iter().position(|(_, task_status)| *task_status == TaskStatus::Active);
    let last_first = state.tasks.len().saturating_sub(room);
    let first = active.map_or(last_first, |at| at.saturating_sub(room / 2).min(last_first));

    let time = format!("{} of {}", span(used_ms), span(state.settings.budgets.run_ms));
    let heading = match state.running {
        Some(step @ (Step::Split | Step::Deliver)) => activity(step),
        _ => wording::tally(state),
    };
    let rows = state.tasks.iter().skip(first).take(room).map(row);
    let all = [format!("loop {}, {time}: {heading}", state.run)].into_iter().chain(rows);
    all.map(|line| escaped(&line).chars().take(window.cols.into()).collect()).collect()
}
