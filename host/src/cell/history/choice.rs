//! Which change a bare `undo` or `diff` means.

use std::collections::HashSet;

use anyhow::{Result, bail};

use crate::record::checkpoints::{Cause, Checkpoint, Store};

/// The last change that is not undone yet, so that each `undo` goes one further back.
///
/// A call's change comes before a later one that no work overlapped, which is a person's. Such a
/// one is chosen only for `anyone`, and only if no call has changed anything since the last
/// checkpoint that was taken by hand.
pub fn last_change(store: &Store, anyone: bool) -> Result<Option<Checkpoint>> {
    let (mut undone, mut persons, mut saw_work) = (HashSet::new(), None, false);
    for checkpoint in store.newest_first()? {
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
        } else if is_by_work && is_live {
            return Ok(Some(checkpoint));
        } else if is_by_work {
            saw_work = true;
        } else if is_live && anyone {
            persons.get_or_insert(checkpoint);
        }
    }
    Ok(persons.filter(|_| !saw_work))
}

/// The two ends of what `diff` shows. For a checkpoint that ends no change, or with `since`, that
/// is all that has changed from it to `now`.
pub fn to_show(
    store: &Store,
    name: Option<&str>,
    since: bool,
    now: &Checkpoint,
) -> Result<(Checkpoint, Checkpoint)> {
    let end = match name {
        Some(name) => store.find(name)?,
        None => {
            let any = || {
                Ok::<_, anyhow::Error>(store.newest_first()?.flatten().find(|it| it.changed > 0))
            };
            match last_change(store, true)? {
                Some(change) => change,
                None => any()?.unwrap_or_else(|| now.clone()),
            }
        }
    };
    Ok(if since || end.changed == 0 { (end, now.clone()) } else { (store.before(&end)?, end) })
}

/// The change that `undo` takes back.
pub fn to_undo(store: &Store, name: Option<&str>, anyone: bool) -> Result<Checkpoint> {
    let Some(name) = name else {
        let Some(change) = last_change(store, anyone)? else {
            bail!(
                "there is no change to undo\n\
                 `hotcell checkpoint list` shows all that was recorded. Changes are recorded in \
                 `mcp` and lasting cells, and by `run --checkpoint`."
            );
        };
        return Ok(change);
    };
    let change = store.find(name)?;
    if change.changed == 0 {
        let id = change.id;
        bail!("checkpoint {id} ends no change\nTo return the workspace to it, use `restore {id}`.");
    }
    Ok(change)
}
