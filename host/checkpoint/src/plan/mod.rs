//! What an undo or a restore would do. Both take a change back: a restore takes back all that
//! differs from its checkpoint. `reversal` works out the steps, and `versions` each file's content.
//! `renames` says where the files are now. `refs`, `heads`, `switches` and `outsiders` find what else
//! stands in the way. `work_trees` keeps an agent's restore to its own checkout.

mod heads;
mod outsiders;
mod refs;
mod renames;
mod reversal;
mod switches;
mod versions;
mod work_trees;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::slice;

use anyhow::{Result, ensure};
use hotcell_git::RepositoryReader;
use hotcell_git::layout::Tops;
use hotcell_git::undo::RefMove;
use hotcell_store::{
    Cause, Change, Checkpoint, Difference, Edit, Entry, Id, Move, Objects, Step, Trees, Work,
};
use hotcell_text::escaped_path;

use self::refs::Refs;
use self::reversal::Reversal;
use super::changes::{between, first_edit_of_top, is_gits, steps_of_all};
use super::choice::sequels_of;
use super::databases;
use super::journal::Look;
use super::looker::stored_bytes;
use super::rights::Rights;
use super::settings::Settings;
use super::sqlite;
use super::stamp::{Stamp, microseconds};
use super::tracker::Tracker;
use super::visible::VisibleHistory;
use super::wording::git_command;
use super::work_list::OUTSIDER;

/// What a person or an agent asks of `undo` or `restore`. The default is a bare undo.
#[derive(Clone, Default)]
pub struct RevertRequest {
    /// The checkpoint to restore. Without one, it is an undo.
    pub restore: Option<String>,
    /// The change to undo. Without one, it is the last.
    pub undo: Option<String>,
    /// The files and folders to revert, from the top of the workspace. Without any, everything is.
    pub paths: Vec<PathBuf>,
    /// The folders that stay as they are all the same.
    pub except: Vec<PathBuf>,
    /// Whether to overwrite what was changed again since.
    pub force: bool,
    /// Whether a person also wants the paths that work may have planted for the host to obey.
    pub protected: bool,
    /// Whether an agent is kept to the history of its own cell. A loop also rolls back its earlier
    /// cells' work.
    pub own_history: bool,
    /// The folder of the scope whose last change a bare undo takes. Without one, any will do.
    pub scope: Option<PathBuf>,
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
#[derive(Default)]
pub struct RevertPlan {
    /// Whether it is an undo or a restore.
    pub cause: Cause,
    /// The end of the change to undo, or the checkpoint to restore.
    pub target: Checkpoint,
    /// The other changes of the same call or job, which are undone with it.
    pub other_parts: Vec<Id>,
    /// Paths that were changed again since, and cannot be merged. With any, nothing is done.
    pub conflicts: Vec<PathBuf>,
    /// Files that it would replace while this work has them open for writing. With any, nothing is
    /// done.
    pub in_use: Vec<(PathBuf, Work)>,
    /// Files that come back while this work still writes to the deleted one.
    pub bypassed: Vec<(PathBuf, Work)>,
    /// The refs that move, each with its git folder.
    pub refs: Vec<(PathBuf, RefMove)>,
    /// The command that returns git's HEAD, if that has moved and stays.
    pub git_command: Option<String>,
    /// The paths that stay as they are. Those that are known to differ come first.
    pub not_restored: Vec<NotRestored>,
    /// The changes that deleted what is not restored for that reason.
    pub(super) deleted_in: BTreeSet<Id>,
    /// Whether the request's paths leave out a step of the change.
    pub(super) is_narrowed: bool,
    pub(super) phases: Vec<Phase>,
}

/// Writes that can be made in any order, and the rename that follows them.
#[derive(Default)]
pub(super) struct Phase {
    pub writes: BTreeMap<PathBuf, Write>,
    pub rename: Option<Move>,
    /// The folders that come back under or beneath the name of a build folder, and were not left out.
    pub arrivals: Vec<PathBuf>,
}

/// One path, from what is there to what is wanted.
pub(super) struct Write {
    pub step: Difference,
    /// How the file looked when it was planned, unless an earlier phase writes it.
    pub look: Option<Look>,
    /// Whether the host obeyed the path when it had the wanted version.
    pub obeyed: bool,
    /// Whether the wanted version keeps what others have changed since.
    pub is_merge: bool,
    /// Whether it is written into the file that is there, so that the file's other names get it too.
    pub is_in_place: bool,
}

/// A path that an undo or a restore leaves as it is.
pub struct NotRestored {
    /// The path, from the top of the workspace.
    pub path: PathBuf,
    /// The reason, which is the name of a [`Why`](hotcell_store::Why), or `protected`, `deleted`,
    /// `database`, `in_use`, `not_empty`, `changed` or `failed`.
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

impl Phase {
    /// Where that was before the rename which is at `path` after it. `None` if nothing is there.
    fn before_rename(&self, path: PathBuf) -> Option<PathBuf> {
        match &self.rename {
            Some(step) if path.starts_with(&step.to) => Some(step.reversed().carry(&path)),
            Some(step) if path.starts_with(&step.from) => None,
            _ => Some(path),
        }
    }
}

impl RevertRequest {
    /// Says whether `path` is among the request's paths, or beneath one.
    pub fn selects(&self, path: &Path) -> bool {
        let is_within = |tops: &[PathBuf]| tops.iter().any(|top| path.starts_with(top));
        (self.paths.is_empty() || is_within(&self.paths)) && !is_within(&self.except)
    }

