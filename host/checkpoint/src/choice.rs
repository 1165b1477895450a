//! Which change a bare `undo` or `diff` means, and which others belong to it.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, bail};
use hotcell_protocol::message::journal::Author;
use hotcell_store::{Cause, Checkpoint, Id, Store, Work};

use super::VisibleHistory;
use super::visible::BEYOND_THE_CELL;
use super::wording::origin;
use super::work_list::{JOB, OVERDUE, is_call};

/// Whose change a bare `undo` or `diff` is about.
#[derive(Clone, Copy, Default)]
pub struct Chooser<'a> {
    /// Whether it may be one that no work made, which is a person's.
    pub anyone: bool,
    /// The [`scope_name`] of the calls that count. Work that has no scope is in every one.
    pub scope: Option<&'a str>,
}

/// Returns how checkpoints name the scope at the absolute path `folder`.
pub fn scope_name(workspace: &Path, folder: &Path) -> String {
    let name = folder.strip_prefix(workspace).unwrap_or(folder).to_string_lossy();
    if name.is_empty() { ".".into() } else { name.into() }
}

/// Goes through the checkpoints from the newest, each with whether no undo has taken it back.
pub fn with_standing(
    history: &VisibleHistory,
) -> Result<impl Iterator<Item = Result<(Checkpoint, bool)>>> {
    let mut undone = HashSet::<Id>::new();
    Ok(history.newest_first()?.map(move |checkpoint| {
        let checkpoint = checkpoint?;
        let stands = !undone.remove(&checkpoint.id);
        if checkpoint.cause == Cause::Undo && stands && !checkpoint.partial {
            undone.extend(checkpoint.target.iter().chain(&checkpoint.undone));
        }
        Ok((checkpoint, stands))
    }))
}

/// The call or job that made `change`, if it is known to be one.
fn author(change: &Checkpoint) -> Option<(Author, &Work)> {
    let [work] = &change.work[..] else { return None };
    Some((work.began_us?, work))
}

/// Returns who made the change of this name, if there is one and its author is known.
pub(super) fn author_of(store: &Store, name: &str) -> Option<Author> {
    Some(author(&store.find(name).ok()?)?.0)
}

/// Returns what all parts of one call or job have in common: when it began, and whether it is a
/// job. What a command leaves running is a job of its own.
pub fn work_of(change: &Checkpoint) -> Option<(Author, bool)> {
    author(change).map(|(author, work)| (author, work.tool == JOB))
}

/// Returns `change` and the other parts of its call or job, the oldest first. Work that is looked
/// at while it runs has several. Those that are undone come only `with_undone`.
pub fn parts_of(
    history: &VisibleHistory,
    change: &Checkpoint,
    with_undone: bool,
) -> Result<Vec<Checkpoint>> {
    let Some((began_us, _)) = author(change) else { return Ok(vec![change.clone()]) };
    let all = with_standing(history)?.flatten();
    let since = all.take_while(|(it, _)| it.time_ms >= began_us / 1000 || it.id >= change.id);
    let parts = since.filter(|(it, stands)| {
        it.id == change.id || (work_of(it) == work_of(change) && (*stands || with_undone))
    });
    let mut parts: Vec<_> = parts.map(|(it, _)| it).collect();
    parts.reverse();
    // A brain that is killed just after it has published a change leaves that to be published again.
    parts.dedup_by_key(|it| it.change);
    Ok(parts)
}

/// Returns the changes that stand of what the command of `change` has left running, the oldest first.
pub(super) fn sequels_of(history: &VisibleHistory, change: &Checkpoint) -> Result<Vec<Checkpoint>> {
    let Some((began_us, false)) = work_of(change) else { return Ok(Vec::new()) };
    let later = with_standing(history)?.flatten().take_while(|(it, _)| it.id > change.id);
    let sequels = later.filter(|(it, stands)| *stands && work_of(it) == Some((began_us, true)));
    let mut sequels: Vec<_> = sequels.map(|(it, _)| it).collect();
    sequels.reverse();
    Ok(sequels)
}

