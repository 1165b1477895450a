//! Goes through a change from its last step to its first, on the workspace as the earlier steps of
//! the plan would leave it. It reads only the paths of the change.

mod in_the_way;
mod repositories;
mod stash;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_guard::is_rebuilt;
use hotcell_store::{Cause, Change, Difference, Edit, Entry, Move, Step, Why, Work};

use super::versions::{Merges, Wanted};
use super::{NotRestored, Phase, RevertPlan, RevertRequest, Write, is_cache};
use crate::changes::is_gits;
use crate::journal::{Seen, Table};
use crate::looker::{Keeping, Looker};
use crate::rights::Rights;
use crate::sqlite::{self, LOG, ROLLBACK_JOURNAL};
use crate::stamp::{FileId, microseconds};
use crate::work_list::WorkSnapshot;

/// Of a folder that a file needs, and of which the change knows nothing.
const USUAL_MODE: u32 = 0o755;

pub struct Reversal<'a, 'b> {
    looker: &'a mut Looker<'b>,
    table: &'a Table,
    work: &'a WorkSnapshot,
    rights: &'a Rights<'a>,
    request: &'a RevertRequest,
    plan: RevertPlan,
    phase: Phase,
    merges: Merges,
    /// The edits that took a folder away.
    folders: HashMap<PathBuf, Edit>,
    /// The files with several names that are written in place, each with the name that is used.
    linked: HashMap<FileId, PathBuf>,
    conflicts: BTreeSet<PathBuf>,
    not_restored: BTreeMap<PathBuf, &'static str>,
}

/// What a path has by some point of the plan.
enum Source {
    Planned(Option<Entry>),
    /// What the workspace has now, at this path.
    Disk(PathBuf),
}

impl<'a, 'b> Reversal<'a, 'b> {
    pub fn new(
        looker: &'a mut Looker<'b>,
        (table, work): (&'a Table, &'a WorkSnapshot),
        rights: &'a Rights<'a>,
        request: &'a RevertRequest,
        plan: RevertPlan,
    ) -> Self {
        let (phase, merges, folders, linked, conflicts, not_restored) = Default::default();
        Self {
            looker,
            table,
            work,
            rights,
            request,
            plan,
            phase,
            merges,
            folders,
            linked,
            conflicts,
            not_restored,
        }
    }

    pub fn of(mut self, change: &Change) -> Result<RevertPlan> {
        let of_folders =
            change.edits().filter(|it| it.before.as_ref().is_some_and(Entry::is_folder));
        self.folders = of_folders.map(|it| (it.path.clone(), it.clone())).collect();
        for step in change.0.iter().rev() {
            match step {
                Step::Edit(edit) => self.edit(edit)?,
                Step::Move(step) => self.rename(step.reversed())?,
            }
        }
        self.end_phase(None)?;
        let unmade =
            self.not_restored.into_iter().map(|(path, why)| NotRestored::differing(path, why));
        self.plan.not_restored.extend(unmade);
        Ok(RevertPlan { conflicts: self.conflicts.into_iter().collect(), ..self.plan })
    }

    fn edit(&mut self, edit: &Edit) -> Result<()> {
        let path = &edit.path;
        if let Some(rest) = self.without_built_folder(edit)? {
            return self.edit(&rest);
        }
        // In a call's change, someone else has written the file before it could be read.
        let is_overwritten = edit.after == Seen::LOST.entry() && !self.plan.target.work.is_empty();
        let ends = edit.before.iter().chain(edit.after.iter().filter(|_| !is_overwritten));
        if let Some(why) = ends.filter_map(Entry::left_out).next() {
            if self.request.touches(path) && !is_cache(path) {
                self.not_restored.insert(path.clone(), why.name());
            }
            return Ok(());
        }
        if !self.request.selects(path)
            && !sqlite::files_with(path).any(|it| self.request.selects(&it))
        {
            return Ok(());
        }
        let now = self.seen(path)?;
        if let Some(why) = now.entry().and_then(|it| it.left_out()) {
            if why == Why::Unstable && self.is_in_use(path) {
                return Ok(());
            }
            self.not_restored.insert(path.clone(), why.name());
            return Ok(());
        }
        let (wanted, is_merge) = match self.merges.wanted(edit, &now.entry(), self.looker)? {
            Wanted::Nothing => return Ok(()),
            Wanted::Former => (edit.before.clone(), false),
            Wanted::Merged(_) | Wanted::Conflict if self.plan.cause == Cause::Restore => {
                (edit.before.clone(), false)
            }
            Wanted::Merged(merged) => (merged, true),
            Wanted::Conflict => {
                // Ending the job comes first, since it may still be changing the file.
                if !self.request.force && !self.is_in_use(path) {
                    self.conflicts.insert(path.clone());
                }
                (edit.before.clone(), false)
            }
        };
        let linked = edit.linked.filter(|file| now.look().is_some_and(|it| it.file == *file));
        self.write(path, now, wanted, edit.obeyed, is_merge);
        if let Some(file) = linked {
            // The earliest step on the file has what it held at first, under whichever name.
            let later = self.linked.insert(file, path.clone()).filter(|later| later != path);
            later.into_iter().for_each(|later| _ = self.phase.writes.remove(&later));
            self.phase.writes.entry(path.clone()).and_modify(|it| it.is_in_place = true);
        }
        Ok(())
    }

