//! `hotcell gc`

use std::time::Duration;

use anyhow::Result;
use hotcell_places::Places;
use hotcell_policy::{parse_duration, parse_size};
use hotcell_record::{Archive, Expired, Run};
use hotcell_store::{Collected, KEPT_AGE, KEPT_SIZE, Store};
use serde::Serialize;

use super::{counted, gone, output, size};

/// How many bytes of events are kept, of all workspaces together.
const RUNS_SIZE: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Remove what is older than this [default: 30d]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_age: Option<Duration>,

    /// Then remove the oldest, until the runs fit this size, and so do each workspace's checkpoints beyond the largest [default: 256MiB and 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,

    /// Report as JSON
    #[arg(long)]
    json: bool,

    /// For the `gc` that runs by itself: the next run passes on what went wrong.
    #[arg(long, hide = true)]
    unattended: bool,
}

#[derive(Serialize)]
struct Report {
    runs: Collected,
    checkpoints: Collected,
    #[serde(flatten)]
    gone: gone::Report,
    complete: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let places = Places::find(None)?;
    let mut notes = Vec::new();
    if args.unattended {
        // Without a terminal, no program that this starts can ask there for a password.
        let _ = rustix::process::setsid();
        let _ = rustix::process::nice(10);
        if let Err(error) = collect(&places, &args, &mut notes) {
            notes.push(format!("Old runs could not be removed: {error:#}").replace('\n', ". "));
        }
        hotcell_record::note_gc(&places, &notes.join(" "));
        return Ok(0);
    }
    let collected = collect(&places, &args, &mut notes);
    output::notes(&notes);
    hotcell_record::note_gc(&places, "");
    let report = collected?;
    if args.json {
        output::json(&report)?;
    } else {
        output::line(&line(&report.runs, "run"))?;
        output::line(&line(&report.checkpoints, "checkpoint"))?;
        report.gone.lines().iter().try_for_each(|line| output::line(line))?;
    }
    Ok(if report.complete { 0 } else { super::super::FAILED })
}

fn collect(places: &Places, args: &Args, notes: &mut Vec<String>) -> Result<Report> {
    let age = args.max_age.unwrap_or(KEPT_AGE);
    let mut archive = Archive::open(places)?;
    // Before the runs expire, since they may be all that tells a workspace's path.
    let gone = archive.runs().map(|runs| gone::set_aside(places, &runs, args.max_age, notes));
    let expired = archive.expire(age, args.max_size.unwrap_or(RUNS_SIZE));
    notes.append(&mut archive.notes);
    drop(archive);
    let (Expired { removed, kept }, mut gone) = (expired?, gone?);
    let bytes = |runs: &[Run]| runs.iter().map(|run| run.bytes).fold(0, u64::saturating_add);
    let runs = Collected {
        removed: removed.len() as u64,
        kept: kept.len() as u64,
        freed_bytes: bytes(&removed),
        kept_bytes: bytes(&kept),
        ..Collected::default()
    };
    // Whoever takes such a run up may return to its checkpoints.
    let unfinished = kept.iter().filter(|run| run.resumable);
    let spared: Vec<_> =
        unfinished.map(|run| places.at(&run.workspace()).workspace_state()).collect();
    let (mut checkpoints, mut complete) = (Collected::default(), true);
    for folder in Store::folders(places) {
        let is_spared = spared.iter().any(|state| folder.starts_with(state));
        let size = if is_spared { u64::MAX } else { args.max_size.unwrap_or(KEPT_SIZE) };
        match Store::at(folder).and_then(|store| store.gc(age, size)) {
            Ok(collected) => {
                notes.extend(collected.for_room.iter().map(ToString::to_string));
                checkpoints += collected;
            }
            Err(error) => {
                notes.push(format!("Not all old checkpoints could be removed: {error:#}."));
                complete = false;
            }
        }
    }
    gone.remove(places, args.unattended, notes);
    complete &= !gone.has_failed;
    Ok(Report { runs, checkpoints, gone, complete })
}

fn line(collected: &Collected, noun: &str) -> String {
    let Collected { removed, kept, freed_bytes, kept_bytes, .. } = *collected;
    let (removed, freed, left) = (counted(removed, noun), size(freed_bytes), size(kept_bytes));
    format!("Removed {removed} ({freed}), and kept {kept} ({left}).")
}
