//! What agents keep between calls: todo lists, documents, locks and memories.
//!
//! The state folder lies outside the cell's root. Only the `clerk`, a confined
//! child of PID 1, works in it, so a slow disk holds up nothing else.
//! `context` and `scope` read the workspace instead, and run in a file worker.

mod clerk;
pub mod context;
mod documents;
mod locks;
mod memories;
pub mod ranking;
pub mod scope;
mod shelf;
pub mod skills;
#[cfg(test)]
mod tests;
mod todos;

use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use hotcell_protocol::message::{Fault, FaultKind, StateOp, StateReply};
use tokio::sync::Mutex;

use self::clerk::Clerk;
use self::locks::Tokens;
use crate::hands::Hands;

pub struct State {
    folder: OwnedFd,
    /// Every lock of the cell lies on this one open file, which each clerk
    /// inherits. So work that kills a clerk frees no lock.
    locks: OwnedFd,
    /// Fair, so calls are served in their order.
    desk: Mutex<Desk>,
}

#[derive(Default)]
struct Desk {
    clerk: Option<Clerk>,
    tokens: Tokens,
}

impl State {
    pub fn new(folder: OwnedFd) -> Result<Self> {
        let locks = locks::open(&folder).context("cannot open the workflow state's locks")?;
        Ok(Self { folder, locks, desk: Mutex::default() })
    }
}

/// The caller must not drop it half way.
pub async fn perform(hands: &Hands, op: StateOp) -> Result<StateReply, Fault> {
    let Some(state) = &hands.state else {
        return Err(Fault::new(FaultKind::Unsupported, "this cell has no state folder"));
    };
    let Desk { clerk, tokens } = &mut *state.desk.lock().await;
    tokens.admit(&op)?;
    let reply = clerk::ask(clerk, hands, state, &op).await?;
    tokens.note(op);
    Ok(reply)
}
