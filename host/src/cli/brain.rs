//! The hidden command that keeps a lasting cell.

use anyhow::{Context, Result};
use hotcell_session::control::{self, Name};

use super::options::CellOptions;
use super::signals::interruption;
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
        let config = args.options.config();
        control::keep_lasting_cell(config, args.cell, interruption()?, output::notes).await?;
        Ok(0)
    })
}
