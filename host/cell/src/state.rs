//! Calls on the workspace's stored state.

use std::sync::{Arc, Weak};

use hotcell_link::Link;
use hotcell_protocol::message::{Reply, Request, StateOp, StateReply};

use super::{CallError, Cell};

/// One of the `workflow` tool's locks. Dropping it frees the lock.
pub struct HeldLock {
    link: Weak<Link>,
    name: String,
    token: String,
}

impl Cell {
    /// Has the hands carry out `op`. Dropping the future does not take the call back.
    pub async fn state(&self, op: StateOp) -> Result<StateReply, CallError> {
        match self.hold.link.open(&Request::State(op), None)?.answer().await? {
            Reply::State(reply) => Ok(reply),
            _ => Err(self.hold.link.lied()),
        }
    }

    /// Takes the lock `name`, and fails at once if it is held.
    pub async fn lock(&self, name: String, token: String) -> Result<HeldLock, CallError> {
        // Made first, so that a call that is cancelled frees what it may have taken.
        let link = Arc::downgrade(&self.hold.link);
        let held = HeldLock { link, name: name.clone(), token: token.clone() };
        self.state(StateOp::Lock { name, token }).await.map(|_| held)
    }
}

impl HeldLock {
    /// The word that frees the lock.
    pub fn token(&self) -> &str {
        &self.token
    }
}

impl Drop for HeldLock {
    /// If the lock is no longer this token's, the hands refuse, and nobody minds.
    fn drop(&mut self) {
        let (name, token) = (std::mem::take(&mut self.name), std::mem::take(&mut self.token));
        if let Some(link) = self.link.upgrade() {
            let _ = link.open(&Request::State(StateOp::Unlock { name, token }), None);
        }
    }
}
