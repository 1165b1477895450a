//! The hidden command that keeps a lasting cell.

use std::sync::Arc;

use anyhow::{Context, Result};
use hotcell_cell::CheckpointMode;
use hotcell_session::control;
use hotcell_session::control::{Kind, Name, Report, Server};
use hotcell_session::tools::Workbench;

use super::options::CellOptions;
use super::session::interruption;
use super::{block_on, output};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    detach: bool,

    #[arg(long)]
    cell: Option<Name>,

    #[command(flatten)]
    options: CellOptions,
}

pub fn run(args: Args) -> Result<u8> {
    if args.detach {
        return control::detach().map(|()| 0);
    }
    rustix::process::setsid().context("cannot start a session")?;
    block_on(async {
        let interrupted = interruption()?;
        let options = args.options.clone();
        let server = Server::new(Workbench::new(move || options.load()));
        server.workbench().set_checkpoint_mode(CheckpointMode::Ready);
        let failure = tokio::select! {
            kept = keep(&server, &args) => kept.err(),
            _ = interrupted => None,
        };
        let notes = server.close().await.notes;
        output::notes(&notes);
        // Nobody hears this if a report was sent before. It comes last, so that the name is free.
        let why = failure.map_or("the cell was stopped as it started".into(), |e| format!("{e:#}"));
        Report::Failed([vec![why], notes].concat().join("\n")).send()?;
        Ok(0)
    })
}

/// Returns when the cell is to end.
async fn keep(server: &Arc<Server>, args: &Args) -> Result<()> {
    let places = args.options.places()?;
    let Some(name) = server.open(&places, Kind::Lasting, args.cell.as_ref()).await? else {
        return Ok(Report::Taken.send()?);
    };
    server.workbench().cell().await?;
    Report::Up(name).send()?;
    tokio::select! {
        () = server.idle() => {}
        () = server.asked_to_stop() => {}
    }
    Ok(())
}
