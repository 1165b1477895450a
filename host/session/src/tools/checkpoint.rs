use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use hotcell_cell::Cell;
use hotcell_checkpoint::changes::Shown;
use hotcell_checkpoint::choice::Chooser;
use hotcell_checkpoint::wording::{count, shortened};
use hotcell_checkpoint::{
    RevertPlan, RevertReport, RevertRequest, VisibleHistory, choice, wording,
};
use hotcell_store::{Checkpoint, Difference, Patch, Trees};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio::task::spawn_blocking;

use super::call::Call;
use super::definition::Tool;
use super::{Effect, Outcome};

/// How many checkpoints `list` gives.
const MOST_LISTED: usize = 30;
/// How many paths a result names in each list.
const MOST_PATHS: usize = 100;

#[derive(Deserialize, JsonSchema)]
pub struct CheckpointTool {
    action: Action,
    /// A checkpoint, or the change that ends at it. Default: the last change
    id: Option<String>,
    label: Option<String>,
    /// Only this file or folder
    path: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Create,
    List,
    Diff,
    Undo,
    Restore,
}

impl Tool for CheckpointTool {
    const NAME: &str = "checkpoint";
    const DESCRIPTION: &str = "Each call's changes are checkpointed. undo takes back one call, \
        .git and ignored files too; restore returns all other files to `id`.";
    const EFFECT: Effect = Effect::Edits;

    async fn run(self, call: &Call) -> Result<Outcome> {
        let paths = self.path.as_deref().map(|path| in_workspace(call, path)).transpose()?;
        let order = RevertRequest {
            paths: paths.into_iter().collect(),
            own_history: true,
            scope: Some(call.cwd.clone()),
            ..RevertRequest::default()
        };
        let (cell, id) = (Arc::clone(&call.cell), self.id.filter(|id| !id.is_empty()));
        let order = match self.action {
            Action::Create => {
                let id = cell.checkpoint(self.label.filter(|it| !it.is_empty())).await?.id;
                let mut outcome = Outcome::new(format!("checkpoint {id}"));
                outcome.set("id", id.to_string());
                return Ok(outcome);
            }
            Action::List => {
                let reach = cell.own_history().await?;
                return spawn_blocking(move || list(&reach)).await?;
            }
            Action::Diff => {
                let (now, room) = (cell.present_checkpoint().await?, call.room(None));
                let reach = cell.own_history().await?;
                let scope = choice::scope_name(&cell.places().workspace, &call.cwd);
                return spawn_blocking(move || {
                    let named = match id {
                        Some(id) => Some(reach.find(&id)?),
                        None => Chooser { anyone: true, scope: Some(&scope) }.to_show(&reach)?,
                    };
                    diff(&cell, &reach, (named, now), &order, room)
                })
                .await?;
            }
            Action::Undo => RevertRequest { undo: id, ..order },
            Action::Restore => {
                RevertRequest { restore: Some(id.context("`id` is missing")?), ..order }
                    .in_one_work_tree(&cell.places().workspace, &call.cwd)
            }
        };
        call.rights.check_may_write("files")?;
        let is_bare = order.undo.is_none() && order.restore.is_none();
        let reverted = cell.revert(order).await?;
        let (reach, target) = (cell.own_history().await?, reverted.plan.target.id);
        let mut outcome = report(reverted);
        if is_bare {
            outcome.add_notes(spawn_blocking(move || choice::passed_over(&reach, target)).await??);
        }
        Ok(outcome)
    }
}

fn in_workspace(call: &Call, given: &str) -> Result<PathBuf> {
    wording::beneath(&call.cell.places().workspace, &call.path(given)?)
}

fn list(reach: &VisibleHistory) -> Result<Outcome> {
    let mut newest: Vec<_> = reach.newest_first()?.flatten().take(MOST_LISTED + 1).collect();
    let is_cut = newest.drain(newest.len().min(MOST_LISTED)..).count() > 0;
    let mut outcome = Outcome::new(if newest.is_empty() { "no checkpoints" } else { "" });
    if is_cut {
        outcome.say("[older ones are left out]");
    }
    newest.reverse();
    for checkpoint in &newest {
        let (changed, origin) =
            (count(checkpoint.changed as usize, "path"), wording::origin(checkpoint));
        outcome.say(&format!("{}: {changed} changed, {origin}", checkpoint.id));
    }
    outcome.set("checkpoints", newest.iter().map(wording::checkpoint_json).collect::<Value>());
    outcome.set("truncated", is_cut);
    Ok(outcome)
}