    /// Whether `path`, which is left out, may hold something that is selected.
    fn touches(&self, path: &Path) -> bool {
        self.selects(path) || self.paths.iter().any(|chosen| chosen.starts_with(path))
    }
}

impl RevertPlan {
    /// Goes through the differences from what is there to what is wanted. Git's own come last.
    pub fn steps(&self) -> impl Iterator<Item = &Difference> {
        let those = move |gits| {
            self.writes().map(|it| &it.step).filter(move |it| is_gits(&it.path) == gits)
        };
        those(false).chain(those(true))
    }

    /// Goes through the renames that it makes.
    pub fn renames(&self) -> impl Iterator<Item = &Move> {
        self.phases.iter().filter_map(|phase| phase.rename.as_ref())
    }

    /// Goes through the files that keep what others have changed in them since.
    pub fn merged(&self) -> impl Iterator<Item = &PathBuf> {
        self.writes().filter(|it| it.is_merge && !is_gits(&it.step.path)).map(|it| &it.step.path)
    }

    /// Returns how many paths it writes or renames.
    pub fn paths(&self) -> usize {
        self.writes().count() + self.renames().count()
    }

    /// Says whether something keeps all of it from being done.
    pub fn is_blocked(&self) -> bool {
        !self.conflicts.is_empty() || !self.in_use.is_empty()
    }

    /// Says whether it could be carried out once some jobs are ended.
    pub fn waits_for_jobs(&self) -> bool {
        self.conflicts.is_empty()
            && !self.in_use.is_empty()
            && self.in_use.iter().all(|(_, work)| work.job.is_some())
    }

    fn find_outsiders(&mut self, tops: &Tops) {
        let is_listed = |path: &Path| self.in_use.iter().any(|(other, _)| other == path);
        let replaced = self.writes().filter(|it| it.look.is_some()).map(|it| &*it.step.path);
        let files = replaced.filter(|it| !is_listed(it)).map(|it| (tops.join(it), it)).collect();
        let found = outsiders::writers(&files).into_iter().map(|(path, process)| {
            let what = format!("process {process}");
            (
                path.to_owned(),
                Work { tool: OUTSIDER.into(), what, running: true, ..Work::default() },
            )
        });
        self.in_use.extend(Vec::from_iter(found));
    }

    /// Where the workspace now has what the plan's renames bring to `path`. `None` if they take it
    /// away.
    fn before_renames(&self, path: &Path) -> Option<PathBuf> {
        self.phases.iter().rev().try_fold(path.to_owned(), |path, phase| phase.before_rename(path))
    }

