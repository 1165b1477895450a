//! What an undo or a restore would do, from three trees: the one that is wanted, the one that the
//! change left, and the one that is there now.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hotcell_guard::PathClass;
use hotcell_guard::quarantine::Quarantine;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::NodeKind;
use hotcell_store::{Cause, Checkpoint, Difference, Entry, Id, Trees};
use hotcell_text::escaped_path;

use super::reach::{Reach, Withdrawn};
use super::tracker::Tracker;
use super::{Terms, choice};

#[derive(Clone, Default)]
pub struct Order {
    /// The checkpoint to restore. Without one, it is an undo.
    pub restore: Option<String>,
    /// The change to undo. Without one, it is the last.
    pub undo: Option<String>,
    /// From the workspace. Without any, everything.
    pub paths: Vec<PathBuf>,
    /// Overwrite what was changed again since.
    pub force: bool,
    /// Also write protected paths that work may have made, or could change on their way.
    pub protected: bool,
    /// Keep to the history of the agent's own cell. A loop also rolls back its earlier cells' work.
    pub own_history: bool,
    pub asker: Asker,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Asker {
    #[default]
    Person,
    /// It gets only what its cell could write. With `anyones`, a bare undo may take a change that
    /// no call is known to have made.
    Agent { anyones: bool },
}

pub struct Plan {
    pub cause: Cause,
    /// The end of the change to undo, or the checkpoint to restore.
    pub target: Checkpoint,
    pub wanted: Checkpoint,
    pub now: Checkpoint,
    /// From what is there to what is wanted, sorted by path.
    pub steps: Vec<Difference>,
    /// Paths that were changed again since. With any, nothing is done.
    pub conflicts: Vec<PathBuf>,
    pub not_restored: Vec<NotRestored>,
    /// The changes that deleted what is not restored for that reason.
    pub(super) deleted_in: BTreeSet<Id>,
    /// The steps that a guard at work would take for work's.
    pub(super) guarded: BTreeSet<PathBuf>,
}

pub struct NotRestored {
    pub path: PathBuf,
    /// A name of `Why`, `protected`, `deleted`, `not_empty`, `changed` or `failed`.
    pub why: &'static str,
    /// Whether it is known to differ from what is wanted. Of most that is left out, nobody knows.
    pub differs: bool,
    pub error: Option<String>,
}

impl NotRestored {
    pub fn differing(path: PathBuf, why: &'static str) -> Self {
        Self { path, why, differs: true, error: None }
    }
}

impl Order {
    pub fn selects(&self, path: &Path) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|chosen| path.starts_with(chosen))
    }

    /// Whether `path`, which is left out, may hold something that is selected.
    fn touches(&self, path: &Path) -> bool {
        self.selects(path) || self.paths.iter().any(|chosen| chosen.starts_with(path))
    }
}

impl Tracker {
    pub(super) fn plan(&self, terms: &Terms, order: &Order, now: Checkpoint) -> Result<Plan> {
        let (store, trees) = (self.writer.store(), Trees::of(self.writer.objects()));
        let reach = match order.asker {
            Asker::Agent { anyones } if order.own_history => self.own_history(terms, !anyones),
            _ => Reach::whole(store),
        };
        let (cause, target, wanted, left) = match &order.restore {
            Some(name) => {
                let target = reach.find(name)?;
                (Cause::Restore, target.clone(), target, now.tree)
            }
            None => {
                let anyone = order.asker != Asker::Agent { anyones: false };
                let change = choice::to_undo(&reach, order.undo.as_deref(), anyone)?;
                (Cause::Undo, change.clone(), store.before(&change)?, change.tree)
            }
        };
        for path in &order.paths {
            let mut is_known = path.as_os_str().is_empty();
            for tree in [wanted.tree, left] {
                is_known |= trees.entry(tree, path)?.is_some();
            }
            ensure!(is_known, "neither end of the change has {}", escaped_path(path));
        }
        let mut not_restored = BTreeMap::new();
        for (path, why) in [trees.left_out(wanted.tree)?, trees.left_out(left)?].concat() {
            if order.touches(&path) {
                let unknown = NotRestored::differing(path.clone(), why.name());
                not_restored.insert(path, NotRestored { differs: false, ..unknown });
            }
        }
        let mut refuse = |path: &Path, why| {
            not_restored.insert(path.to_owned(), NotRestored::differing(path.to_owned(), why));
        };

        let withdrawn = reach.withdrawn_since(wanted.id, &trees)?;
        let rights = Rights::new(self, terms, order, &wanted, withdrawn)?;
        let (mut steps, mut conflicts, mut guarded) =
            (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
        let mut deleted_in = BTreeSet::new();
        for change in trees.differences(wanted.tree, left)? {
            if let Some(why) = change.left_out().filter(|_| order.touches(&change.path)) {
                refuse(&change.path, why.name());
            }
            if change.left_out().is_some() || !order.selects(&change.path) {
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
                if !is_harmless && !order.force {
                    conflicts.insert(step.path.clone());
                }
                guarded.extend(rights.is_protected(&step).then(|| step.path.clone()));
                steps.insert(step.path.clone(), step);
            }
        }
        let mut not_restored: Vec<_> = not_restored.into_values().collect();
        not_restored.sort_by_key(|it| !it.differs);
        let (steps, conflicts) = (steps.into_values().collect(), conflicts.into_iter().collect());
        Ok(Plan { cause, target, wanted, now, steps, conflicts, not_restored, deleted_in, guarded })
    }
}

/// What the one who asks may write.
struct Rights<'a> {
    workspace: &'a Path,
    terms: &'a Terms,
    order: &'a Order,
    quarantined: Vec<PathBuf>,
    withdrawn: Withdrawn<'a>,
    /// Whether the guard had taken all that work made before the wanted checkpoint was taken, and
    /// no work is running that could write to a file on its way.
    is_settled: bool,
}

