//! Sentences that wait for the next result.

use std::sync::{Mutex, PoisonError};

/// A cell that nobody asks must not fill our memory with notes.
const MOST: usize = 32;

#[derive(Default)]
pub struct Notes(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    sentences: Vec<String>,
    dropped: usize,
}

impl Notes {
    pub fn add(&self, sentences: impl IntoIterator<Item = String>) {
        let mut waiting = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for sentence in sentences {
            if waiting.sentences.len() == MOST {
                waiting.dropped += 1;
            } else if !waiting.sentences.contains(&sentence) {
                waiting.sentences.push(sentence);
            }
        }
    }

    pub fn take(&self) -> Vec<String> {
        let Waiting { mut sentences, dropped } =
            std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        if dropped > 0 {
            sentences.push(format!("{dropped} more notes were left out."));
        }
        sentences
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_beyond_32_are_counted() {
        let notes = Notes::default();
        notes.add((0..32).map(|number| number.to_string()));
        assert_eq!(notes.take().pop().unwrap(), "31");
        notes.add((0..35).map(|number| number.to_string()));
        let taken = notes.take();
        assert!(taken.len() == 33 && taken[32].starts_with("3 more notes"), "{taken:?}");
    }
}
