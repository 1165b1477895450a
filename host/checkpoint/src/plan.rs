//! What an undo or a restore would do, from three trees: the one that is wanted, the one that the
//! change left, and the one that is there now.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hotcell_store::{Cause, Checkpoint, Difference, Entry, Id, Trees};
use hotcell_text::escaped_path;

use super::choice;
use super::rights::Rights;
use super::settings::Settings;
use super::tracker::Tracker;
use super::visible::VisibleHistory;

/// What a person or an agent asks of `undo` or `restore`. The default is a bare undo.
#[derive(Clone, Default)]
pub struct RevertRequest {
    /// The checkpoint to restore. Without one, it is an undo.
    pub restore: Option<String>,
    /// The change to undo. Without one, it is the last.
    pub undo: Option<String>,
    /// The files and folders to revert, from the top of the workspace. Without any, everything is.
    pub paths: Vec<PathBuf>,
    /// Whether to overwrite what was changed again since.
    pub force: bool,
    /// Whether a person also wants the paths that are in the quarantine.
    pub protected: bool,
    /// Whether an agent is kept to the history of its own cell. A loop also rolls back its earlier
    /// cells' work.
    pub own_history: bool,
}

/// Who asks for an undo or a restore.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Requester {
    Person,
    /// An agent gets only what its cell could write. Where its calls are not tracked by
    /// checkpoints, its bare undo may take a change that no call is known to have made.
    Agent {
        is_tracked: bool,
    },
}

/// The steps of an undo or a restore, and what it leaves alone.
pub struct RevertPlan {
    /// Whether it is an undo or a restore.
    pub cause: Cause,
    /// The end of the change to undo, or the checkpoint to restore.
    pub target: Checkpoint,
    /// The checkpoint that the paths return to.
    pub wanted: Checkpoint,
    /// The checkpoint that has the workspace before any step is made.
    pub now: Checkpoint,
    /// The differences from what is there to what is wanted, sorted by path.
    pub steps: Vec<Difference>,
    /// Paths that were changed again since. With any, nothing is done.
    pub conflicts: Vec<PathBuf>,
    /// The paths that stay as they are. Those that are known to differ come first.
    pub not_restored: Vec<NotRestored>,
    /// The changes that deleted what is not restored for that reason.
    pub(super) deleted_in: BTreeSet<Id>,
    /// The steps on protected paths.
    pub(super) guarded: BTreeSet<PathBuf>,
}

/// A path that an undo or a restore leaves as it is.
pub struct NotRestored {
    /// The path, from the top of the workspace.
    pub path: PathBuf,
    /// The reason, which is the name of a [`Why`](hotcell_store::Why), or `protected`, `deleted`,
    /// `not_empty`, `changed` or `failed`.
    pub why: &'static str,
    /// Whether it is known to differ from what is wanted. Of most that is left out, nobody knows.
    pub differs: bool,
    /// What went wrong, if the reason is `failed`.
    pub error: Option<String>,
}

impl NotRestored {
    pub(super) fn differing(path: PathBuf, why: &'static str) -> Self {
        Self { path, why, differs: true, error: None }
    }
}

impl RevertRequest {
    /// Says whether `path` is among the request's paths, or beneath one.
    pub fn selects(&self, path: &Path) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|chosen| path.starts_with(chosen))
    }

    /// Whether `path`, which is left out, may hold something that is selected.
    fn touches(&self, path: &Path) -> bool {
        self.selects(path) || self.paths.iter().any(|chosen| chosen.starts_with(path))
    }
}

