//! `hotcell ls`

use anyhow::Result;
use hotcell_places::Places;
use hotcell_session::Status;
use hotcell_session::control::Registry;
use hotcell_text::escaped;

use super::figures::{maybe, size, span, table};
use super::{block_on, output};

#[derive(clap::Args)]
pub struct Args {
    /// Print each cell's status, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let cells = block_on(Registry::of(&Places::find(None)?).statuses())?;
    if args.json {
        output::json(&serde_json::json!({ "cells": cells }))?;
    } else if cells.is_empty() {
        output::line("no cells")?;
    } else {
        let heading = ["NAME", "KIND", "STATE", "AGE", "JOBS", "MEMORY", "WORKSPACE"];
        output::line(&table(heading, cells.iter().map(row)))?;
    }
    Ok(0)
}

fn row(cell: &Status) -> [String; 7] {
    [
        cell.name.to_string(),
        cell.kind.name().to_owned(),
        cell.state.clone(),
        span(cell.age_ms),
        cell.jobs.iter().filter(|job| job.is_live()).count().to_string(),
        maybe(cell.usage, |used| size(used.memory_bytes)),
        escaped(&cell.workspace),
    ]
}