impl Chooser<'_> {
    /// The last change that is not undone yet, so that each `undo` goes one further back.
    ///
    /// A call's change comes before a later one that no work made, which is a person's. Such a one
    /// is chosen only for `anyone`, and only if it follows a checkpoint that was taken by hand and
    /// no work has changed anything since. A job's is never chosen. A command that outlasted its call
    /// has its place by its start, so that a server does not come before the calls that followed.
    fn last_change(self, history: &VisibleHistory) -> Result<Option<Checkpoint>> {
        let (mut persons, mut saw_work) = (None, false);
        let mut overdue: Option<(Author, Checkpoint)> = None;
        for checkpoint in with_standing(history)? {
            let (checkpoint, stands) = checkpoint?;
            if overdue.as_ref().is_some_and(|(began_us, _)| checkpoint.time_ms < began_us / 1000) {
                break;
            }
            if checkpoint.cause == Cause::Manual {
                if persons.is_some() && !saw_work {
                    return Ok(overdue.map(|it| it.1).or(persons));
                }
                (persons, saw_work) = (None, false);
            }
            let began =
                author(&checkpoint).map(|(began_us, work)| (began_us, work.tool == OVERDUE));
            let is_later = overdue.as_ref().map(|it| it.0) < Some(began.map_or(0, |it| it.0));
            if checkpoint.cause == Cause::Undo || checkpoint.changed == 0 {
            } else if stands && history.is_by_call(&checkpoint) && self.is_in_scope(&checkpoint) {
                match began {
                    _ if !is_later => {}
                    Some((began_us, true)) => {
                        (overdue, saw_work) = (Some((began_us, checkpoint)), true)
                    }
                    _ => return Ok(Some(checkpoint)),
                }
            } else if !checkpoint.work.is_empty() || checkpoint.cause == Cause::Restore {
                saw_work = true;
            } else if stands && self.anyone {
                persons.get_or_insert(checkpoint);
            }
        }
        Ok(overdue.map(|it| it.1))
    }

    fn is_in_scope(self, change: &Checkpoint) -> bool {
        let mut scopes = change.work.iter().filter_map(|work| work.scope.as_deref());
        self.scope.is_none_or(|own| scopes.all(|scope| scope == own))
    }

    /// Says whether the last change is a call's, whatever a look at the whole workspace would add.
    pub fn is_sure(self, history: &VisibleHistory) -> Result<bool> {
        let Some(change) = Self { anyone: false, ..self }.last_change(history)? else {
            return Ok(false);
        };
        let mut later = history.newest_first()?.flatten().take_while(|it| it.id > change.id);
        Ok(!self.anyone || later.all(|it| it.cause != Cause::Manual))
    }

    /// Returns the change that a bare `diff` shows: the one that `undo` would take, or else the last.
    pub fn to_show(self, history: &VisibleHistory) -> Result<Option<Checkpoint>> {
        match (Self { anyone: true, ..self }).last_change(history)? {
            None => Ok(history.newest_first()?.flatten().find(|it| it.changed > 0)),
            change => Ok(change),
        }
    }

    /// The change that `undo` takes back.
    pub(super) fn to_undo(
        self,
        history: &VisibleHistory,
        name: Option<&str>,
    ) -> Result<Checkpoint> {
        let Some(name) = name else {
            if let Some(change) = self.last_change(history)? {
                return Ok(change);
            }
            let way_on = passed_over(history, 0)?.unwrap_or_else(|| match history.is_whole() {
                true => "`hotcell checkpoint list` shows all that was recorded.".into(),
                false => format!(
                    "The tool reaches only the changes of its own cell and scope. {BEYOND_THE_CELL}"
                ),
            });
            bail!("there is no change to undo\n{way_on}");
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
}

/// Returns a sentence on the last change after the checkpoint `after` that no call made and that
/// stands. Whoever asked for a bare undo may have meant that one.
pub fn passed_over(history: &VisibleHistory, after: Id) -> Result<Option<String>> {
    let mut later = with_standing(history)?.flatten().take_while(|(it, _)| it.id > after);
    let found = later.find(|(it, stands)| {
        *stands && it.changed > 0 && it.target.is_none() && !it.work.iter().any(is_call)
    });
    Ok(found.map(|(change, _)| {
        let (id, program) = (change.id, if history.is_whole() { "hotcell " } else { "" });
        let by = if change.work.is_empty() { "" } else { "by " };
        let origin = origin(&Checkpoint { label: None, cause: Cause::Auto, ..change });
        format!("Change {id} was made {by}{origin}, and stays. `{program}diff {id}` shows it.")
    }))
}
