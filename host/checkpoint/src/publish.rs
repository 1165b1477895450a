//! Puts changes in the log: one for each call or job that is due, and one for all else that a whole
//! checkpoint has found.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_git::RepositoryReader;
use hotcell_record::now;
use hotcell_store::{
    Change, Checkpoint, Difference, Digest, Entry, Sealed, Trees, Why, Work, is_top,
};

use super::journal::Row;
use super::settings::Settings;
use super::tracker::{TakeOptions, Tracker};

/// What one call or job did.
pub struct Authored {
    pub work: Work,
    pub change: Change,
}

impl Tracker {
    /// Publishes one checkpoint, with the workspace's `tree` if that was looked at.
    pub(super) fn publish(
        &mut self,
        lock: &File,
        settings: &Settings,
        (change, tree): (&Change, Option<Sealed>),
        checkpoint: Checkpoint,
    ) -> Result<Checkpoint> {
        let mut pack = self.writer.pack();
        let stored = (!change.0.is_empty()).then(|| change.store(self.writer.objects(), &mut pack));
        let stored = stored.transpose().with_context(|| self.writer.unwritable())?;
        self.writer.add(lock, pack, false)?;
        let paths = change.edits().map(|it| &it.path).chain(change.moves().map(|it| &it.to));
        let totals = tree.map(|it| it.totals).unwrap_or_default();
        let checkpoint = Checkpoint {
            change: stored,
            changed: paths.collect::<HashSet<_>>().len() as u64,
            files: totals.files,
            git: RepositoryReader::of(&self.places.workspace).and_then(|facts| facts.head()),
            left_out: totals.left_out,
            run: settings.run.clone(),
            size: totals.size,
            time_ms: now(),
            tree: tree.map(|it| it.manifest),
            ..checkpoint
        };
        self.writer.publish(lock, checkpoint)
    }

    /// What differs between the last whole checkpoint and `tree`, and is no author's. `fresh` are
    /// the changes that are about to be published. The second list has what `tree` has newly left
    /// out, for a reason that nobody chose.
    pub(super) fn unexplained(
        &self,
        tree: Digest,
        fresh: &[Authored],
    ) -> Result<(Change, Vec<(PathBuf, Why)>)> {
        let (store, objects) = (self.writer.store(), self.writer.objects());
        let mut since = Vec::new();
        let mut old = self.writer.latest().and_then(|it| it.tree);
        if old.is_none() {
            let mut log = store.newest_first()?.flatten();
            old = log.find_map(|it| {
                it.tree.or_else(|| {
                    since.push(it);
                    None
                })
            });
        }
        let Some(old) = old else { return Ok(Default::default()) };
        let mut explained = Explained::default();
        // A damaged change only leaves its paths to be taken for a person's.
        let earlier = since.iter().rev().flat_map(|it| store.steps_of(objects, it));
        earlier.for_each(|change| explained.add(&change));
        fresh.iter().for_each(|it| explained.add(&it.change));
        for row in self.journal.table.rows() {
            match row {
                Row::Edit(it) => _ = explained.left.insert(it.path.0.clone(), None),
                Row::Move(it) => explained.moved.extend([it.from.clone(), it.to.clone()]),
            }
        }
        let trees = Trees::of(objects);
        let mut found = trees.differences(old, tree)?;
        found.retain(|it| !explained.has(&it.path));
        let dropped = found.iter().filter_map(dropped).collect();
        // No tree has the mode of its own top.
        for (path, left) in explained.left.iter().filter(|(path, _)| !is_top(path)) {
            if let Some(before) = left.clone().filter(|_| !explained.is_moved(path)) {
                let (path, after) = (path.clone(), trees.entry(tree, path)?);
                let difference = Difference { path, before, after };
                let is_private = difference.after == Some(Entry::LeftOut(Why::Private));
                if (difference.left_out().is_none() || is_private)
                    && !super::changes::is_gits(&difference.path)
                    && !Entry::alike(difference.before.as_ref(), difference.after.as_ref())
                    && trees.entry(old, &difference.path)?.is_none_or(|it| it.left_out().is_none())
                    && difference.before.iter().flat_map(Entry::content).all(|it| objects.has(&it))
                {
                    found.push(difference);
                }
            }
        }
        found.retain(Difference::is_kept);
        found.sort_by(|a, b| a.path.cmp(&b.path));
        Ok((Change::from_iter(found), dropped))
    }

    /// Whether a checkpoint that ends no change is due, for the sake of `tree` or of git's HEAD.
    pub(super) fn is_behind(&self, tree: Digest, options: &TakeOptions) -> bool {
        let git = RepositoryReader::of(&self.places.workspace).and_then(|facts| facts.head());
        let Some(latest) = self.writer.latest().filter(|it| it.tree.is_some()) else { return true };
        // A job that writes a log would otherwise make a checkpoint of each call.
        let may_wait = self.journal.table.len() > 0 && !options.is_asked;
        latest.git != git || (latest.tree != Some(tree) && !may_wait)
    }
}

/// The paths that authors have changed since the last whole checkpoint.
#[derive(Default)]
struct Explained {
    /// Each with what its last author left, unless that one may still be writing.
    left: BTreeMap<PathBuf, Option<Option<Entry>>>,
    /// Both ends of each rename.
    moved: HashSet<PathBuf>,
}

impl Explained {
    fn add(&mut self, change: &Change) {
        self.left.extend(change.edits().map(|it| (it.path.clone(), Some(it.after.clone()))));
        self.moved.extend(change.moves().flat_map(|it| [it.from.clone(), it.to.clone()]));
    }

    fn is_moved(&self, path: &Path) -> bool {
        !self.moved.is_empty() && path.ancestors().any(|it| self.moved.contains(it))
    }

    fn has(&self, path: &Path) -> bool {
        self.left.contains_key(path) || self.is_moved(path)
    }
}

fn dropped(difference: &Difference) -> Option<(PathBuf, Why)> {
    let why = difference.after.as_ref()?.left_out()?;
    is_unchosen(why).then(|| (difference.path.clone(), why))
}

/// Whether nobody wanted a path to be left out for this reason.
pub fn is_unchosen(why: Why) -> bool {
    matches!(why, Why::TooLarge | Why::TooDeep | Why::Unreadable | Why::Unstable | Why::Unkept)
}
