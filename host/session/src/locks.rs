//! Who holds which of `workflow`'s locks.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use anyhow::Result;
use hotcell_cell::HeldLock;

/// The locks of one holder, by name. They are freed when it is dropped.
#[derive(Default)]
pub struct Locks(Mutex<HashMap<String, HeldLock>>);

/// The locks of a cell itself, and of each connection to it.
#[derive(Default)]
pub struct LockTable {
    cell: Arc<Locks>,
    connections: Mutex<HashMap<String, Weak<Locks>>>,
}

impl Locks {
    pub fn keep(&self, name: String, lock: HeldLock) {
        locked(&self.0).insert(name, lock);
    }

    /// Another call may have taken the lock again, with another token.
    pub fn forget(&self, name: &str, token: &str) {
        locked(&self.0).retain(|held, lock| held != name || lock.token() != token);
    }
}

impl LockTable {
    /// A connection's locks last for as long as somebody keeps the result.
    pub fn of(&self, connection: Option<&str>) -> Arc<Locks> {
        let Some(connection) = connection else { return Arc::clone(&self.cell) };
        let mut connections = locked(&self.connections);
        connections.retain(|_, locks| locks.strong_count() > 0);
        let known = connections.entry(connection.to_owned()).or_default();
        let locks = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&locks);
        locks
    }
}

/// Makes a word that nobody else has. It starts with a letter, so that no model takes it for a number.
pub fn token() -> Result<String> {
    Ok(format!("k{}", hotcell_text::random::hex::<12>()?))
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
