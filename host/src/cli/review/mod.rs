//! `hotcell review`: a run's calls with their files and diffs, from which a person can undo.

mod calls;
mod draw;
mod view;

use std::path::PathBuf;

use anyhow::Result;
use hotcell_checkpoint::OfflineCheckpoints;
use hotcell_places::Places;
use hotcell_record::Archive;
use ratatui::DefaultTerminal;
use tokio::signal::unix::{SignalKind, signal};

use self::view::View;
use super::full_screen::{self, Key};
use super::options::CellOptions;
use super::{output, streams};

#[derive(clap::Args)]
pub struct Args {
    /// The run's id, or the start of it [default: the last that changed the workspace]
    run: Option<String>,

    /// The folder that is meant [default: the enclosing git work tree, else the current folder]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,

    /// A policy file, or the name of a shipped policy, to lay over the others
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

pub fn run(Args { run, workspace, policy }: Args) -> Result<u8> {
    full_screen::require_terminal(
        "review needs a terminal\n`hotcell checkpoint list` and `hotcell diff` print the same.",
    )?;
    let options = CellOptions { workspace, policy, backend: None, image: None };
    let open = |places: &Places| {
        OfflineCheckpoints::open(places.clone(), hotcell_policy::load(places, &options.request())?)
    };
    let here = super::undo::places_of(&options)?;
    let run = run.map_or_else(|| last_to_change(open(&here)?), |run| Ok(Some(run)))?;
    let mut archive = Archive::open(&here)?;
    let chain =
        archive.find(run.as_deref(), &here.workspace).and_then(|run| archive.chain(&run.id));
    output::notes(&archive.notes);
    drop(archive);
    let chain = chain?;
    let places = here.at(&chain.run.workspace());
    let mut view = View::new(places.clone(), open(&places)?, chain)?;
    full_screen::show(async |terminal| follow(terminal, &mut view).await)
}

fn last_to_change(mut offline: OfflineCheckpoints) -> Result<Option<String>> {
    offline.catch_up()?;
    let mut work = offline.store().newest_first()?.flatten().flat_map(|it| it.work);
    Ok(work.find(|it| !it.run.is_empty()).map(|it| it.run))
}

async fn follow(terminal: &mut DefaultTerminal, view: &mut View) -> Result<()> {
    let (mut input, mut resized) = (streams::input(true), signal(SignalKind::window_change())?);
    loop {
        terminal.draw(|frame| draw::screen(frame, view))?;
        let bytes = tokio::select! {
            _ = resized.recv() => continue,
            bytes = input.recv() => bytes,
        };
        let Some(bytes) = bytes else { return Ok(()) };
        for key in full_screen::keys_in(&bytes) {
            match key {
                Key::Quit => return Ok(()),
                // What was typed ahead is no answer to a question that has not been shown.
                _ if view.question.is_some() && !view.pager.was_drawn() => {}
                key => view.press(key).await,
            }
        }
    }
}
