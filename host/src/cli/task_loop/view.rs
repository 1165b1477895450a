//! Shows a loop as it goes: as JSON, as plain lines, or as those above a live board.

use std::cell::RefCell;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use hotcell_tasks::{Audience, Entry, State, Transition};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::{board, wording};
use crate::cli::{output, terminal};

const REFRESH: Duration = Duration::from_secs(1);

pub struct View {
    form: Form,
    /// How many lines of the board are on the screen. It is held while anything is written.
    drawn: tokio::sync::Mutex<usize>,
    shown: RefCell<Option<Shown>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Json,
    Lines,
    Live,
}

struct Shown {
    state: State,
    told: Instant,
    step_started: Instant,
}

impl View {
    pub fn new(as_json: bool) -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        let form = match io::stdout().is_terminal() && !is_dumb {
            _ if as_json => Form::Json,
            true => Form::Live,
            false => Form::Lines,
        };
        Self { form, drawn: 0.into(), shown: RefCell::default() }
    }

    /// Keeps the board's clocks going.
    pub async fn animate(&self) -> ! {
        loop {
            if self.form != Form::Live {
                std::future::pending::<()>().await;
            }
            sleep(REFRESH).await;
            let _ = self.write(Vec::new(), Vec::new()).await;
        }
    }

    /// Takes the board off the screen for good.
    pub async fn clear(&self) {
        self.shown.take();
        let _ = self.write(Vec::new(), Vec::new()).await;
    }

    /// On a thread apart: a reader that stalls holds the loop back, but must not stop the heartbeat.
    async fn write(&self, lines: Vec<String>, notes: Vec<String>) -> Result<()> {
        let mut drawn = self.drawn.lock().await;
        let board = self.shown.borrow().as_ref().map_or_else(Vec::new, |shown| {
            let since = |instant: Instant| instant.elapsed().as_millis() as u64;
            let (used_ms, step_ms) =
                (shown.state.used_ms + since(shown.told), since(shown.step_started));
            board::lines(&shown.state, used_ms, step_ms, terminal::size())
        });
        let old = std::mem::replace(&mut *drawn, board.len());
        let writing = spawn_blocking(move || {
            let mut stdout = io::stdout().lock();
            if old > 0 {
                write!(stdout, "\r\x1b[{old}A\x1b[J").and_then(|()| stdout.flush())?;
            }
            output::notes(&notes);
            // The newline goes in the same write, so that a reader never gets half an event.
            for line in lines {
                output::text(&(line + "\n"))?;
            }
            if !board.is_empty() {
                // Without wrapping, so that each line takes one row, however wide its characters.
                output::text(&format!("\x1b[?7l{}\x1b[?7h\n", board.join("\n")))?;
            }
            Ok(())
        });
        writing.await?
    }
}

impl Audience for View {
    async fn tell(&self, entry: &Entry, state: &State) -> Result<()> {
        let lines = match self.form {
            Form::Json => vec![wording::json_line(entry)?],
            Form::Live if wording::is_routine(&entry.transition) => Vec::new(),
            Form::Live | Form::Lines => wording::lines(&entry.transition, state),
        };
        if self.form == Form::Live {
            let (now, earlier) = (Instant::now(), self.shown.take().map(|it| it.step_started));
            let is_new_step = matches!(entry.transition, Transition::StepStarted { .. });
            let step_started = earlier.filter(|_| !is_new_step).unwrap_or(now);
            self.shown.replace(Some(Shown { state: state.clone(), told: now, step_started }));
        }
        self.write(lines, Vec::new()).await
    }

    async fn note(&self, sentences: Vec<String>) {
        if !sentences.is_empty() {
            let _ = self.write(Vec::new(), sentences).await;
        }
    }
}
