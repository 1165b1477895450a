//! Which of a workspace's checkpoints someone may use. A person has them all. An agent has those of
//! its own cell, without the files that others have deleted.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use hotcell_store::{
    Cause, Change, Checkpoint, Digest, Edit, Entry, Id, Step, Store, Trees, Why, Work,
};
use hotcell_text::escaped;

use super::changes::is_gits;
use super::work_list::is_call;

/// The way on for whoever looks for what another cell recorded.
pub(super) const BEYOND_THE_CELL: &str = "Each `hotcell call` is a new cell, unless a series of \
    them is given one `--cell NAME`. A person reaches the changes of every cell with `hotcell \
    undo`, `diff` and `restore`.";

/// The checkpoints of a store that one person or agent may use.
pub struct VisibleHistory {
    store: Store,
    own: Option<CellHistory>,
}

/// The history of one cell, through all its relaunches.
pub(super) struct CellHistory {
    pub run: String,
    /// The checkpoint that has the workspace as the cell found it, if there is one yet.
    pub first: Option<Id>,
    /// Whether its calls are checkpointed. If not, they cannot be told from a person's edits.
    pub is_tracked: bool,
}

/// Files that are no longer an agent's to read, by name and by content.
pub struct Withdrawn<'a> {
    trees: &'a Trees<'a>,
    /// Each with the change that withdrew it, if one has that.
    paths: HashMap<PathBuf, Option<Id>>,
    /// Each with the last tree before that change, and the change.
    contents: HashMap<Digest, (Option<Digest>, Id)>,
}

impl VisibleHistory {
    /// Returns the history as a person sees it, with every checkpoint.
    pub fn whole(store: &Store) -> Self {
        Self { store: store.clone(), own: None }
    }

    pub(super) fn of_cell(store: &Store, own: CellHistory) -> Self {
        Self { store: store.clone(), own: Some(own) }
    }

    /// Returns the store, which also has the checkpoints that are not visible.
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub(super) fn is_whole(&self) -> bool {
        self.own.is_none()
    }

    /// Goes through the visible checkpoints from the newest, and reads each when it is asked for.
    pub fn newest_first(&self) -> Result<impl Iterator<Item = Result<Checkpoint>>> {
        let first = self.own.as_ref().map_or(0, |own| own.first.unwrap_or(Id::MAX));
        let shown = |checkpoint| match &self.own {
            Some(own) => own.shown(checkpoint),
            None => Some(checkpoint),
        };
        let all = self.store.newest_first_from(first)?;
        Ok(all.filter_map(move |checkpoint| checkpoint.map(shown).transpose()))
    }

    /// Finds a visible checkpoint by its number, or else the newest with this label.
    pub fn find(&self, name: &str) -> Result<Checkpoint> {
        if self.is_whole() {
            return self.store.find(name);
        }
        let is_meant =
            |it: &Checkpoint| name.parse() == Ok(it.id) || it.label.as_deref() == Some(name);
        self.newest_first()?.flatten().find(is_meant).ok_or_else(|| {
            let name = escaped(&name.chars().take(60).collect::<String>());
            anyhow!(
                "this cell has no checkpoint {name}\n\
                 `list` shows those of this cell. {BEYOND_THE_CELL}"
            )
        })
    }

    fn is_own_run(&self, run: Option<&str>) -> bool {
        self.own.as_ref().is_none_or(|own| run == Some(&own.run))
    }

    /// Whether one of the requester's calls or restores made the change that ends at `end`.
    pub(super) fn is_by_call(&self, end: &Checkpoint) -> bool {
        end.work.iter().any(|work| is_call(work) && self.is_own_run(Some(&work.run)))
            || end.cause == Cause::Restore && self.is_own_run(end.run.as_deref())
    }

