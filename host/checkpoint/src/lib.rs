//! Checkpoints around each call that could write, and the way back.
//!
//! The `watch` says which paths are in doubt, a `survey` looks at those, `reading` stores their
//! content, and the `tracker` publishes the tree with the names on the `roster`. One is taken before
//! a call too, if need be, so that a person's edits are a change of their own. To go back, `choice`
//! picks the change among those in the asker's `reach`, and `apply` carries out a `plan`.
//!
//! All of that blocks, and runs on the `clerk`'s thread. A call that changed nothing never goes there.
#![forbid(unsafe_code)]

mod apply;
mod cache;
pub mod choice;
mod disk;
mod ignores;
mod nodes;
mod offline;
mod plan;
mod privacy;
mod reach;
mod reading;
pub mod roster;
mod survey;
mod tracker;
mod watch;
pub mod wording;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use hotcell_guard::Guard;
use hotcell_policy::Policy;

pub use self::apply::Report;
pub use self::offline::Offline;
pub use self::plan::{Asker, NotRestored, Order, Plan, is_private};
pub use self::reach::Reach;
pub use self::tracker::{Occasion, Taken, Tracker};

/// How many characters of a command line a checkpoint keeps, and how many a label may have.
pub const LONGEST_TEXT: usize = 200;

/// What a checkpoint is taken under.
pub struct Terms {
    pub policy: Arc<Policy>,
    pub keeper: Keeper,
    pub run: Option<String>,
}

/// Who says what is private and protected.
pub enum Keeper {
    Shared(Arc<dyn SharedGuard>),
    Own(Box<Mutex<Guard>>),
}

/// A guard that others drive, and that checkpoints only consult.
pub trait SharedGuard: Send + Sync {
    /// Calls `ask` exactly once, with the guard locked.
    fn lend(&self, ask: &mut dyn FnMut(&Guard));
}

impl Keeper {
    fn ask<T>(&self, question: impl FnOnce(&Guard) -> T) -> T {
        match self {
            Self::Shared(guard) => {
                let (mut question, mut answer) = (Some(question), None);
                guard.lend(&mut |guard| answer = question.take().map(|ask| ask(guard)));
                answer.expect("a shared guard is lent once")
            }
            Self::Own(guard) => question(&locked(guard)),
        }
    }
}

/// A number names a checkpoint already.
pub fn checked_label(label: Option<String>) -> Result<Option<String>> {
    let Some(label) = label else { return Ok(None) };
    ensure!(
        (1..=LONGEST_TEXT).contains(&label.chars().count()) && label.parse::<u64>().is_err(),
        "a label has 1 to {LONGEST_TEXT} characters, and is not a number"
    );
    Ok(Some(label))
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
