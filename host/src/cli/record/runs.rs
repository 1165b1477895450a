//! `hotcell runs`

use std::path::PathBuf;

use anyhow::Result;
use hotcell_places::Places;
use hotcell_record::{Archive, Run, State, now};
use hotcell_text::escaped;
use serde_json::json;

use super::super::figures::{maybe, span, table};
use super::{counted, local_time, output};

/// How many runs the table has, unless it is told.
const LISTED: usize = 20;
const LONGEST_COMMAND: usize = 60;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,

    /// The folder whose runs are meant [default: the enclosing git work tree, else the current folder]
    #[arg(long, value_name = "DIR", conflicts_with = "all")]
    workspace: Option<PathBuf>,

    /// List the runs of every workspace
    #[arg(long, short)]
    all: bool,

    /// List only the latest N [default: 20, or all with --json]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,

    /// List as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write a run and its checkpoints as a bundle, which `verify` checks on any machine
    Export(super::export::Args),
}

pub fn run(args: Args) -> Result<u8> {
    if let Some(Action::Export(args)) = args.action {
        return super::export::run(args);
    }
    let places = Places::find(args.workspace.as_deref())?;
    let mut archive = Archive::open(&places)?;
    let mut runs = archive.runs()?;
    output::notes(&archive.notes);
    // A slow reader of our output must not hold the database.
    drop(archive);
    runs.retain(|run| args.all || run.workspace() == places.workspace);
    let count = runs.len();
    runs.truncate(args.limit.unwrap_or(if args.json { count } else { LISTED }));
    if args.json {
        return output::json(&json!({"runs": runs})).map(|()| 0);
    }
    if count == 0 {
        return output::line("No runs.").map(|()| 0);
    }
    let last = if args.all { "WORKSPACE AND COMMAND" } else { "COMMAND" };
    let heading = ["RUN", "STARTED", "TOOK", "KIND", "BACKEND", "STATE", "EVENTS", last];
    output::line(&table(heading, runs.iter().map(|run| row(run, args.all))))?;
    if runs.len() < count {
        let more = counted(count - runs.len(), "older run");
        output::note(&format!("{more} left out; `--limit {count}` lists all."));
    }
    Ok(0)
}

fn row(run: &Run, with_workspace: bool) -> [String; 8] {
    let until = run.ended.or((run.state == State::Running).then(now));
    let whole = run.command.as_deref().unwrap_or("-");
    let mut command: String = whole.chars().take(LONGEST_COMMAND).collect();
    if command.len() < whole.len() {
        command.push('…');
    }
    [
        run.id.clone(),
        local_time(run.started),
        maybe(until, |until| span(until.saturating_sub(run.started))),
        run.kind.clone(),
        maybe(run.backend.clone(), |backend| backend),
        run.state.name().to_owned(),
        run.events.to_string(),
        if with_workspace { format!("{}: {command}", run.workspace) } else { command },
    ]
    .map(|text| escaped(&text))
}
