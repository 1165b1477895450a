//! Keeps a cell's drafts in step with what work writes into them, with the host's files, and with
//! the workspace's proposals.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hotcell_fs::Stat;
use hotcell_text::escaped;
use rustix::io::Errno;

use super::class::Class;
use super::landing::Outcome;
use super::{Judge, Ruled};
use crate::Activity;
use crate::git::sequencer;
use crate::proposals::{Change, Proposal, Proposals};
use crate::version::{self, Version, are_alike};
use crate::watch::{Batch, Trigger};

/// Beyond so many drafts, those that have landed and are closed make way.
const MOST_KEPT: usize = 256;
/// Each is a mount, or a row in every gate's table.
const MOST_DRAFTS: usize = 4096;
/// A checkout can bring hundreds of proposals, and nobody reads a note for each.
const MOST_TOLD: usize = 8;

impl Judge<'_, '_> {
    /// Takes the events about drafts and proposals out of `batch`, and returns the paths of the
    /// drafts that were closed and of the proposals that changed.
    pub fn take_own_events(&mut self, batch: &mut Batch) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let drafts = &mut self.pass.state.drafts;
        let folder = drafts.folder.clone();
        let (mut closed, mut descriptions) = (Vec::new(), Vec::new());
        batch.changed.retain(|file, _| {
            let is_in = |folder: &Path| file.parent() == Some(folder);
            if is_in(self.ledger.proposals.folder()) {
                descriptions.push(file.clone());
            } else if !folder.as_ref().is_some_and(|it| is_in(it.path())) {
                return true;
            } else if let Some(&times) = batch.closes.get(file)
                && let Some(path) = file.file_name().and_then(|name| drafts.path_of(name)).cloned()
                && let Some(draft) = drafts.table.get_mut(&path)
            {
                draft.writers = draft.writers.saturating_sub(times);
                closed.push(path);
            }
            false
        });
        (closed, descriptions)
    }

    /// Acts on one batch of events, after the enforcers have.
    pub fn keep_up(
        &mut self,
        batch: &Batch,
        (closed, descriptions): (Vec<PathBuf>, Vec<PathBuf>),
        is_blind: bool,
    ) {
        if is_blind {
            self.read_all_proposals();
        }
        descriptions.iter().for_each(|file| self.read_proposal(file));

        let table = &self.pass.state.drafts.table;
        let touched: BTreeSet<_> = match is_blind {
            true => table.keys().cloned().collect(),
            false => batch
                .changed
                .keys()
                .flat_map(|it| hotcell_fs::beneath(table, it))
                .cloned()
                .collect(),
        };
        for path in &touched {
            let under = self.pass.state.drafts.table.get(path).and_then(|draft| draft.host.0);
            self.follow_host(path);
            if let Some(under) = under.filter(|_| !hotcell_fs::exists(path)) {
                self.uncover_moved(path, &under, batch);
            }
        }

        let open = is_blind.then(|| self.pass.state.drafts.open.clone()).into_iter().flatten();
        closed.into_iter().chain(open).for_each(|path| self.judge_draft(&path, !is_blind));
        for (path, trigger) in &batch.changed {
            match trigger {
                Trigger::Closed => self.note_persons_version(path),
                _ => self.remove_misplaced_socket(path),
            }
        }
    }

    /// A draft's mount moves with a folder that the person renames. `file` was under it at `old`.
    fn uncover_moved(&mut self, old: &Path, file: &Stat, batch: &Batch) {
        let gone = old.ancestors().skip(1).filter(|folder| batch.changed.contains_key(*folder));
        let rests = gone.filter_map(|folder| old.strip_prefix(folder).ok());
        let mut places = rests.flat_map(|rest| batch.changed.keys().map(move |it| it.join(rest)));
        let is_it =
            |it: &PathBuf| hotcell_fs::stat(it).is_some_and(|it| it.identity == file.identity);
        if let Some(new) = places.find(is_it) {
            match self.enforcers.masks.hidden().get(&new).map(|mask| mask.cover.clone()) {
                Some(cover) => self.pass.raise(&new, cover),
                None => self.pass.lift(&new),
            }
        }
    }

    /// No gate sees a socket being bound.
    fn remove_misplaced_socket(&mut self, path: &Path) {
        if self.classifier().must_be_a_file(path)
            && hotcell_fs::stat(path).is_some_and(|it| it.kind.is_socket())
            && version::remove(path).is_ok()
        {
            let name = self.shown(path);
            self.pass.note(format!(
                "The socket {name} was removed, because the host reads a file of that name."
            ));
        }
    }

    /// Judges the drafts that are still open, and tells of the new proposals.
    pub fn settle(&mut self) {
        let is_idle = self.pass.activity == Activity::Idle;
        for path in self.pass.state.drafts.open.clone() {
            if let Some(draft) = self.pass.state.drafts.table.get_mut(&path).filter(|_| is_idle) {
                draft.writers = 0;
            }
            self.judge_draft(&path, is_idle);
        }
        for path in self.ledger.untold.clone() {
            // A pointer may have been written before the folder that it leads to.
            if matches!(self.classifier().of(&path, false), Class::Checkout(..))
                && let Some(draft) = self.pass.state.drafts.table.get_mut(&path)
            {
                draft.judged = None;
                self.judge_draft(&path, true);
            }
        }
        if is_idle {
            self.ledger.removed.clear();
            self.ledger.may_go.clear();
        }
        self.tell();
    }

    /// The cell has ended. Its proposals stay, and the stand-ins go with the workspace's last cell.
    pub fn close(&mut self) {
        let drafts = &mut self.pass.state.drafts;
        let Some(folder) = drafts.folder.take() else { return };
        let is_last = folder.is_last();
        let is_spent = |path: &&PathBuf| {
            is_last || (drafts.has(path) && !self.ledger.waiting.contains_key(*path))
        };
        let all = drafts.stand_ins.iter().chain(self.ledger.waiting.keys());
        all.filter(is_spent).for_each(|path| version::remove_stand_in(path));
        drafts.table.clear();
        drafts.open.clear();
        folder.remove();
    }

    pub(super) fn make_room_for_draft(&mut self, path: &Path) -> Ruled<()> {
        let table = &self.pass.state.drafts.table;
        if table.len() >= self.ledger.waiting.len() + MOST_KEPT {
            let landed = table.iter().filter(|(_, draft)| !draft.is_own && draft.writers == 0);
            let landed: Vec<_> = landed.map(|(path, _)| path.clone()).collect();
            landed.iter().for_each(|path| self.uncover(path));
        }
        if self.pass.state.drafts.table.len() < MOST_DRAFTS {
            return Ok(());
        }
        Err(self.refusal(Errno::DQUOT, path, &format!("cannot be written, because the cell has its own version of {MOST_DRAFTS} files, which is the most.")))
    }

    /// Unless it `is_whole`, an empty draft is one whose writer has only begun.
    fn judge_draft(&mut self, path: &Path, is_whole: bool) {
        self.follow_host(path);
        let wanted = self.pass.state.drafts.read(path);
        let drafts = &mut self.pass.state.drafts;
        let Some(draft) = drafts.table.get_mut(path) else { return };
        if draft.writers == 0 {
            drafts.open.remove(path);
        }
        let outcome = match wanted {
            Ok(wanted) if wanted.bytes.is_empty() && !is_whole => return,
            Ok(wanted) => {
                let judged = Some((wanted.digest(), wanted.form));
                if std::mem::replace(&mut draft.judged, judged.clone()) == judged {
                    return;
                }
                self.submit(path, Some(&wanted))
            }
            Err(error) => Err(error.into()),
        };
        if let Some(draft) = self.pass.state.drafts.table.get_mut(path) {
            draft.is_own = !matches!(outcome, Ok(Outcome::Shared));
        }
        self.note_host(path);
        if let Err(refusal) = outcome {
            let why = refusal.note.unwrap_or_else(|| {
                format!("{} could not be judged: {}.", self.shown(path), refusal.errno)
            });
            self.pass.note(format!("{why} Only this cell has its version."));
        }
    }

    /// What the host's side does to a file counts, whatever the cell's draft of it holds.
    fn follow_host(&mut self, path: &Path) {
        let Some(draft) = self.pass.state.drafts.table.get(path) else { return };
        if draft.host.0 == hotcell_fs::stat(path) {
            return;
        }
        let (host, own) = (Version::at(path), self.pass.state.drafts.read(path).ok());
        let is_unchanged =
            host.as_ref().is_ok_and(|it| it.as_ref().map(Version::digest) == draft.host.1);
        let is_unjudged = draft.judged != own.as_ref().map(|it| (it.digest(), it.form));
        if is_unchanged && self.hold_place(path).is_ok() {
            return self.note_host(path);
        }
        if host.is_ok_and(|host| host.is_some() && are_alike(host.as_ref(), own.as_ref())) {
            self.pass.state.drafts.table.get_mut(path).into_iter().for_each(|it| it.is_own = false);
            self.note_host(path);
            return self.settle_proposal(path);
        }
        if is_unjudged {
            let name = self.shown(path);
            self.pass.note(format!("{name} was changed on the host while the cell was writing it, and the host's version holds."));
        }
        self.uncover(path);
        self.show_proposal(path);
    }

    /// The host's side has what was proposed for `path`.
    fn settle_proposal(&mut self, path: &Path) {
        if let Some(proposal) = self.ledger.waiting.get(path) {
            let note = format!(
                "The host now has what the proposal {} had for {}.",
                proposal.id(),
                self.shown(path)
            );
            self.pass.note(note);
            self.withdraw(path);
        }
    }

    /// A later checkout may ask for what the person has just saved.
    fn note_persons_version(&mut self, path: &Path) {
        if self.enforcers.protected.untracked.is_tracked(path)
            && self.mask_on(path).is_none()
            && matches!(self.classifier().of(path, false), Class::Protected(_))
            && let Ok(Some(version)) = Version::at(path)
        {
            // Without it, that checkout makes a proposal.
            let _ = self.ledger.vouching.note(path, &version);
        }
    }

    /// Takes in the proposals that wait, at the start and when events were lost.
    pub fn read_all_proposals(&mut self) {
        let known = self.ledger.waiting.keys().map(|path| self.ledger.proposals.file_for(path));
        let listed =
            std::fs::read_dir(self.ledger.proposals.folder()).into_iter().flatten().flatten();
        let files: BTreeSet<_> = known.chain(listed.map(|entry| entry.path())).collect();
        files.iter().for_each(|file| self.read_proposal(file));
    }

    fn read_proposal(&mut self, file: &Path) {
        if file.extension().is_none_or(|end| end != "json") {
            return;
        }
        if let Ok(Some(proposal)) = Proposals::read(file) {
            let path = proposal.path().to_owned();
            if self.ledger.waiting.insert(path.clone(), proposal.clone()) != Some(proposal) {
                self.ledger.changed = true;
                self.show_proposal(&path);
            }
            return;
        }
        let gone = self
            .ledger
            .waiting
            .values()
            .find(|it| it.file_name() == file.file_name().unwrap_or_default());
        if let Some(proposal) = gone.cloned() {
            self.answered(&proposal);
        }
    }

    /// The proposal is gone: a person has answered it, or another cell has withdrawn it.
    fn answered(&mut self, proposal: &Proposal) {
        let path = proposal.path();
        let verb = if proposal.is_as_before() { "denied" } else { "approved" };
        self.pass.note(format!(
            "The proposal {} for {} was {verb}, so the cell has the host's version.",
            proposal.id(),
            self.shown(path)
        ));
        self.withdraw(path);
        self.ledger.answered.insert(path.to_owned());
        self.follow_host(path);
        if self.pass.state.drafts.table.get(path).is_some_and(|draft| draft.is_own) {
            version::remove_stand_in(path);
            self.uncover(path);
        }
    }

    /// Has the cell see the version that waits for `path`, so that no commit takes it back.
    fn show_proposal(&mut self, path: &Path) {
        self.ledger.answered.insert(path.to_owned());
        let drafts = &self.pass.state.drafts;
        if drafts.folder.is_none() || drafts.open.contains(path) {
            return;
        }
        match self.proposed_version(path) {
            // Its folder may be gone.
            Some(version) => drop(self.cover(path, &version, true)),
            None => self.uncover(path),
        }
    }

    /// The version that waits for `path`, unless the host's file has changed since.
    pub fn proposed_version(&mut self, path: &Path) -> Option<Version> {
        let proposal = self
            .ledger
            .waiting
            .get(path)
            .filter(|_| self.pass.state.search.mounts.writes(path))?
            .clone();
        let (versions, looked) =
            (self.ledger.proposals.versions(&proposal).ok()?, self.look(path).ok()?);
        let after = match (versions.after, looked.seen()) {
            (Some(after), Some(seen)) if proposal.is_by_key() => {
                let before = versions.before.map(|it| it.bytes).unwrap_or_default();
                Some(after.with_bytes(
                    hotcell_git::merge(&seen.bytes, &before, &after.bytes, &|_| true)?.text,
                ))
            }
            (after, _) => after,
        };
        if are_alike(looked.seen(), after.as_ref()) {
            self.settle_proposal(path);
            return None;
        }
        after.filter(|_| !proposal.is_stale())
    }

    fn tell(&mut self) {
        let (untold, mut more) = (std::mem::take(&mut self.ledger.untold), 0);
        for (count, path) in untold.iter().enumerate() {
            let name = self.shown(path);
            let note = match self.ledger.waiting.get(path) {
                Some(_) if count >= MOST_TOLD => {
                    more += 1;
                    continue;
                }
                Some(proposal) => {
                    let state = match proposal.change() {
                        Change::Remove => {
                            "its removal waits as a proposal, and the file stays meanwhile"
                        }
                        _ => {
                            "the change waits as a proposal. The cell has its own version meanwhile"
                        }
                    };
                    format!(
                        "{name} is {}, so {state}. A person can see it with `hotcell requests`, and take it with `hotcell approve {}`.",
                        proposal.reason(),
                        proposal.id()
                    )
                }
                None => match Version::at(path)
                    .ok()
                    .flatten()
                    .map(|it| sequencer::first_confined(&it.bytes))
                {
                    Some(Some(command)) => format!(
                        "The `exec` lines that work left in {name}, such as `{}`, run only in a cell. \
                         Continuing the rebase here runs them, and the host's git skips them.",
                        escaped(&command)
                    ),
                    Some(None) => format!(
                        "{name} has a merge strategy or an option that could run a program, so the host's git continues without it."
                    ),
                    None => continue,
                },
            };
            self.pass.note(note);
        }
        if more > 0 {
            self.pass.note(format!(
                "{more} more proposals wait; `hotcell requests` on the host lists them."
            ));
        }
    }
}