impl Tracker {
    pub(super) fn plan(
        &self,
        settings: &Settings,
        request: &RevertRequest,
        requester: Requester,
        now: Checkpoint,
    ) -> Result<RevertPlan> {
        let (store, trees) = (self.writer.store(), Trees::of(self.writer.objects()));
        let history = match requester {
            Requester::Agent { is_tracked } if request.own_history => {
                self.own_history(settings, is_tracked)
            }
            _ => VisibleHistory::whole(store),
        };
        let (cause, target, wanted, left) = match &request.restore {
            Some(name) => {
                let target = history.find(name)?;
                (Cause::Restore, target.clone(), target, now.tree)
            }
            None => {
                let anyone = requester != Requester::Agent { is_tracked: true };
                let change = choice::to_undo(&history, request.undo.as_deref(), anyone)?;
                (Cause::Undo, change.clone(), store.before(&change)?, change.tree)
            }
        };
        for path in &request.paths {
            let mut is_known = path.as_os_str().is_empty();
            for tree in [wanted.tree, left] {
                is_known |= trees.entry(tree, path)?.is_some();
            }
            ensure!(is_known, "neither end of the change has {}", escaped_path(path));
        }
        let mut not_restored = BTreeMap::new();
        for (path, why) in [trees.left_out(wanted.tree)?, trees.left_out(left)?].concat() {
            if request.touches(&path) {
                let unknown = NotRestored::differing(path.clone(), why.name());
                not_restored.insert(path, NotRestored { differs: false, ..unknown });
            }
        }
        let mut refuse = |path: &Path, why| {
            not_restored.insert(path.to_owned(), NotRestored::differing(path.to_owned(), why));
        };

        let withdrawn = history.withdrawn_since(wanted.id, &trees)?;
        let rights = Rights::new(self, settings, request, requester, withdrawn)?;
        let (mut steps, mut conflicts, mut guarded) =
            (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
        let mut deleted_in = BTreeSet::new();
        for change in trees.differences(wanted.tree, left)? {
            if let Some(why) = change.left_out().filter(|_| request.touches(&change.path)) {
                refuse(&change.path, why.name());
            }
            if change.left_out().is_some() || !request.selects(&change.path) {
                continue;
            }
            // The path itself, and the folders that it needs and that are not there.
            let mut needed = Vec::new();
            for path in change.path.ancestors().filter(|path| !path.as_os_str().is_empty()) {
                let (before, after) =
                    (trees.entry(now.tree, path)?, trees.entry(wanted.tree, path)?);
                let is_there = match path == change.path {
                    true => Entry::alike(before.as_ref(), after.as_ref()),
                    false => {
                        change.before.is_none() || before.as_ref().is_some_and(Entry::is_folder)
                    }
                };
                if is_there || steps.contains_key(path) {
                    break;
                }
                needed.push(Difference { path: path.to_owned(), before, after });
            }
            if let Some(why) = needed.iter().find_map(|step| rights.refusal(step)) {
                refuse(&change.path, why);
                let deletions = needed.iter().filter_map(|step| rights.deletion(step));
                deleted_in.extend(deletions.filter(|_| why == "deleted"));
                continue;
            }
            for step in needed {
                let as_left = trees.entry(left, &step.path)?;
                let is_folder =
                    |entry: &Option<Entry>| entry.as_ref().is_some_and(Entry::is_folder);
                let is_harmless = Entry::alike(step.before.as_ref(), as_left.as_ref())
                    || step.before.is_none() && is_folder(&step.after)
                    || step.after.is_none() && is_folder(&step.before) && is_folder(&as_left);
                if !is_harmless && !request.force {
                    conflicts.insert(step.path.clone());
                }
                guarded.extend(rights.is_protected(&step).then(|| step.path.clone()));
                steps.insert(step.path.clone(), step);
            }
        }
        let mut not_restored: Vec<_> = not_restored.into_values().collect();
        not_restored.sort_by_key(|it| !it.differs);
        let (steps, conflicts) = (steps.into_values().collect(), conflicts.into_iter().collect());
        Ok(RevertPlan {
            cause,
            target,
            wanted,
            now,
            steps,
            conflicts,
            not_restored,
            deleted_in,
            guarded,
        })
    }
}
