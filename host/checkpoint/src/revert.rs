//! An undo or a restore from its request to its checkpoint. It is an author like any other, so the
//! journal has what it did even if it is killed.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};
use hotcell_git::layout::Tops;
use hotcell_guard::proposals::{self, Proposals};
use hotcell_guard::{DraftFolder, NamesLocked};
use hotcell_protocol::message::journal::Author;
use hotcell_store::{Cause, Checkpoint, Entry, Work};

use super::apply::Applier;
use super::choice::{self, Chooser};
use super::journal::{Input, Place, Seen};
use super::plan::{NotRestored, Phase, Requester, RevertPlan, RevertRequest};
use super::recording::Due;
use super::rights::Admission;
use super::settings::Settings;
use super::tracker::{TakeOptions, Tracker};
use super::visible::VisibleHistory;
use super::work_list::REVERT;

const UNSAVED: &str = "nothing was changed, because the present state cannot be saved first";

/// What an undo or a restore came to.
pub struct RevertReport {
    /// The plan, with only the steps that were made. If it is blocked, none of its steps was.
    pub plan: RevertPlan,
    /// The checkpoint that was taken afterwards, or why none could be. None if it is blocked.
    pub after: Option<Result<Checkpoint>>,
}

impl Tracker {
    /// What [`Self::revert`] would do now.
    pub fn propose(
        &mut self,
        settings: &Settings,
        request: &RevertRequest,
        requester: Requester,
    ) -> Result<RevertPlan> {
        let lock = self.writer.lock()?;
        self.prepare(&lock, (settings, request, requester))
    }

    /// With the names locked, no running job makes a path protected between the plan and its step.
    /// A gate may wait for the store while it has that lock, so the caller takes it first.
    pub fn revert(
        &mut self,
        settings: &Settings,
        request: &RevertRequest,
        requester: Requester,
        names: NamesLocked,
    ) -> Result<RevertReport> {
        let lock = self.writer.lock()?;
        let mut plan = self.prepare(&lock, (settings, request, requester))?;
        if plan.is_blocked() {
            return Ok(RevertReport { plan, after: None });
        }
        // The store is about to have the only copy of what is replaced.
        self.writer.take_unsynced().sync().context(UNSAVED)?;
        let (run, scope) = (settings.run.clone().unwrap_or_default(), self.scope_name(request));
        let verb = if plan.cause == Cause::Undo { "undo" } else { "restore" };
        let what = format!("{verb} {}", plan.target.id);
        let author =
            self.work_list.begin(Work { run, scope, tool: REVERT.into(), what, ..Work::default() });
        let admission = Admission::new(
            (&self.places, self.writer.store()),
            settings,
            request,
            requester,
            &plan,
        );
        let lost = self.lost_versions(&plan);
        let unmade = self.carry_out(author, &mut plan, admission);
        self.work_list.end(author, true);
        drop(names);
        let unmade = unmade?;
        self.withdraw_removals(&plan.target, request);
        plan.refs.retain(|(folder, _)| !unmade.iter().any(|it| it.path.starts_with(folder)));
        // The change still stands only if another try could take more of it back.
        let is_cut_short =
            unmade.iter().any(|it| it.why != "not_empty" && !lost.contains(&it.path));
        plan.not_restored.splice(..0, unmade);
        // What this very change deleted is left for a person to bring back, so it still stands.
        let is_withheld = plan.deleted_in.contains(&plan.target.id);
        let own = Checkpoint {
            cause: plan.cause,
            partial: is_cut_short || is_withheld || plan.is_narrowed,
            target: Some(plan.target.id),
            undone: plan.other_parts.clone(),
            ..Checkpoint::default()
        };
        let is_whole = self.has_tree() || plan.cause == Cause::Restore;
        let options =
            TakeOptions { is_whole, revert: Some((author, own)), ..TakeOptions::default() };
        let after = self.take(&lock, settings, options).and_then(|taken| {
            taken
                .published
                .into_iter()
                .find(|it| it.target.is_some())
                .context("it is not in the log")
        });
        Ok(RevertReport { plan, after: Some(after) })
    }

    fn prepare(
        &mut self,
        lock: &File,
        asked: (&Settings, &RevertRequest, Requester),
    ) -> Result<RevertPlan> {
        let (settings, request, requester) = asked;
        let is_whole = self.has_tree();
        if let Some(name) = &request.restore {
            self.rescan_next_time();
            let now = self.take(lock, settings, TakeOptions::present()).and_then(|it| it.present());
            let (now, history) = (now.context(UNSAVED)?, self.history_of(asked));
            return self.plan_restore(lock, asked, &history, (history.find(name)?, now));
        }
        let name = request.undo.as_deref();
        let due = match name {
            Some(name) => {
                choice::author_of(self.writer.store(), name).map_or(Due::Nobody, Due::Author)
            }
            None => Due::Calls(settings.run.clone().filter(|_| request.own_history)),
        };
        self.take(lock, settings, TakeOptions { is_whole, due, ..TakeOptions::default() })
            .context(UNSAVED)?;
        let anyone = requester != Requester::Agent { is_tracked: true };
        let scope = self.scope_name(request);
        let chooser = Chooser { anyone, scope: scope.as_deref() };
        if name.is_none() && !chooser.is_sure(&self.history_of(asked))? {
            // It may be what a person has changed, which only a look at everything finds.
            self.take(lock, settings, TakeOptions::present()).context(UNSAVED)?;
        }
        let history = self.history_of(asked);
        let target = chooser.to_undo(&history, name)?;
        let parts = choice::parts_of(&history, &target, false)?;
        self.plan_undo(lock, asked, &history, (target, parts))
    }

