//! Which change a bare `undo` or `diff` means.

use std::collections::HashSet;

use anyhow::{Result, bail};
use hotcell_store::{Cause, Checkpoint, Id, Work};

use super::VisibleHistory;
use super::visible::BEYOND_THE_CELL;
use super::wording::origin;
use super::work_list::{OVERDUE, is_call};

/// The last change that is not undone yet, so that each `undo` goes one further back.
///
/// A call's change comes before a later one that no work overlapped, which is a person's. Such a
/// one is chosen only for `anyone`, and only if no call has changed anything since the last
/// checkpoint that was taken by hand. One that only jobs overlapped may be a person's too, and is
/// never chosen.
fn last_change(history: &VisibleHistory, anyone: bool) -> Result<Option<Checkpoint>> {
    let (mut undone, mut persons, mut saw_work) = (HashSet::new(), None, false);
    for checkpoint in history.newest_first()? {
        let checkpoint = checkpoint?;
        if checkpoint.cause == Cause::Manual {
            if persons.is_some() && !saw_work {
                break;
            }
            (persons, saw_work) = (None, false);
        }
        let is_by_work = !checkpoint.work.is_empty() || checkpoint.cause == Cause::Restore;
        let is_live = !undone.contains(&checkpoint.id);
        if checkpoint.cause == Cause::Undo {
            undone.extend(checkpoint.target.filter(|_| is_live && !checkpoint.partial));
        } else if checkpoint.changed == 0 {
        } else if history.is_by_call(&checkpoint) && is_live {
            return Ok(Some(checkpoint));
        } else if is_by_work {
            saw_work = true;
        } else if is_live && anyone {
            persons.get_or_insert(checkpoint);
        }
    }
    Ok(persons.filter(|_| !saw_work))
}

/// The changes after the checkpoint `after` that no call made and that stand, newest first.
fn outside_of_calls(
    history: &VisibleHistory,
    after: Id,
) -> Result<impl Iterator<Item = Checkpoint>> {
    let mut undone = HashSet::new();
    let later = history.newest_first()?.flatten().take_while(move |it| it.id > after);
    Ok(later.filter(move |change| {
        let is_live = !undone.contains(&change.id);
        let undoes = change.cause == Cause::Undo && is_live && !change.partial;
        undone.extend(change.target.filter(|_| undoes));
        let is_by_call = change.target.is_some() || change.work.iter().any(is_call);
        change.changed > 0 && !is_by_call && is_live
    }))
}

/// A change after `last` that may be the rest of the requester's last command, or else a person's. A
/// command that had outlasted its call before `last` was made is not the last one.
fn rival(history: &VisibleHistory, last: &Checkpoint) -> Result<Option<Checkpoint>> {
    let is_later_command = |work: &Work| {
        let is_same = |it: &Work| (&it.run, it.job, &it.tool) == (&work.run, work.job, &work.tool);
        work.tool == OVERDUE
            && history.is_own_run(Some(&work.run))
            && !last.work.iter().any(is_same)
    };
    Ok(outside_of_calls(history, last.id)?.find(|it| it.work.iter().any(is_later_command)))
}

/// Returns a sentence on the last change after the checkpoint `after` that no call made and that
/// stands. Whoever asked for a bare undo may have meant that one.
pub fn passed_over(history: &VisibleHistory, after: Id) -> Result<Option<String>> {
    Ok(outside_of_calls(history, after)?.next().map(|change| {
        let (id, program) = (change.id, program(history));
        let by = if change.work.is_empty() { "" } else { ", by a job or by a person" };
        format!(
            "Change {id} was made outside of any call{by}, and stays. `{program}diff {id}` shows it."
        )
    }))
}

fn program(history: &VisibleHistory) -> &'static str {
    if history.is_whole() { "hotcell " } else { "" }
}

/// Returns the two ends of what `diff` shows. For a checkpoint that ends no change, or with
/// `since`, that is all that has changed from it to `now`.
pub fn to_show(
    history: &VisibleHistory,
    name: Option<&str>,
    since: bool,
    now: &Checkpoint,
) -> Result<(Checkpoint, Checkpoint)> {
    let end = match name {
        Some(name) => history.find(name)?,
        None => {
            let any = || {
                Ok::<_, anyhow::Error>(history.newest_first()?.flatten().find(|it| it.changed > 0))
            };
            match last_change(history, true)? {
                Some(change) => rival(history, &change)?.unwrap_or(change),
                None => match any()? {
                    Some(change) => change,
                    // The change that ends there may be out of reach.
                    None => Checkpoint { changed: 0, ..now.clone() },
                },
            }
        }
    };
    Ok(if since || end.changed == 0 {
        (end, now.clone())
    } else {
        (history.store().before(&end)?, end)
    })
}

/// The change that `undo` takes back.
pub(super) fn to_undo(
    history: &VisibleHistory,
    name: Option<&str>,
    anyone: bool,
) -> Result<Checkpoint> {
    let Some(name) = name else {
        let Some(change) = last_change(history, anyone)? else {
            let way_on = passed_over(history, 0)?.unwrap_or_else(|| match history.is_whole() {
                true => "`hotcell checkpoint list` shows all that was recorded. Changes are \
                    recorded in `mcp` and lasting cells, and by `run --checkpoint`."
                    .into(),
                false => format!("The tool reaches only its own cell's changes. {BEYOND_THE_CELL}"),
            });
            bail!("there is no change to undo\n{way_on}");
        };
        if let Some(later) = rival(history, &change)? {
            let (last, newer, program) = (change.id, later.id, program(history));
            bail!(
                "nothing was undone, because either change {newer} or change {last} may be meant\n\
                 Change {newer} was made while no call waited, by a person or by {}. Change {last} \
                 is the last that a call made: {}. `{program}diff {newer}` shows the newer one, and \
                 `{program}undo ID` takes either.",
                origin(&later),
                origin(&change)
            );
        }
        return Ok(change);
    };
    let change = history.find(name)?;
    if change.changed == 0 {
        let id = change.id;
        bail!(
            "checkpoint {id} ends no change\n\
             `diff {id}` shows all that has changed since, which is what `restore {id}` would replace."
        );
    }
    Ok(change)
}
