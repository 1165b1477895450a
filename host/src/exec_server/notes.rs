//! hotcell's notes, which reach Codex's model at the end of a command's output. No other result of
//! the protocol has room for them.

use std::sync::{Mutex, PoisonError};

use hotcell_session::Session;
use hotcell_text::escaped;

/// Of those that wait here. The oldest gives way.
const MOST: usize = 16;
const NO_SUCH_TOOL: &str = "You have no `sandbox_request` tool here, so ask the person.";

/// The notes that the cell does not keep itself.
pub struct Notes(Mutex<Vec<String>>);

impl Notes {
    pub fn new(first: Vec<String>) -> Self {
        Self(Mutex::new(first))
    }

    pub fn add(&self, note: String) {
        let mut waiting = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.retain(|it| *it != note);
        if waiting.len() >= MOST {
            waiting.remove(0);
        }
        waiting.push(note);
    }

    /// The lines for a command that has these notes of its `own`. They are empty if there are none.
    pub async fn take_with(&self, own: Vec<String>, session: &Session) -> String {
        let waiting = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let mut notes = [waiting, own, session.take_notes().await].concat();
        if notes.iter().any(|note| note.contains("sandbox_request")) {
            notes.push(NO_SUCH_TOOL.into());
        }
        let lines = notes.iter().map(|note| format!("\nhotcell: note: {}", escaped(note)));
        lines.chain((!notes.is_empty()).then(|| "\n".into())).collect()
    }
}