    fn write(
        &mut self,
        path: &Path,
        now: Seen,
        after: Option<Entry>,
        obeyed: bool,
        is_merge: bool,
    ) {
        let first = Difference { path: path.to_owned(), before: now.entry(), after: None };
        let write = self.phase.writes.entry(path.to_owned());
        let write = write.or_insert(Write {
            step: first,
            look: now.look(),
            obeyed,
            is_merge,
            is_in_place: false,
        });
        (write.step.after, write.obeyed) = (after, obeyed);
        write.is_merge |= is_merge;
    }

    fn rename(&mut self, step: Move) -> Result<()> {
        if hotcell_fs::beneath(&self.phase.writes, &step.from).next().is_some() {
            // That makes the folder, if only what was in it is known.
            self.end_phase(None)?;
        }
        let is_built = |path: &Path| path.file_name().is_some_and(is_rebuilt);
        match [&step.from, &step.to].map(|path| self.exists(path)) {
            [true, false] => {
                self.clear_the_way_to(&step.to)?;
                self.end_phase(Some(step))?
            }
            // It was taken back already.
            [false, true] => {}
            [true, true] if self.has_built_folder(&step.to) => {
                self.set_aside(&step.to)?;
                self.end_phase(Some(step))?
            }
            [false, false] if is_built(&step.from) && is_built(&step.to) => {
                self.not_restored.remove(&step.from);
                self.not_restored.insert(step.to, Why::Ignored.name());
            }
            _ if self.request.force => _ = self.not_restored.insert(step.to, "changed"),
            [true, _] => _ = self.conflicts.insert(step.to),
            [false, _] => _ = self.conflicts.insert(step.from),
        }
        Ok(())
    }

    fn end_phase(&mut self, rename: Option<Move>) -> Result<()> {
        for path in Vec::from_iter(self.phase.writes.keys().cloned()) {
            self.follow_log_of_stash(&path)?;
        }
        self.phase
            .writes
            .retain(|_, it| !Entry::alike(it.step.before.as_ref(), it.step.after.as_ref()));
        for path in Vec::from_iter(self.phase.writes.keys().cloned()) {
            self.mind_later_logs(&path)?;
        }
        for path in Vec::from_iter(self.phase.writes.keys().cloned()) {
            if let Some(why) = self.refusal(&path) {
                self.phase.writes.remove(&path);
                self.not_restored.insert(path, why);
            }
        }
        let made = self.phase.writes.values().filter(|it| it.step.after.is_some());
        let made = made.map(|it| &it.step.path).chain(rename.iter().map(|it| &it.to));
        for folder in BTreeSet::from_iter(made.filter_map(|path| Some(path.parent()?.to_owned()))) {
            self.need_folder(&folder)?;
        }
        let paths = self.phase.writes.keys().filter(|_| !self.request.force);
        let locks = paths.filter_map(|path| self.lock_on(path));
        self.conflicts.extend(Vec::from_iter(locks));
        for path in Vec::from_iter(self.phase.writes.keys().cloned()) {
            self.finish_repository(&path)?;
        }
        let arrives = |path: &Path| {
            let is_made = |it: &Write| it.step.after.as_ref().is_some_and(Entry::is_folder);
            self.phase.writes.get(path).is_some_and(is_made)
                && self.folders.contains_key(path)
                && path.iter().any(is_rebuilt)
        };
        let is_top = |path: &&PathBuf| arrives(path) && !path.parent().is_some_and(arrives);
        let arrivals = self.phase.writes.keys().filter(is_top).cloned().collect();
        self.plan.phases.push(Phase { rename, arrivals, ..std::mem::take(&mut self.phase) });
        Ok(())
    }