    /// Whether the host's `file` may have been written since the work to undo began.
    fn may_postdate(&self, file: &Path) -> bool {
        let written_us = hotcell_fs::stat(file).map(|it| microseconds(Stamp::of(&it).mtime));
        written_us > self.target.work.first().and_then(|it| it.began_us)
    }

    fn writes(&self) -> impl Iterator<Item = &Write> {
        self.phases.iter().flat_map(|phase| phase.writes.values())
    }
}

impl Tracker {
    /// Plans to undo the `parts` of one change, of which `target` was named.
    pub(super) fn plan_undo(
        &mut self,
        lock: &File,
        (settings, request, requester): (&Settings, &RevertRequest, Requester),
        history: &VisibleHistory,
        (target, parts): (Checkpoint, Vec<Checkpoint>),
    ) -> Result<RevertPlan> {
        let (store, objects) = (self.writer.store(), self.writer.objects());
        let mut change = steps_of_all(store, objects, &parts)?;
        let sequels = steps_of_all(store, objects, &sequels_of(history, &target)?)?;
        change.0.extend(later_lines(&change, sequels, objects));
        let has = |path: &PathBuf| {
            change.edits().any(|it| it.path.starts_with(path))
                || change.moves().any(|it| it.from.starts_with(path) || it.to.starts_with(path))
        };
        let is_in_change =
            |path: &PathBuf| change.names_of(slice::from_ref(path)).iter().flatten().any(has);
        if let Some(path) = request.paths.iter().find(|path| !is_in_change(path)) {
            let mut trees =
                target.tree.into_iter().map(|tree| Trees::of(objects).entry(tree, path));
            ensure!(trees.any(|it| it.is_ok_and(|it| it.is_some())), lacking(path));
        }
        // The journal has what work did to `.git`. A change between two trees does not.
        let first = parts.first().unwrap_or(&target);
        let before = (!is_of_journal(&target)).then(|| store.before(first).ok());
        let before = before.flatten().filter(|it| it.tree.is_some() && it.git != target.git);
        let (since, others) = (first.id.saturating_sub(1), parts.iter().map(|it| it.id));
        let plan = RevertPlan {
            cause: Cause::Undo,
            git_command: before.and_then(|it| self.git_command(&it)),
            other_parts: others.filter(|id| *id != target.id).collect(),
            target,
            ..RevertPlan::default()
        };
        self.reverse(lock, (settings, request, requester), history, (change, since), plan)
    }

    /// Plans to return from the whole checkpoint `now` to `target`.
    pub(super) fn plan_restore(
        &mut self,
        lock: &File,
        (settings, request, requester): (&Settings, &RevertRequest, Requester),
        history: &VisibleHistory,
        (target, now): (Checkpoint, Checkpoint),
    ) -> Result<RevertPlan> {
        let (store, objects) = (self.writer.store(), self.writer.objects());
        let (mut change, trees) = (between(store, objects, &target, &now)?, Trees::of(objects));
        change.0.retain(|step| !matches!(step, Step::Edit(it) if is_gits(&it.path)));
        if target.tree.is_some()
            && let Some(edit) = first_edit_of_top(store, objects, target.id)?
        {
            let after = hotcell_fs::stat(&self.places.workspace).map(|it| Entry::folder(it.mode));
            change.0.push(Step::Edit(Edit { after, ..edit }));
        }
        let ends = || target.tree.into_iter().chain(now.tree);
        for path in request.paths.iter().filter(|path| !path.as_os_str().is_empty()) {
            let is_known = ends().any(|tree| trees.entry(tree, path).is_ok_and(|it| it.is_some()));
            ensure!(is_known || change.edits().any(|it| it.path.starts_with(path)), lacking(path));
        }
        let mut unknown = BTreeMap::new();
        for tree in ends() {
            unknown.extend(trees.left_out(tree)?);
        }
        unknown.retain(|path, _| request.touches(path) && !is_cache(path));
        let (git_command, since) = (self.git_command(&target), target.id);
        let plan =
            RevertPlan { cause: Cause::Restore, git_command, target, ..RevertPlan::default() };
        let request = RevertRequest { force: true, ..request.clone() };
        let mut plan =
            self.reverse(lock, (settings, &request, requester), history, (change, since), plan)?;
        plan.not_restored.iter().for_each(|it| _ = unknown.remove(&it.path));
        let unknown =
            unknown.into_iter().map(|(path, why)| NotRestored::differing(path, why.name()));
        plan.not_restored.extend(unknown.map(|it| NotRestored { differs: false, ..it }));
        Ok(plan)
    }