fn diff(
    cell: &Cell,
    reach: &VisibleHistory,
    (named, now): (Option<Checkpoint>, Checkpoint),
    order: &RevertRequest,
    room: usize,
) -> Result<Outcome> {
    let (store, reader) = (reach.store(), reach.store().read()?);
    let shown = match named {
        Some(change) if change.changed > 0 => {
            Shown::of_change(reach, &reader.objects, &change, &order.paths)?
        }
        from => Shown::between(
            store,
            &reader.objects,
            [from.as_ref().unwrap_or(&now), &now],
            &order.paths,
        )?,
    };
    let mut patch: String = shown.remarks().map(|line| line + "\n").collect();
    let Shown { from, to, differences: mut changed, moves, .. } = shown;
    let trees = Trees::of(&reader.objects);
    let withdrawn = reach.withdrawn_since(from, &trees, &cell.places().workspace)?;
    let is_withdrawn = |it: &Difference| it.ends().any(|end| withdrawn.holds(&it.path, end));
    changed.retain(|it| !cell.withholds(it) && !is_withdrawn(it));
    for difference in &changed {
        if patch.len() <= room {
            for (_, line) in Patch::of(difference, &reader.objects)?.lines {
                patch.extend([&line, "\n"]);
            }
        }
    }
    let fitting = hotcell_protocol::room::fitting(&patch, room);
    let is_cut = fitting < patch.len();
    patch.truncate(fitting);
    let heading = format!(
        "from checkpoint {from} to {}: {}",
        to.id,
        count(changed.len() + moves.len(), "path")
    );
    let mut outcome = Outcome::new(heading);
    if is_cut {
        let line = |it| format!("{} {}", Difference::name(it), wording::name(it));
        shortened(changed.iter().map(line), MOST_PATHS).iter().for_each(|line| outcome.say(line));
    }
    outcome.say(&patch);
    outcome.set("id", to.id.to_string());
    outcome.set("from", from.to_string());
    let listed =
        moves.iter().map(wording::move_json).chain(changed.iter().map(wording::difference_json));
    outcome.set("changed", listed.take(MOST_PATHS).collect::<Value>());
    outcome.set("patch", patch);
    outcome.set("truncated", is_cut || changed.len() + moves.len() > MOST_PATHS);
    outcome.add_notes(is_cut.then(|| "The patch is cut to fit: narrow it with `path`.".to_owned()));
    Ok(outcome)
}

fn report(RevertReport { plan, after }: RevertReport) -> Outcome {
    let Some(after) = after else { return blocked(&plan) };
    let mut outcome = Outcome::new(format!("{}: {}", plan.done(), wording::origin(&plan.target)));
    for line in [plan.lines(MOST_PATHS), plan.not_restored_lines(MOST_PATHS)].concat() {
        outcome.say(&line);
    }
    if let Value::Object(fields) = plan.json(MOST_PATHS) {
        outcome.fields = fields;
    }
    match after {
        Ok(Checkpoint { id, .. }) => {
            outcome.say(&format!("This is change {id}."));
            outcome.set("id", id.to_string());
        }
        Err(error) => outcome.add_notes([format!("The result has no checkpoint: {error:#}.")]),
    }
    outcome.add_notes(plan.notes());
    if plan.not_restored.iter().any(|it| it.is_failure()) {
        outcome.fail("some paths could not be restored");
    }
    outcome
}

fn blocked(plan: &RevertPlan) -> Outcome {
    let id = plan.target.id;
    let mut outcome = Outcome::failure(&match plan.conflicts.is_empty() {
        true => anyhow!(
            "change {id} was not undone, because {}\n\
             If that job is yours and may end, `kill` it with the job tool, and undo again.",
            plan.in_use_lines(MOST_PATHS).join("; ")
        ),
        false => anyhow!(
            "conflict: change {id} was not undone, because these were changed again since: {}\n\
             Narrow the undo with `path`, or edit these by hand: a person may have changed them.",
            plan.conflict_lines(MOST_PATHS).join(", ")
        ),
    });
    let mut fields = plan.json(MOST_PATHS);
    ["conflicts", "in_use"].into_iter().for_each(|list| outcome.set(list, fields[list].take()));
    outcome
}
