//! `hotcell top`: a live view of cells, their jobs, and what waits for an answer.

mod cells;
mod dialog;
mod draw;
mod pager;

use std::io::{IsTerminal, stdin, stdout};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hotcell_places::Places;
use hotcell_session::control::Registry;
use ratatui::DefaultTerminal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{MissedTickBehavior, interval};

use self::cells::CellList;
use self::dialog::Dialog;
use super::signals::interruption;
use super::{block_on, streams};

const REFRESH: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<u8> {
    ensure!(
        stdin().is_terminal() && stdout().is_terminal(),
        "top needs a terminal\n`hotcell ls` and `hotcell status` print the same figures."
    );
    let places = Places::find(None)?;
    block_on(async {
        let interrupted = interruption()?;
        let mut terminal = ratatui::try_init().context("cannot set up the terminal")?;
        let status = tokio::select! {
            watched = watch(&mut terminal, &places) => watched.map(|()| 0),
            status = interrupted => Ok(status),
        };
        // On a terminal that hung up this fails, and dropping it would then panic over that.
        if terminal.show_cursor().and(ratatui::try_restore()).is_err() {
            std::mem::forget(terminal);
        }
        status
    })
}

async fn watch(terminal: &mut DefaultTerminal, places: &Places) -> Result<()> {
    let (registry, mut list) = (Registry::of(places), CellList::new(places));
    // Not crossterm's events, which hold back a key that comes together with a resize.
    let (mut keys, mut resized) = (streams::input(true), signal(SignalKind::window_change())?);
    let mut dialog = Dialog::default();
    let mut ticks = interval(REFRESH);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = ticks.tick() => list.ask(registry.live().await?),
            () = list.hear() => {}
            () = dialog.hear() => ticks.reset_immediately(),
            _ = resized.recv() => {}
            keys = keys.recv() => if !keys.is_some_and(|keys| press(&mut list, &mut dialog, &keys)) {
                return Ok(());
            },
        }
        terminal.draw(|frame| draw::screen(frame, &list, &mut dialog))?;
    }
}

/// False if a key says to leave.
fn press(list: &mut CellList, dialog: &mut Dialog, mut keys: &[u8]) -> bool {
    const CONTROL_C: u8 = 3;
    const ESCAPE: u8 = 0x1b;
    loop {
        let (step, rest) = match keys {
            [] => return true,
            [b'q' | CONTROL_C, ..] => return false,
            [b'k', rest @ ..] | [ESCAPE, b'[' | b'O', b'A', rest @ ..] => (-1, rest),
            [b'j', rest @ ..] | [ESCAPE, b'[' | b'O', b'B', rest @ ..] => (1, rest),
            [b' ', rest @ ..] | [ESCAPE, b'[', b'6', b'~', rest @ ..] => {
                dialog.open.iter_mut().for_each(|open| open.pager.turn(1));
                (0, rest)
            }
            [b'b', rest @ ..] | [ESCAPE, b'[', b'5', b'~', rest @ ..] => {
                dialog.open.iter_mut().for_each(|open| open.pager.turn(-1));
                (0, rest)
            }
            [key, rest @ ..] => {
                match key {
                    b'r' => dialog.open_next(list.pending()),
                    b'y' | b's' | b'n' => dialog.answer(*key),
                    &ESCAPE => dialog.open = None,
                    _ => {}
                }
                (0, rest)
            }
        };
        match &mut dialog.open {
            Some(open) => open.pager.scroll(step),
            None => list.step(step),
        }
        keys = rest;
    }
}
