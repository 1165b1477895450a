//! `hotcell gc`

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::{counted, output, size};
use crate::places::Places;
use crate::policy::{parse_duration, parse_size};
use crate::record::runs::{self, Archive, Run};

const AGE: &str = "30d";
const RUNS_SIZE: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Remove what is older than this
    #[arg(long, value_name = "TIME", default_value = AGE, value_parser = parse_duration)]
    max_age: Duration,

    /// Then remove the oldest, until the runs fit this size, and so do each workspace's checkpoints [default: 256MiB for the runs]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,

    /// Report as JSON
    #[arg(long)]
    json: bool,

    /// For the `gc` that runs by itself: the next run passes on what went wrong.
    #[arg(long, hide = true)]
    unattended: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let places = Places::find(None)?;
    let mut notes = Vec::new();
    if args.unattended {
        let _ = rustix::process::nice(10);
        if let Err(error) = collect(&places, &args, &mut notes) {
            notes.push(format!("Old runs could not be removed: {error:#}").replace('\n', ". "));
        }
        runs::collected(&places, &notes.join(" "));
        return Ok(0);
    }
    let collected = collect(&places, &args, &mut notes);
    output::notes(&notes);
    runs::collected(&places, "");
    collected.map(|()| 0)
}

fn collect(places: &Places, args: &Args, notes: &mut Vec<String>) -> Result<()> {
    let mut archive = Archive::open(places)?;
    let expired = archive.expire(args.max_age, args.max_size.unwrap_or(RUNS_SIZE));
    notes.append(&mut archive.notes);
    let expired = expired?;
    let bytes = |runs: &[Run]| runs.iter().map(|run| run.bytes).fold(0, u64::saturating_add);
    let (removed, kept) = (&expired.removed, &expired.kept);
    if args.json {
        return output::json(&json!({
            "runs": {"removed": removed.len(), "freed": bytes(removed), "kept": kept.len(), "bytes": bytes(kept)},
        }));
    }
    output::line(&format!(
        "Removed {} ({}), and kept {} ({}).",
        counted(removed.len(), "run"),
        size(bytes(removed)),
        kept.len(),
        size(bytes(kept))
    ))
}
