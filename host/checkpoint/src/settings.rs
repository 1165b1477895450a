//! What decides which paths a checkpoint holds and an undo may write: the policy and the guard.

use std::sync::{Arc, Mutex};

use hotcell_guard::Guard;
use hotcell_policy::Policy;

use super::locked;

/// The policy and the guard that one checkpoint or undo goes by.
pub struct Settings {
    pub policy: Arc<Policy>,
    pub guard: GuardHandle,
    /// The run that takes the checkpoint. A command on the host has none.
    pub run: Option<String>,
}

/// The guard that says which paths are private and protected.
pub enum GuardHandle {
    /// A cell's guard, which the cell keeps up to date.
    Shared(Arc<dyn SharedGuard>),
    /// A guard that was started for a command on the host.
    Own(Box<Mutex<Guard>>),
}

/// A guard that others drive, and that checkpoints only consult.
pub trait SharedGuard: Send + Sync {
    /// Calls `ask` exactly once, with the guard locked.
    fn lend(&self, ask: &mut dyn FnMut(&mut Guard));
}

impl GuardHandle {
    pub fn ask<T>(&self, question: impl FnOnce(&mut Guard) -> T) -> T {
        match self {
            Self::Shared(guard) => {
                let (mut question, mut answer) = (Some(question), None);
                guard.lend(&mut |guard| answer = question.take().map(|ask| ask(guard)));
                answer.expect("a shared guard is lent once")
            }
            Self::Own(guard) => question(&mut locked(guard)),
        }
    }
}