    /// The paths for which `plan` wants a version that the store no longer has.
    fn lost_versions(&self, plan: &RevertPlan) -> HashSet<PathBuf> {
        let is_lost =
            |entry: &Entry| entry.content().is_some_and(|it| !self.writer.objects().has(&it));
        plan.steps()
            .filter(|it| it.after.as_ref().is_some_and(is_lost))
            .map(|it| it.path.clone())
            .collect()
    }

    /// The work of `change` could only propose to remove what is protected. Until that is answered,
    /// its cell would go on without the files. Nothing is lost with such a proposal.
    fn withdraw_removals(&self, change: &Checkpoint, request: &RevertRequest) {
        let Some(began_us) = change.work.first().and_then(|it| it.began_us) else { return };
        let (proposals, tops) = (Proposals::of(&self.places), Tops::of(&self.places));
        let meanwhile = began_us / 1_000_000..=change.time_ms / 1000;
        for proposal in proposals.all().unwrap_or_default().0 {
            if proposal.change() == proposals::Change::Remove
                && meanwhile.contains(&proposal.time())
                && tops.name_of(proposal.path()).is_some_and(|path| request.selects(&path))
            {
                // It then still waits, and `hotcell requests` shows it.
                let _ = proposals.deny(&proposal);
            }
        }
    }

    fn history_of(
        &self,
        (settings, request, requester): (&Settings, &RevertRequest, Requester),
    ) -> VisibleHistory {
        match requester {
            Requester::Agent { is_tracked } if request.own_history => {
                self.own_history(settings, is_tracked)
            }
            _ => VisibleHistory::whole(self.writer.store()),
        }
    }

    fn scope_name(&self, request: &RevertRequest) -> Option<String> {
        request.scope.as_ref().map(|scope| choice::scope_name(&self.places.workspace, scope))
    }

    /// Makes the steps, and takes those that were not made out of `plan`.
    fn carry_out(
        &mut self,
        author: Author,
        plan: &mut RevertPlan,
        mut admission: Admission,
    ) -> Result<Vec<NotRestored>> {
        let (mut unmade, mut is_stuck) = (BTreeMap::new(), false);
        for (number, Phase { writes, rename, arrivals }) in plan.phases.iter_mut().enumerate() {
            for (path, write) in writes.iter().filter(|_| !is_stuck) {
                let seen = Seen::Known(write.step.before.clone(), write.look);
                self.journal.take(Input::Before {
                    author,
                    path: Place(path.clone()),
                    seen,
                    obeyed: write.obeyed,
                });
            }
            match self.journal.save() {
                Err(error) if number == 0 => {
                    self.forget_journal();
                    return Err(error.context(UNSAVED));
                }
                // The checkpoint afterwards may still succeed.
                _ => {}
            }
            let mut applier = Applier::new(&self.places, self.writer.objects(), &mut admission);
            let stuck =
                |path: &PathBuf| (path.clone(), NotRestored::differing(path.clone(), "changed"));
            let missed =
                if is_stuck { writes.keys().map(stuck).collect() } else { applier.write(writes) };
            for folder in
                arrivals.iter().filter_map(|it| hotcell_fs::stat(&self.places.workspace.join(it)))
            {
                // If this fails, the store still has what has come back.
                let _ = DraftFolder::add_arrival(&self.places, folder.identity);
            }
            let unmoved = rename.as_ref().and_then(|step| match is_stuck {
                true => Some(stuck(&step.to).1),
                false => applier.rename(step).err(),
            });
            drop(applier);
            for (path, write) in writes.iter().filter(|_| !is_stuck) {
                let end =
                    if missed.contains_key(path) { &write.step.before } else { &write.step.after };
                let seen = Seen::Known(end.clone(), None);
                self.journal.take(Input::After { author, path: Place(path.clone()), seen });
            }
            writes.retain(|path, _| !missed.contains_key(path));
            unmade.extend(missed);
            if let Some(unmoved) = unmoved {
                // The steps that follow are meant for the paths that it would have brought.
                (is_stuck, *rename) = (true, None);
                unmade.insert(unmoved.path.clone(), unmoved);
            }
            if let Some(step) = rename.clone() {
                self.journal.take(Input::Moved { author, step, is_left_out: false });
            }
        }
        let _ = self.journal.save();
        Ok(unmade.into_values().collect())
    }
}