    /// Fills `plan` with the steps that take back `change`, which began at the checkpoint `since`.
    fn reverse(
        &mut self,
        lock: &File,
        (settings, request, requester): (&Settings, &RevertRequest, Requester),
        history: &VisibleHistory,
        (mut change, since): (Change, Id),
        mut plan: RevertPlan,
    ) -> Result<RevertPlan> {
        let (places, work) = (self.places.clone(), self.work_list.snapshot());
        let tops = &Tops::of(&places);
        renames::require_one_meaning(&change, request)?;
        let steps = change.0.len();
        let request = &RevertRequest { paths: change.follow(&request.paths), ..request.clone() };
        renames::settle(&mut change, request, |path| hotcell_fs::exists(&tops.join(path)));
        plan.is_narrowed = !(request.paths.is_empty() && request.except.is_empty())
            && (change.0.len() < steps || !change.edits().all(|it| request.selects(&it.path)));
        let mut plan = self.looking(lock, settings, |looker, table| {
            databases::follow_logs(&mut change, looker)?;
            let strays = databases::take_stray_logs(&mut change, &plan.target, looker)?;
            let strays = strays.into_iter().filter(|path| request.selects(path));
            plan.not_restored.extend(strays.map(|path| NotRestored::differing(path, "database")));
            let objects = looker.writer.objects();
            let trees = Trees::of(objects);
            let withdrawn = history.withdrawn_since(since, &trees, &places.workspace)?;
            let rights = Rights::new(&places, objects, settings, request, requester, withdrawn)?;
            Reversal::new(looker, (table, &work), &rights, request, plan).of(&change)
        })?;
        let refs = Refs { tops, objects: self.writer.objects() };
        plan.refs = refs.moves(&plan);
        if !request.force {
            let clashing = [
                refs.packed_since(&plan, &change),
                refs.dangling(&plan),
                refs.switched(&plan, &change),
                refs.outdated_heads(&plan, &change),
            ]
            .concat();
            plan.conflicts.extend(clashing.into_iter().filter(|path| request.selects(path)));
            plan.conflicts.sort();
            plan.conflicts.dedup();
            plan.find_outsiders(tops);
        }
        Ok(plan)
    }

    fn git_command(&self, wanted: &Checkpoint) -> Option<String> {
        let git = RepositoryReader::of(&self.places.workspace).and_then(|facts| facts.head());
        git_command(wanted, &Checkpoint { git, ..Checkpoint::default() })
    }
}

/// Those of the `sequels` that only append to a file of `change`. A server that a command has left
/// running goes on with the log that the command began, and that is nobody else's change.
fn later_lines(change: &Change, Change(mut sequels): Change, objects: &Objects) -> Vec<Step> {
    let paths: HashSet<_> = change.edits().map(|it| &it.path).collect();
    let appends = |edit: &Edit| {
        let [old, new] = [&edit.before, &edit.after].map(|it| stored_bytes(objects, it.as_ref()));
        old.zip(new).is_some_and(|(old, new)| new.starts_with(&old))
    };
    let is_plain =
        |path: &PathBuf| paths.contains(path) && sqlite::database_of(path, sqlite::LOG).is_none();
    sequels.retain(|step| matches!(step, Step::Edit(it) if is_plain(&it.path) && appends(it)));
    sequels
}

/// Whether the gates have noted the steps of `change`. Any other is what differs between two trees.
fn is_of_journal(change: &Checkpoint) -> bool {
    !change.work.is_empty() && change.change.is_some()
}

fn lacking(path: &Path) -> String {
    format!("neither end of the change has {}", escaped_path(path))
}

/// Nobody misses such a folder, which its tool makes again unasked.
fn is_cache(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    hotcell_guard::is_rebuilt(name) && name.to_string_lossy().contains("cache")
}