    /// Finds what became private after the checkpoint `from`, or was deleted by none of the cell's
    /// calls and jobs.
    pub fn withdrawn_since<'a>(
        &self,
        from: Id,
        trees: &'a Trees<'a>,
        workspace: &Path,
    ) -> Result<Withdrawn<'a>> {
        let mut withdrawn = Withdrawn { trees, paths: HashMap::new(), contents: HashMap::new() };
        let Some(own) = &self.own else { return Ok(withdrawn) };
        let mut all = self.store.newest_first_from(from)?;
        let Some(mut end) = all.next().transpose()? else { return Ok(withdrawn) };
        let mut later = Later::default();
        for start in all {
            let start = start?;
            let is_own = end.target.is_some()
                || end.is_work_of(&own.run)
                || !own.is_tracked && end.work.is_empty();
            let change = self.store.steps_of(trees.objects(), &end)?;
            // No change has a person's deletion of an ignored file.
            let gone = later.left_by(&change).into_iter().filter(|it| !is_gits(it));
            for path in gone.filter(|it| own.is_tracked && !hotcell_fs::exists(&workspace.join(it)))
            {
                withdrawn.paths.entry(path.to_owned()).or_insert(None);
            }
            if !is_own {
                withdrawn.add(&change, start.tree.filter(|it| Some(*it) != end.tree), end.id);
            }
            end = start;
        }
        Ok(withdrawn)
    }
}

impl CellHistory {
    fn shown(&self, checkpoint: Checkpoint) -> Option<Checkpoint> {
        let is_ours = checkpoint.run.as_ref() == Some(&self.run);
        if Some(checkpoint.id) == self.first {
            // The change that ends there came before the cell.
            let found = Checkpoint { change: None, changed: 0, work: Vec::new(), ..checkpoint };
            return Some(match is_ours {
                true => found,
                false => {
                    Checkpoint { cause: Cause::Auto, label: None, target: None, run: None, ..found }
                }
            });
        }
        let is_other_cells =
            |work: &[Work]| !work.is_empty() && work.iter().all(|it| it.run != self.run);
        (checkpoint.target.is_some() || !is_other_cells(&checkpoint.work)).then_some(checkpoint)
    }
}

/// The paths that later changes have, for a walk from the newest change back.
#[derive(Default)]
struct Later {
    edited: HashSet<PathBuf>,
    moved: HashSet<PathBuf>,
}

impl Later {
    /// Takes in `change`, and returns where it has left a file that no later step has touched.
    fn left_by<'a>(&mut self, change: &'a Change) -> Vec<&'a Path> {
        let mut left = Vec::new();
        for step in change.0.iter().rev() {
            match step {
                Step::Move(it) => _ = self.moved.insert(it.from.clone()),
                Step::Edit(Edit { path, after, .. }) => {
                    if self.edited.insert(path.clone())
                        && after.as_ref().and_then(content).is_some()
                        && !path.ancestors().any(|it| self.moved.contains(it))
                    {
                        left.push(path.as_path());
                    }
                }
            }
        }
        left
    }
}

impl Withdrawn<'_> {
    fn add(&mut self, change: &Change, start: Option<Digest>, id: Id) {
        let arrived: HashSet<_> =
            change.edits().filter_map(|it| content(it.after.as_ref()?)).collect();
        for Edit { path, before, after, .. } in change.edits() {
            let Some(before) = before.as_ref().filter(|it| !it.is_folder()) else { continue };
            let is_gone = after.as_ref().is_none_or(|it| it.left_out() == Some(Why::Private));
            // A file that was only renamed can still be read.
            if is_gone && content(before).is_none_or(|it| !arrived.contains(&it)) {
                self.paths.entry(path.clone()).or_insert(Some(id));
                self.contents.extend(content(before).map(|it| (it, (start, id))));
            }
        }
    }

    /// Says whether `entry`, which a checkpoint has at `path`, is one of the withdrawn files.
    pub fn holds(&self, path: &Path, entry: &Entry) -> bool {
        self.change_of(path, entry).is_some() || !entry.is_folder() && self.paths.contains_key(path)
    }

    /// Returns the change that withdrew the file, if one did.
    pub(super) fn change_of(&self, path: &Path, entry: &Entry) -> Option<Id> {
        // A twin that was there beside it is another file, not an earlier name of it.
        let is_twin = |tree: &Digest| {
            self.trees.entry(*tree, path).is_ok_and(|it| it.as_ref() == Some(entry))
        };
        let by_content = || {
            let (last_tree, id) = self.contents.get(&content(entry)?)?;
            (!last_tree.as_ref().is_some_and(is_twin)).then_some(*id)
        };
        self.paths.get(path).copied().flatten().filter(|_| !entry.is_folder()).or_else(by_content)
    }
}

/// Returns the digest of a file that is not empty.
fn content(entry: &Entry) -> Option<Digest> {
    match entry {
        Entry::File { content, size: 1.., .. } => Some(*content),
        _ => None,
    }
}
