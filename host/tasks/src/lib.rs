//! The task loop: an agent works through a graph of tasks, and a crash loses none of its progress.
//!
//! [`Settings`] say what a loop was asked to do, from flags and a [`TasksFile`]. All that happens
//! after that is a [`Transition`], which the [`Journal`] puts on the record before it takes effect.
//! The [`State`] is a fold over the transitions and says what comes next, so a [`RecordedLoop`]
//! resumes by folding them again. The [`Driver`] does what comes next, one [`Step`] at a time, in
//! the loop's cells.
//!
//! Inside, `prompts` go to the agent and a `reply` comes back. `files` makes the checkpoints, and
//! takes a failed attempt back.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod cells;
mod driver;
mod files;
mod graph;
mod journal;
mod lock;
pub mod parsers;
mod prompts;
mod reply;
mod settings;
mod state;
mod steps;
#[cfg(test)]
mod tests;
mod transition;

pub use self::cells::{Cells, Crew};
pub use self::driver::{Audience, Driver};
pub use self::graph::Task;
pub use self::journal::{Journal, RecordedLoop};
pub use self::lock::Lock;
pub use self::settings::{BudgetOverrides, Budgets, CellChoice, Settings, TasksFile};
pub use self::state::{State, TaskStatus};
pub use self::transition::{Entry, Step, Transition, Verdict};

/// The status of a loop in which a task failed or was skipped, or whose delivery failed.
pub(crate) const FAILED: u8 = 1;
/// The status of a loop whose agent gave no graph that could be used.
pub(crate) const REFUSED: u8 = 125;

/// `text` in about `room` bytes: its start, and its end, where errors are.
fn shortened(text: &str, room: usize) -> String {
    if text.len() <= room {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(room / 4);
    let tail = text.ceil_char_boundary(text.len() - room * 3 / 4);
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}
