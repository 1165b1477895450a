//! `hotcell top`: a live view of cells, their jobs, and what waits for an answer.

mod cells;
mod dialog;
mod draw;

use std::time::Duration;

use anyhow::Result;
use hotcell_places::Places;
use hotcell_session::control::Registry;
use ratatui::DefaultTerminal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{MissedTickBehavior, interval};

use self::cells::CellList;
use self::dialog::Dialog;
use super::full_screen::{self, Key};
use super::streams;

const REFRESH: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<u8> {
    full_screen::require_terminal(
        "top needs a terminal\n`hotcell ls` and `hotcell status` print the same figures.",
    )?;
    let places = Places::find(None)?;
    full_screen::show(async |terminal| watch(terminal, &places).await)
}

async fn watch(terminal: &mut DefaultTerminal, places: &Places) -> Result<()> {
    let (registry, mut list) = (Registry::of(places), CellList::new(places));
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
fn press(list: &mut CellList, dialog: &mut Dialog, keys: &[u8]) -> bool {
    for key in full_screen::keys_in(keys) {
        match (key, &mut dialog.open) {
            (Key::Quit, _) => return false,
            (Key::Row(rows), Some(open)) => open.pager.scroll(rows),
            (Key::Row(rows), None) => list.step(rows),
            (Key::Page(pages), Some(open)) => open.pager.turn(pages),
            (Key::Other(b'r'), _) => dialog.open_next(list.pending()),
            (Key::Other(key @ (b'y' | b's' | b'n')), _) => dialog.answer(key),
            (Key::Escape, open) => *open = None,
            _ => {}
        }
    }
    true
}
