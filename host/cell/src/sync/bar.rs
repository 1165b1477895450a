//! The progress of a long copy, on a terminal.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// A copy that is over sooner shows no bar.
const DELAY: Duration = Duration::from_millis(500);
const DRAWS_PER_SECOND: u8 = 10;
const TEMPLATE: &str = "hotcell: {prefix} [{bar:24}] {percent}%";

/// A bar on standard error, if that is a terminal. Dropping it wipes it off.
pub struct Bar {
    label: &'static str,
    total: u64,
    done: u64,
    /// When the bar is to appear, if it is wanted and has not appeared yet.
    due: Option<Instant>,
    shown: Option<ProgressBar>,
}

impl Bar {
    pub fn new(label: &'static str, total: u64, wanted: bool) -> Self {
        let due = (wanted && total > 0).then(|| Instant::now() + DELAY);
        Self { label, total, done: 0, due, shown: None }
    }

    pub fn advance(&mut self, by: u64) {
        self.done = self.done.saturating_add(by).min(self.total);
        if self.due.take_if(|due| Instant::now() >= *due).is_some() {
            self.shown = ProgressStyle::with_template(TEMPLATE).ok().map(|style| {
                let target = ProgressDrawTarget::stderr_with_hz(DRAWS_PER_SECOND);
                ProgressBar::with_draw_target(Some(self.total), target)
                    .with_style(style.progress_chars("= "))
                    .with_prefix(self.label)
                    .with_finish(ProgressFinish::AndClear)
            });
        }
        self.shown.iter().for_each(|bar| bar.set_position(self.done));
    }
}