impl<'a> Rights<'a> {
    fn new(
        tracker: &'a Tracker,
        terms: &'a Terms,
        order: &'a Order,
        wanted: &Checkpoint,
        withdrawn: Withdrawn<'a>,
    ) -> Result<Self> {
        let (entries, _) = Quarantine::of(&tracker.places).entries()?;
        Ok(Self {
            workspace: &tracker.places.workspace,
            terms,
            order,
            quarantined: entries.into_iter().map(|entry| entry.path).collect(),
            withdrawn,
            is_settled: wanted.work.iter().chain(&tracker.roster.call().work).all(|it| !it.running),
        })
    }

    fn refusal(&self, step: &Difference) -> Option<&'static str> {
        if let Some(why) = step.left_out() {
            return Some(why.name());
        }
        let is_refused = if self.order.asker == Asker::Person {
            let is_suspect =
                || self.is_quarantined(step) || !self.is_settled && self.is_protected(step);
            !self.order.protected && step.after.is_some() && is_suspect()
        } else if is_private(self.terms, self.workspace, step) {
            return Some("private");
        } else {
            self.is_protected(step) || self.is_quarantined(step)
        };
        is_refused.then_some("protected").or(self.deletion(step).map(|_| "deleted"))
    }

    /// The change that withdrew what `step` would write.
    fn deletion(&self, step: &Difference) -> Option<Id> {
        self.withdrawn.change_of(&step.path, step.after.as_ref()?)
    }

    fn is_quarantined(&self, step: &Difference) -> bool {
        self.quarantined.iter().any(|path| self.workspace.join(&step.path).starts_with(path))
    }

    fn is_protected(&self, step: &Difference) -> bool {
        let leads_on = matches!(step.after, Some(Entry::Symlink { .. }))
            && self.terms.policy.paths.protected_beyond(&step.path).next().is_some();
        leads_on || standings(self.terms, self.workspace, step).contains(&PathClass::Protected)
    }
}

/// Whether the path is private now, whatever it was when it was stored.
pub fn is_private(terms: &Terms, workspace: &Path, difference: &Difference) -> bool {
    let is_open = |standing: &PathClass| matches!(standing, PathClass::Open | PathClass::Protected);
    !standings(terms, workspace, difference).iter().all(is_open)
}

fn standings(terms: &Terms, workspace: &Path, difference: &Difference) -> Vec<PathClass> {
    let path = workspace.join(&difference.path);
    let kind = |entry: &Entry| match entry {
        Entry::Folder { .. } => NodeKind::Folder,
        Entry::Symlink { target } => NodeKind::Symlink(WirePath::new(target)),
        Entry::File { .. } | Entry::LeftOut(_) => NodeKind::File,
    };
    terms
        .keeper
        .ask(|guard| difference.ends().map(|end| guard.classify(&path, &kind(end))).collect())
}
