//! `hotcell undo` and `hotcell restore`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use hotcell_checkpoint::changes::is_gits;
use hotcell_checkpoint::wording::count;
use hotcell_checkpoint::{
    RevertPlan, RevertReport, RevertRequest, VisibleHistory, choice, wording,
};
use hotcell_store::Cause;

use super::{Options, age, end_jobs, from_workspace};
use crate::cli::confirm::confirmed;
use crate::cli::{block_on, output};

/// How many paths are named in each list. `--json` has them all.
const MOST_SHOWN: usize = 20;
/// The status after a conflict, a no, or a path that could not be restored.
const NOT_DONE: u8 = 1;

#[derive(clap::Args)]
pub struct UndoArgs {
    /// The change's number or label [default: the last that a call made and that is not undone yet]
    id: Option<String>,

    /// Also overwrite files whose later changes cannot be merged
    #[arg(long)]
    force: bool,

    /// End the jobs that have one of its files open for writing
    #[arg(long)]
    end_jobs: bool,

    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The checkpoint's number or label
    id: String,

    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// Only this file or folder
    #[arg(long, value_name = "PATH")]
    path: Vec<PathBuf>,

    /// Also write what work may have planted, which the host may then run or obey
    #[arg(long)]
    protected: bool,

    /// Do not ask
    #[arg(long, short)]
    yes: bool,

    #[command(flatten)]
    options: Options,
}

pub fn undo(UndoArgs { id, force, end_jobs, common }: UndoArgs) -> Result<u8> {
    run(RevertRequest { undo: id, force, ..RevertRequest::default() }, &common, end_jobs)
}

pub fn restore(RestoreArgs { id, common }: RestoreArgs) -> Result<u8> {
    run(RevertRequest { restore: Some(id), ..RevertRequest::default() }, &common, false)
}

fn run(
    order: RevertRequest,
    Common { path, protected, yes, options }: &Common,
    may_end_jobs: bool,
) -> Result<u8> {
    let places = options.places()?;
    let mut order =
        RevertRequest { paths: from_workspace(&places, path)?, protected: *protected, ..order };
    let (mut offline, is_bare) = (options.open_existing(&places)?, order.undo.is_none());
    if !yes || may_end_jobs {
        let mut plan = offline.propose(&order)?;
        // A later change must not take the place of the one that is agreed to.
        let name = if plan.cause == Cause::Undo { &mut order.undo } else { &mut order.restore };
        *name = Some(plan.target.id.to_string());
        if plan.waits_for_jobs() && (may_end_jobs || wants_jobs_ended(&plan)?) {
            block_on(end_jobs(&places, &plan))?;
            plan = offline.propose(&order)?;
        }
        if plan.is_blocked() {
            return tell(RevertReport { plan, after: None }, options.json, true);
        }
        if !yes && !agrees_to(&plan)? {
            output::note("Nothing was changed.");
            return Ok(NOT_DONE);
        }
    }
    let report = offline.revert(&order)?;
    if is_bare && report.plan.cause == Cause::Undo {
        let history = VisibleHistory::whole(offline.store());
        output::notes(choice::passed_over(&history, report.plan.target.id)?.as_slice());
    }
    tell(report, options.json, *yes)
}

fn wants_jobs_ended(plan: &RevertPlan) -> Result<bool> {
    if !io::IsTerminal::is_terminal(&io::stdin()) {
        return Ok(false);
    }
    writeln!(io::stderr(), "{}\n{}", heading(plan), plan.in_use_lines(MOST_SHOWN).join("\n"))?;
    confirmed(false, "End that work, so that the change can be undone?")
}

fn agrees_to(plan: &RevertPlan) -> Result<bool> {
    let lines = [vec![heading(plan)], plan.lines(MOST_SHOWN), plan.not_restored_lines(MOST_SHOWN)];
    writeln!(io::stderr(), "{}", lines.concat().join("\n"))?;
    let what = if plan.cause == Cause::Undo { "Undo change" } else { "Restore checkpoint" };
    confirmed(false, &format!("{what} {}, in {}?", plan.target.id, count(plan.paths(), "path")))
}

/// With `in_full`, the person has not seen the plan.
fn tell(RevertReport { plan, after }: RevertReport, as_json: bool, in_full: bool) -> Result<u8> {
    let mut fields = plan.json(usize::MAX);
    let Some(after) = after else {
        if as_json {
            ["changed", "merged", "refs"]
                .iter()
                .for_each(|list| fields[list] = serde_json::json!([]));
            output::json(&fields)?;
        }
        output::error(&why_blocked(&plan));
        return Ok(NOT_DONE);
    };
    let mut lines =
        if in_full { [vec![heading(&plan)], plan.lines(MOST_SHOWN)].concat() } else { Vec::new() };
    lines.extend(plan.not_restored_lines(MOST_SHOWN));
    lines.extend(plan.outcome(after.as_ref().ok()));
    match after {
        Ok(after) => fields["id"] = after.id.to_string().into(),
        Err(error) => output::note(&format!("The result has no checkpoint: {error:#}.")),
    }
    lines.extend(plan.notes());
    if as_json {
        output::json(&fields)?
    } else {
        output::line(&lines.join("\n"))?
    }
    if plan.not_restored.iter().any(|it| it.why == "protected") {
        output::note(
            "Work may have made what the protected paths were to get, and the host would obey it. \
             Read them with `hotcell diff --path`, and add --protected.",
        );
    }
    Ok(if plan.not_restored.iter().any(|it| it.is_failure()) { NOT_DONE } else { 0 })
}

fn why_blocked(plan: &RevertPlan) -> anyhow::Error {
    let (id, origin) = (plan.target.id, wording::origin(&plan.target));
    if plan.conflicts.is_empty() {
        let way_on = if plan.waits_for_jobs() {
            "Add --end-jobs to end that work"
        } else {
            "End that program"
        };
        return anyhow!(
            "nothing was undone, because change {id} ({origin}) has files that are in use:\n  {}\n\
             {way_on} first, or name the other files with --path.",
            plan.in_use_lines(MOST_SHOWN).join("\n  ")
        );
    }
    let paths = plan.conflict_lines(MOST_SHOWN);
    let has_others =
        plan.steps().any(|it| !is_gits(&it.path) && !plan.conflicts.contains(&it.path));
    let narrowing = if has_others { "Name the other files with --path, or add" } else { "Add" };
    anyhow!(
        "conflict: nothing was undone, because these were changed again after change {id} ({origin}), \
         and cannot be merged:\n  {}\n\
         {narrowing} --force to overwrite the later changes, which another undo brings back.",
        paths.join("\n  ")
    )
}

fn heading(RevertPlan { cause, target, .. }: &RevertPlan) -> String {
    let what = if *cause == Cause::Undo { "Change" } else { "Checkpoint" };
    format!("{what} {}, {}: {}", target.id, age(target.time_ms), wording::origin(target))
}
