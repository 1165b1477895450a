//! Stores what agents keep between calls: todo lists, documents, locks and memories.
//!
//! The state folder lies outside the cell's root. Only the state worker, a confined child of PID 1,
//! works in it, so a slow disk holds up nothing else. `context` and `scope` read the workspace
//! instead, and run in a file worker.

pub mod context;
mod documents;
mod locks;
mod memories;
pub mod ranking;
pub mod scope;
pub mod skills;
mod store;
#[cfg(test)]
mod tests;
mod todos;
mod worker;

use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use anyhow::{Context, Result};
use hotcell_protocol::message::{Fault, StateOp, StateReply};
use tokio::sync::Mutex;

use self::locks::Tokens;
use self::worker::StateWorker;
use crate::children::Children;
use crate::confine::Confinement;

pub struct State {
    folder: OwnedFd,
    /// Every lock of the cell lies on this one open file, which each state worker
    /// inherits. So work that kills a state worker frees no lock.
    locks: OwnedFd,
    /// The mutex is fair, so calls are served in their order.
    serving: Mutex<Serving>,
}

#[derive(Default)]
struct Serving {
    worker: Option<StateWorker>,
    tokens: Tokens,
}

impl State {
    pub fn new(folder: OwnedFd) -> Result<Self> {
        let locks = locks::open(&folder).context("cannot open the workflow state's locks")?;
        Ok(Self { folder, locks, serving: Mutex::default() })
    }

    /// Has the state worker carry out `op`. The caller must not drop the future half way.
    pub async fn perform(
        &self,
        children: &Rc<Children>,
        confinement: &Confinement,
        op: StateOp,
    ) -> Result<StateReply, Fault> {
        let Serving { worker, tokens } = &mut *self.serving.lock().await;
        tokens.admit(&op)?;
        let start = || StateWorker::start(children, confinement, &self.folder, self.locks.as_fd());
        let reply = worker::ask(worker, start, &op).await?;
        tokens.note(op);
        Ok(reply)
    }
}
