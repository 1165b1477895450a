//! What the views that take the whole terminal share: setting it up, and reading its keys.

use std::io::{IsTerminal, stdin, stdout};

use anyhow::{Context, Result, ensure};
use ratatui::DefaultTerminal;

use super::block_on;
use super::signals::interruption;

const CONTROL_C: u8 = 3;
const ESCAPE: u8 = 0x1b;

/// What a key means in every view.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Quit,
    Escape,
    /// Up or down, by so many rows.
    Row(isize),
    /// Left or right.
    Column(isize),
    Page(isize),
    Other(u8),
}

/// Fails with `complaint` unless there is a terminal.
pub fn require_terminal(complaint: &'static str) -> Result<()> {
    ensure!(stdin().is_terminal() && stdout().is_terminal(), complaint);
    Ok(())
}

/// Runs `view` until it returns or a signal ends it, and leaves the terminal as it was.
pub fn show(view: impl AsyncFnOnce(&mut DefaultTerminal) -> Result<()>) -> Result<u8> {
    block_on(async {
        let interrupted = interruption()?;
        let mut terminal = ratatui::try_init().context("cannot set up the terminal")?;
        let status = tokio::select! {
            shown = view(&mut terminal) => shown.map(|()| 0),
            status = interrupted => Ok(status),
        };
        // On a terminal that hung up this fails, and dropping it would then panic over that.
        if terminal.show_cursor().and(ratatui::try_restore()).is_err() {
            std::mem::forget(terminal);
        }
        status
    })
}

/// The keys in what was read at once. Crossterm's events would hold back a key that comes together
/// with a resize.
pub fn keys_in(mut bytes: &[u8]) -> impl Iterator<Item = Key> {
    std::iter::from_fn(move || {
        let key;
        (key, bytes) = match bytes {
            [] => return None,
            [b'q' | CONTROL_C, rest @ ..] => (Key::Quit, rest),
            [b'k', rest @ ..] | [ESCAPE, b'[' | b'O', b'A', rest @ ..] => (Key::Row(-1), rest),
            [b'j', rest @ ..] | [ESCAPE, b'[' | b'O', b'B', rest @ ..] => (Key::Row(1), rest),
            [b'h', rest @ ..] | [ESCAPE, b'[' | b'O', b'D', rest @ ..] => (Key::Column(-1), rest),
            [b'l', rest @ ..] | [ESCAPE, b'[' | b'O', b'C', rest @ ..] => (Key::Column(1), rest),
            [b' ', rest @ ..] | [ESCAPE, b'[', b'6', b'~', rest @ ..] => (Key::Page(1), rest),
            [b'b', rest @ ..] | [ESCAPE, b'[', b'5', b'~', rest @ ..] => (Key::Page(-1), rest),
            [ESCAPE, rest @ ..] => (Key::Escape, rest),
            [key, rest @ ..] => (Key::Other(*key), rest),
        };
        Some(key)
    })
}
