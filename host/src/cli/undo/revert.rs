//! `hotcell undo` and `hotcell restore`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use hotcell_checkpoint::wording::{count, shortened};
use hotcell_checkpoint::{
    RevertPlan, RevertReport, RevertRequest, VisibleHistory, choice, wording,
};
use hotcell_store::{Cause, Difference, Entry};
use hotcell_text::escaped_path;

use super::{Options, age, from_workspace};
use crate::cli::confirm::confirmed;
use crate::cli::output;

/// How many paths are named in each list. `--json` has them all.
const MOST_SHOWN: usize = 20;
/// The status after a conflict, a no, or a path that could not be restored.
const NOT_DONE: u8 = 1;

#[derive(clap::Args)]
pub struct UndoArgs {
    /// The change's number or label [default: the last that a call made and that is not undone yet]
    id: Option<String>,

    /// Also overwrite files that were changed again since
    #[arg(long)]
    force: bool,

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

    /// Also write paths that are in the quarantine, which the host may then run or obey
    #[arg(long)]
    protected: bool,

    /// Do not ask
    #[arg(long, short)]
    yes: bool,

    #[command(flatten)]
    options: Options,
}

pub fn undo(UndoArgs { id, force, common }: UndoArgs) -> Result<u8> {
    run(RevertRequest { undo: id, force, ..RevertRequest::default() }, &common)
}

pub fn restore(RestoreArgs { id, common }: RestoreArgs) -> Result<u8> {
    run(RevertRequest { restore: Some(id), ..RevertRequest::default() }, &common)
}

fn run(order: RevertRequest, Common { path, protected, yes, options }: &Common) -> Result<u8> {
    let places = options.places()?;
    let mut order =
        RevertRequest { paths: from_workspace(&places, path)?, protected: *protected, ..order };
    let (mut offline, is_bare) = (options.open_existing(&places)?, order.undo.is_none());
    if !yes {
        let plan = offline.propose(&order)?;
        if !plan.conflicts.is_empty() {
            return tell(RevertReport { plan, after: None }, options.json, true);
        }
        let lines = [heading(&plan), steps(&plan), plan.not_restored_lines(MOST_SHOWN)].concat();
        writeln!(io::stderr(), "{}", lines.join("\n"))?;
        let (id, paths) = (plan.target.id, count(plan.steps.len(), "path"));
        let (question, name) = match plan.cause {
            Cause::Undo => (format!("Undo change {id}, in {paths}?"), &mut order.undo),
            _ => (format!("Restore checkpoint {id}, in {paths}?"), &mut order.restore),
        };
        // A later change must not take the place of the one that was agreed to.
        *name = Some(id.to_string());
        if !confirmed(false, &question)? {
            output::note("Nothing was changed.");
            return Ok(NOT_DONE);
        }
    }
    let report = offline.revert(&order)?;
    if is_bare && report.plan.cause == Cause::Undo {
        let passed_over =
            choice::passed_over(&VisibleHistory::whole(offline.store()), report.plan.target.id)?;
        output::notes(passed_over.as_slice());
    }
    tell(report, options.json, *yes)
}

/// With `in_full`, the person has not seen the plan.
fn tell(RevertReport { plan, after }: RevertReport, as_json: bool, in_full: bool) -> Result<u8> {
    let mut fields = plan.json(usize::MAX);
    let Some(after) = after else {
        if as_json {
            fields["changed"] = serde_json::json!([]);
            output::json(&fields)?;
        }
        let paths = shortened(plan.conflicts.iter().map(|path| escaped_path(path)), MOST_SHOWN);
        output::error(&anyhow::anyhow!(
            "conflict: nothing was undone, because these were changed again after change {} ({}):\n  {}\n\
             Leave them out by naming the others with --path.",
            plan.target.id,
            wording::origin(&plan.target),
            paths.join("\n  ")
        ));
        return Ok(NOT_DONE);
    };
    let mut lines = if in_full { [heading(&plan), steps(&plan)].concat() } else { Vec::new() };
    lines.extend(plan.not_restored_lines(MOST_SHOWN));
    lines.push(format!("{}, in {}.", plan.done(), count(plan.steps.len(), "path")));
    match after {
        Ok(after) => {
            fields["id"] = after.id.to_string().into();
            lines.extend(
                (after.changed > 0)
                    .then(|| format!("`hotcell undo {}` takes this back.", after.id)),
            );
        }
        Err(error) => output::note(&format!("The result has no checkpoint: {error:#}.")),
    }
    lines.extend(plan.git_note());
    if as_json {
        output::json(&fields)?
    } else {
        output::line(&lines.join("\n"))?
    }
    if plan.not_restored.iter().any(|it| it.why == "protected") {
        output::note(
            "The protected paths that were not restored are in the quarantine, so work may have made \
             them. Read them with `hotcell diff`, and add --protected.",
        );
    }
    Ok(if plan.not_restored.iter().any(|it| it.is_failure()) { NOT_DONE } else { 0 })
}

fn heading(RevertPlan { cause, target, .. }: &RevertPlan) -> Vec<String> {
    let (id, age) = (target.id, age(target.time_ms));
    if *cause != Cause::Undo {
        return vec![format!("Checkpoint {id}, {age}: {}", wording::origin(target))];
    }
    if target.work.is_empty() || target.target.is_some() {
        return vec![format!("Change {id}, {age}: {}", wording::origin(target))];
    }
    let work = target.work.iter().map(|work| format!("  {}", wording::work(work)));
    [format!("Change {id}, {age}, is all that changed during:")].into_iter().chain(work).collect()
}

fn steps(plan: &RevertPlan) -> Vec<String> {
    let line = |step: &Difference| {
        let verb = match (&step.before, &step.after) {
            (_, None) => "delete",
            (None, _) => "bring back",
            (_, Some(Entry::Folder { .. })) if step.is_of_folders() => "reset the mode of",
            _ => "revert",
        };
        format!("{verb} {}", wording::name(step))
    };
    shortened(plan.steps.iter().map(line), MOST_SHOWN)
}
