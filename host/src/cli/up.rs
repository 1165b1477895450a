//! `hotcell up`

use anyhow::{Result, ensure};
use hotcell_session::control::{Kind, Name};

use super::options::CellOptions;
use super::{block_on, output};

#[derive(clap::Args)]
pub struct Args {
    /// The cell's name [default: made from the workspace's]
    #[arg(long, value_name = "NAME")]
    cell: Option<Name>,

    #[command(flatten)]
    options: CellOptions,
}

pub fn run(args: Args) -> Result<u8> {
    let config = args.options.config();
    block_on(async {
        let joined = config.join_or_start(args.cell.as_ref()).await?;
        let entry = joined.client.entry();
        ensure!(
            entry.kind == Kind::Lasting,
            "the cell {} belongs to a `hotcell {}`, and ends with it\nChoose another name.",
            entry.name,
            entry.kind.name()
        );
        if joined.is_new {
            output::notes(&joined.client.take_notes().await);
        } else if config.has_policy_of(&joined).unwrap_or(false) {
            output::note("the cell was up already.");
        } else {
            output::note("the cell was up already, under another policy than it would get now.");
        }
        output::line(&entry.name.to_string())?;
        Ok(0)
    })
}
