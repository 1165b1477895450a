//! `hotcell checkpoint`

use anyhow::Result;
use hotcell_checkpoint::wording;
use hotcell_store::{Checkpoint, Store};
use serde_json::json;

use super::{Options, age};
use crate::cli::{figures, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,

    /// A name that can stand for its number
    #[arg(long, short = 'm', value_name = "TEXT", global = true)]
    label: Option<String>,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Take one, and print its number. This is the default
    Create,
    /// List the checkpoints, each with what made the change that ends at it
    List,
}

pub fn run(Args { action, label, options }: Args) -> Result<u8> {
    let places = options.places()?;
    if let Some(Action::List) = action {
        list(&Store::open(&places)?.checkpoints()?, options.json)?;
        return Ok(0);
    }
    let checkpoint = options.open(&places)?.checkpoint(label)?;
    match options.json {
        true => output::json(&wording::checkpoint_json(&checkpoint))?,
        false => output::line(&checkpoint.id.to_string())?,
    }
    Ok(0)
}

fn list(checkpoints: &[Checkpoint], as_json: bool) -> Result<()> {
    if as_json {
        let all: Vec<_> = checkpoints.iter().map(wording::checkpoint_json).collect();
        return output::json(&json!({"checkpoints": all}));
    }
    if checkpoints.is_empty() {
        return output::line("This workspace has no checkpoints.");
    }
    let row = |it: &Checkpoint| {
        [it.id.to_string(), age(it.time_ms), it.changed.to_string(), wording::origin(it)]
    };
    output::line(&figures::table(["ID", "TAKEN", "CHANGED", "BY"], checkpoints.iter().map(row)))
}