    /// Why the write to `path` is left out of the plan.
    fn refusal(&mut self, path: &Path) -> Option<&'static str> {
        let step = &self.phase.writes.get(path)?.step;
        if let Some(why) = self.rights.refusal(step) {
            self.plan.deleted_in.extend(self.rights.deletion(step).filter(|_| why == "deleted"));
            return Some(why);
        }
        let (replaces, is_back) = (step.before.is_some(), step.after.is_some());
        if replaces && self.is_in_use(path) {
            return (self.plan.cause == Cause::Restore).then_some("in_use");
        }
        let bypassed = self.writers(path).into_iter().filter(|_| is_back);
        self.plan.bypassed.extend(bypassed.map(|(work, _)| (path.to_owned(), work)));
        None
    }

    /// Whether live work has the file open for writing. That blocks an undo.
    fn is_in_use(&mut self, path: &Path) -> bool {
        let writer = self.writers(path).into_iter().find(|(_, is_there)| *is_there);
        let Some((work, _)) = writer.filter(|_| self.exists_in(path, false)) else { return false };
        if self.plan.cause == Cause::Restore {
            self.not_restored.insert(path.to_owned(), "in_use");
        } else if self.plan.in_use.iter().all(|(other, _)| other != path) {
            self.plan.in_use.push((path.to_owned(), work));
        }
        true
    }

    fn writers(&self, path: &Path) -> Vec<(Work, bool)> {
        let Source::Disk(path) = self.source(path, false) else { return Vec::new() };
        let live = |author| self.work.listed.get(&author).filter(|it| !it.is_over);
        let writers = self.table.writers(&path);
        writers
            .filter_map(|(author, is_there)| Some((live(author)?.work.clone(), is_there)))
            .collect()
    }

    /// Has the phase make `folder` and those above it, unless they are there.
    fn need_folder(&mut self, folder: &Path) -> Result<()> {
        let top = Path::new(if self.looker.tops.outer.is_some() { ".git" } else { "" });
        for path in folder.ancestors().filter(|path| !path.as_os_str().is_empty() && *path != top) {
            let (now, edit) = (self.seen(path)?, self.folders.get(path));
            let wanted = edit.map_or(Some(Entry::folder(USUAL_MODE)), |it| it.before.clone());
            match now.entry() {
                Some(Entry::Folder { .. }) => break,
                None => {}
                other if edit.is_some_and(|it| it.after == other) || self.request.force => {}
                _ => _ = self.conflicts.insert(path.to_owned()),
            }
            self.write(path, now, wanted, false, false);
        }
        Ok(())
    }

    /// SQLite may have a log beside the database at `path` that the phase does not write. It would
    /// apply that to the version that comes back, and so damage it, unless it is older than the work.
    fn mind_later_logs(&mut self, path: &Path) -> Result<()> {
        for log in [LOG, ROLLBACK_JOURNAL].map(|ending| sqlite::beside(path, ending)) {
            let began_us = self.plan.target.work.first().and_then(|it| it.began_us);
            let began_us = began_us.filter(|_| self.plan.cause == Cause::Undo);
            let is_later = |real: &Path| {
                let written_us = self.looker.look_of(real).map(|it| microseconds(it.modified));
                written_us >= began_us && sqlite::has_pages(&self.looker.tops.join(real))
            };
            if !matches!(self.source(&log, true), Source::Disk(real) if is_later(&real)) {
                continue;
            }
            if !self.request.force {
                self.conflicts.insert(path.to_owned());
            } else if self.plan.cause == Cause::Undo {
                let now = self.seen(&log)?;
                self.write(&log, now, None, false, false);
            } else if self.phase.writes.remove(path).is_some() {
                // A restore deletes nothing that its checkpoints have left out.
                self.not_restored.insert(path.to_owned(), "database");
            }
        }
        Ok(())
    }

    /// The lock that some git holds on its file at `path`, unless the phase takes that away.
    fn lock_on(&self, path: &Path) -> Option<PathBuf> {
        let lock = path.with_added_extension("lock");
        (is_gits(path) && self.exists(&lock) && self.exists_in(&lock, false)).then_some(lock)
    }

    /// Follows `path` back through the plan, with the writes of this phase or without.
    fn source(&self, path: &Path, with_own: bool) -> Source {
        let mut path = path.to_owned();
        for phase in
            with_own.then_some(&self.phase).into_iter().chain(self.plan.phases.iter().rev())
        {
            let Some(earlier) = phase.before_rename(path) else { return Source::Planned(None) };
            path = earlier;
            if let Some(write) = phase.writes.get(&path) {
                return Source::Planned(write.step.after.clone());
            }
        }
        Source::Disk(path)
    }

    fn seen(&mut self, path: &Path) -> Result<Seen> {
        match self.source(path, true) {
            Source::Planned(entry) => Ok(Seen::Known(entry, None)),
            Source::Disk(path) => self.looker.look(&path, Keeping::Always),
        }
    }

    fn exists(&self, path: &Path) -> bool {
        self.exists_in(path, true)
    }

    fn exists_in(&self, path: &Path, with_own: bool) -> bool {
        match self.source(path, with_own) {
            Source::Planned(entry) => entry.is_some(),
            Source::Disk(path) => hotcell_fs::exists(&self.looker.tops.join(&path)),
        }
    }
}
