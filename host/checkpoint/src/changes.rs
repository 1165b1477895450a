//! Reads the changes in the log: their steps, and the parts that belong to one call or job.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_git::undo::part_of;
use hotcell_store::{
    Change, Checkpoint, Difference, Edit, Entry, Id, Move, Objects, Step, Store, Trees, is_top,
};

use super::{VisibleHistory, choice, wording};

/// Returns the steps of all `parts`, which come in their order.
pub(super) fn steps_of_all(
    store: &Store,
    objects: &Objects,
    parts: &[Checkpoint],
) -> Result<Change> {
    let each = parts.iter().map(|part| Ok(store.steps_of(objects, part)?.0));
    Ok(Change(each.collect::<Result<Vec<_>>>()?.concat()))
}

/// Returns the first edit after the checkpoint `since` of the workspace's own mode, which no tree has.
/// A damaged change counts for nothing.
pub(super) fn first_edit_of_top(
    store: &Store,
    objects: &Objects,
    since: Id,
) -> Result<Option<Edit>> {
    let later = store.newest_first_from(since + 1)?.flatten().flat_map(|it| it.change);
    let changes = later.flat_map(|it| Change::read(objects, it));
    Ok(changes.filter_map(|change| change.edits().find(|it| is_top(&it.path)).cloned()).last())
}

/// Says whether `path` is one of git's own.
pub fn is_gits(path: &Path) -> bool {
    part_of(path).is_some()
}

/// What `diff` shows.
#[derive(Default)]
pub struct Shown {
    /// The checkpoint that it starts from.
    pub from: Id,
    /// The one that it ends at.
    pub to: Checkpoint,
    /// The paths that differ, sorted. One comes twice if someone else wrote to it in between.
    pub differences: Vec<Difference>,
    /// The renames of folders and of large files, in their order.
    pub moves: Vec<Move>,
    /// How many of git's own paths were left out of `differences`.
    pub git_paths: usize,
}

impl Shown {
    /// Sums up all that the call or job of `change` did. Of what lies in a `.git`, only what
    /// `paths` name is shown, and with any `paths` nothing else.
    pub fn of_change(
        history: &VisibleHistory,
        objects: &Objects,
        change: &Checkpoint,
        paths: &[PathBuf],
    ) -> Result<Self> {
        let parts = choice::parts_of(history, change, true)?;
        let from = parts.first().unwrap_or(change).id.saturating_sub(1);
        Ok(Self {
            from,
            to: change.clone(),
            ..Self::of_parts(history.store(), objects, &parts, paths)?
        })
    }

    /// As [`Self::of_change`], for these changes in their order. It sets no ends.
    pub fn of_parts(
        store: &Store,
        objects: &Objects,
        parts: &[Checkpoint],
        paths: &[PathBuf],
    ) -> Result<Self> {
        Ok(Self::of(steps_of_all(store, objects, parts)?, paths))
    }

    /// As [`Self::of_change`], for all that differs between two checkpoints.
    pub fn between(
        store: &Store,
        objects: &Objects,
        [from, to]: [&Checkpoint; 2],
        paths: &[PathBuf],
    ) -> Result<Self> {
        Ok(Self {
            from: from.id,
            to: to.clone(),
            ..Self::of(between(store, objects, from, to)?, paths)
        })
    }

    /// Returns the lines that a patch starts with, for what its form has no place for.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let renames = self.moves.iter().map(|step| format!("# renamed {}", wording::renamed(step)));
        let gits = format!("# {} of git's own changed", wording::count(self.git_paths, "path"));
        renames.chain((self.git_paths > 0).then_some(gits))
    }

    fn of(mut change: Change, paths: &[PathBuf]) -> Self {
        let (paths, Change(steps)) = (change.follow(paths), change);
        let is_named = |path: &Path| paths.iter().any(|it| path.starts_with(it));
        let is_chosen = |path: &Path| paths.is_empty() || is_named(path);
        let is_hidden = |path: &Path| {
            is_gits(path)
                && !paths.iter().any(|it| path.starts_with(it) && it.iter().any(|it| it == ".git"))
        };
        let (mut shown, mut by_path) = (Self::default(), BTreeMap::<_, Vec<Difference>>::new());
        for step in steps {
            match step {
                Step::Move(it) if is_chosen(&it.from) || is_chosen(&it.to) => shown.moves.push(it),
                Step::Edit(it) if is_chosen(&it.path) => {
                    let earlier = by_path.entry(it.path.clone()).or_default();
                    match earlier.last_mut().filter(|last| last.after == it.before) {
                        Some(last) => last.after = it.after,
                        None => earlier.push(it.difference()),
                    }
                }
                _ => {}
            }
        }
        let differs =
            |it: &Difference| it.is_kept() && !Entry::alike(it.before.as_ref(), it.after.as_ref());
        let (gits, others) =
            by_path.into_values().flatten().filter(differs).partition(|it| is_hidden(&it.path));
        shown.git_paths = Vec::len(&gits);
        Self { differences: others, ..shown }
    }
}

/// Returns all that differs between two checkpoints. Where one of them is not whole, that is what
/// the changes between them have.
pub(super) fn between(
    store: &Store,
    objects: &Objects,
    from: &Checkpoint,
    to: &Checkpoint,
) -> Result<Change> {
    if let Some((from, to)) = from.tree.zip(to.tree) {
        return Ok(Change::from_iter(Trees::of(objects).differences(from, to)?));
    }
    let mut parts = store.newest_first_from(from.id + 1)?.collect::<Result<Vec<_>>>()?;
    parts.retain(|it| it.id <= to.id);
    parts.reverse();
    steps_of_all(store, objects, &parts)
}
