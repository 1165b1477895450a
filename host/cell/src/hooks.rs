//! The policy's commands for a cell's start and stop. They are jobs like any other.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hotcell_policy::{Hook, format_duration};
use hotcell_protocol::message::Program;

use super::jobs::{Jobs, Measure, Principal, State};
use super::{Cell, Command, Status};

const START_LIMIT: Duration = Duration::from_secs(600);
const STOP_LIMIT: Duration = Duration::from_secs(10);
/// How many bytes of a failed hook's output are told.
const TOLD: usize = 4 << 10;

/// Runs the start hooks in order, and stops at the first that fails.
pub async fn start(cell: &Arc<Cell>, jobs: &Jobs) -> Result<()> {
    for hook in &cell.policy().start_hooks {
        run(cell, jobs, "start", hook, START_LIMIT).await?;
    }
    Ok(())
}

/// Runs all the stop hooks, and returns notes on those that failed.
pub async fn stop(cell: &Arc<Cell>, jobs: &Jobs) -> Vec<String> {
    let mut notes = Vec::new();
    for hook in &cell.policy().stop_hooks {
        if let Err(error) = run(cell, jobs, "stop", hook, STOP_LIMIT).await {
            notes.extend(format!("{error:#}").lines().map(str::to_owned));
        }
    }
    notes
}

async fn run(
    cell: &Arc<Cell>,
    jobs: &Jobs,
    when: &str,
    hook: &Hook,
    limit: Duration,
) -> Result<()> {
    let name = format!("the {when} hook `{}` ({})", hook.line, hook.origin);
    let command = Command {
        deadline: Some(limit),
        // A start hook may leave a server behind.
        deadline_outlives_command: false,
        ..Command::new(Program::Shell(hook.line.clone().into()), cell.places().workspace.clone())
    };
    let job = jobs.start(cell, Principal::PERSON.into(), &hook.line, command).await;
    let job = job.with_context(|| format!("{name} cannot run"))?;
    job.result().await;
    let summary = job.summary();
    let how = match (summary.state, summary.status) {
        (State::Exited, Some(Status::Code(0))) => return Ok(()),
        (State::TimedOut, _) => format!("ran over its limit of {}", format_duration(limit)),
        (_, Some(Status::Code(code))) => format!("failed with exit code {code}"),
        (_, Some(Status::Signal(signal))) => format!("was ended by signal {signal}"),
        (_, None) => "was lost with the cell".to_owned(),
    };
    let output =
        job.take_output(TOLD, Measure::Plain, |_, _| "run the command to see them".to_owned());
    let printed = output.iter().flat_map(|excerpt| excerpt.text.lines());
    let printed = printed.map(|line| format!("\n  | {}", line.replace('\t', "    ")));
    let notes = job.take_notes().into_iter().map(|note| format!("\n{note}"));
    bail!("{name} {how}{}", printed.chain(notes).collect::<String>())
}
