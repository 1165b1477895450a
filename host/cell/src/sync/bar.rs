//! The progress of a long copy, on a terminal.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

const DELAY: Duration = Duration::from_millis(500);
const PACE: Duration = Duration::from_millis(100);
const WIDTH: u64 = 24;
const CLEAR: &str = "\r\x1b[K";

/// Dropping it wipes it off.
pub struct Bar {
    label: &'static str,
    total: u64,
    done: u64,
    /// Absent if it is never to be drawn.
    next: Option<Instant>,
    drawn: bool,
}

impl Bar {
    pub fn new(label: &'static str, total: u64, wanted: bool) -> Self {
        let shows = wanted && total > 0 && stderr().is_terminal();
        Self { label, total, done: 0, next: shows.then(|| Instant::now() + DELAY), drawn: false }
    }

    pub fn advance(&mut self, by: u64) {
        self.done = self.done.saturating_add(by).min(self.total);
        let Some(next) = self.next.as_mut().filter(|next| Instant::now() >= **next) else { return };
        (*next, self.drawn) = (Instant::now() + PACE, true);
        let percent = self.done.saturating_mul(100) / self.total;
        let filled = "=".repeat((percent * WIDTH / 100) as usize);
        let width = WIDTH as usize;
        let _ = write!(stderr(), "{CLEAR}hotcell: {} [{filled:width$}] {percent}%", self.label);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        if self.drawn {
            let _ = write!(stderr(), "{CLEAR}");
        }
    }
}
