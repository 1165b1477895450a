//! `hotcell checkpoint`

use anyhow::Result;
use hotcell_checkpoint::wording;
use hotcell_store::{Checkpoint, Store};
use hotcell_text::escaped_json;

use super::Options;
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
        let store = options.caught_up(&places)?;
        if options.json {
            list_as_json(&store)?
        } else {
            list(&store)?
        }
        return Ok(0);
    }
    let checkpoint = options.open(&places)?.checkpoint(label)?;
    match options.json {
        true => output::json(&wording::checkpoint_json(&checkpoint))?,
        false => output::line(&checkpoint.id.to_string())?,
    }
    Ok(0)
}

/// A history can be long, so this reads it twice, first for the columns' widths, and keeps no row.
fn list(store: &Store) -> Result<()> {
    let now = hotcell_record::now();
    let padded_cells = |it: &Checkpoint| {
        let age = figures::span(now.saturating_sub(it.time_ms)) + " ago";
        [it.id.to_string(), age, it.changed.to_string()]
    };
    let heading = ["ID", "TAKEN", "CHANGED"];
    let (mut widths, mut count) = (heading.map(str::len), 0);
    for checkpoint in store.oldest_first()? {
        let cells = padded_cells(&checkpoint?);
        widths = std::array::from_fn(|column| widths[column].max(cells[column].len()));
        count += 1;
    }
    if count == 0 {
        return output::line("This workspace has no checkpoints.");
    }
    let row = |[id, taken, changed]: [String; 3], by: &str| {
        let [first, second, third] = widths;
        output::line(&format!("{id:first$}  {taken:second$}  {changed:third$}  {by}"))
    };
    row(heading.map(str::to_owned), "BY")?;
    for checkpoint in store.oldest_first()?.take(count) {
        let checkpoint = checkpoint?;
        row(padded_cells(&checkpoint), &wording::origin(&checkpoint))?;
    }
    Ok(())
}

/// Prints what [`output::json`] would for the whole list, one checkpoint at a time.
fn list_as_json(store: &Store) -> Result<()> {
    let mut checkpoints = store.oldest_first()?.peekable();
    if checkpoints.peek().is_none() {
        return output::json(&serde_json::json!({"checkpoints": []}));
    }
    output::line("{\n  \"checkpoints\": [")?;
    while let Some(checkpoint) = checkpoints.next() {
        let json = serde_json::to_string_pretty(&wording::checkpoint_json(&checkpoint?))?;
        let comma = if checkpoints.peek().is_some() { "," } else { "" };
        output::text(&format!("    {}{comma}\n", escaped_json(&json).replace('\n', "\n    ")))?;
    }
    output::line("  ]\n}")
}
