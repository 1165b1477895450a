//! Carries a verdict out: writes the host's file, or stores a proposal.

use std::path::Path;

use hotcell_protocol::message::Cover;
use hotcell_text::escaped;
use rustix::io::Errno;

use super::class::{Class, GitPart};
use super::verdict::Verdict;
use super::vouching::Mark;
use super::{Judge, Looked, Refusal, Ruled};
use crate::proposals::{Change, NewProposal, Versions};
use crate::version::{self, Form, Version, are_alike};

/// How many may wait in one workspace.
const MOST_PROPOSALS: usize = 1000;
/// Of one version, and of all that one cell has waiting.
const LARGEST_PROPOSAL: usize = 8 << 20;
const MOST_PROPOSED_BYTES: usize = 256 << 20;
/// How many of the files that work removed are kept in mind.
const MOST_REMOVED: usize = 16;

/// What became of a version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The host has it, or as good as.
    Shared,
    /// The host has another, and nobody is asked.
    CellOnly,
    /// It waits for a person.
    Proposed,
}

impl Judge<'_, '_> {
    /// Judges the version that work wants at `path`, and acts on the verdict.
    pub fn submit(&mut self, path: &Path, wanted: Option<&Version>) -> Ruled<Outcome> {
        let looked = self.look(path)?;
        let is_symlink = wanted.into_iter().chain(&looked.host).any(Version::is_symlink);
        let class = self.classifier().of(path, is_symlink);
        let has_new_mode = matches!(class, Class::Private) && looked.seen() != wanted;
        if are_alike(looked.seen(), wanted) && !has_new_mode {
            self.withdraw(path);
            return Ok(Outcome::Shared);
        }
        if looked.host.is_none() {
            self.before_making(path, &class)?;
        }
        let (landing, reason, by_key) = match self.verdict(path, &class, &looked, wanted)? {
            Verdict::Lands => {
                self.land(path, &class, &looked, wanted)?;
                self.withdraw(path);
                return Ok(Outcome::Shared);
            }
            Verdict::LandsAs(other) => {
                self.land(path, &class, &looked, Some(&other))?;
                self.withdraw(path);
                return Ok(match class {
                    Class::Git(GitPart::Config, _) => Outcome::Shared,
                    Class::Git(GitPart::Sequencer, _) => {
                        self.ledger.untold.insert(path.to_owned());
                        Outcome::CellOnly
                    }
                    _ => Outcome::CellOnly,
                });
            }
            Verdict::Waits(reason) => (None, reason, false),
            Verdict::WaitsByKey(landing, reason) => (landing, reason, true),
        };
        let size = wanted.map_or(0, |wanted| wanted.bytes.len());
        self.require_room(path, size)?;
        if matches!(class, Class::Protected(_)) {
            self.note_proposal(path, looked.host.as_ref(), wanted);
        }
        let mut looked = looked;
        if let Some(landing) = landing {
            self.land(path, &class, &looked, Some(&landing))?;
            looked = self.look(path)?;
        } else if looked.host.is_none() && self.put_back(path) {
            looked = self.look(path)?;
        }
        // It is still the cell's own once a person has approved it.
        if let Some(wanted) = wanted.filter(|it| looked.cleaned.is_none() && !it.is_symlink()) {
            self.enforcers.take_for_cells(path, &wanted.bytes, self.pass);
        }
        let versions = Versions { before: looked.seen().cloned(), after: wanted.cloned() };
        let new = NewProposal { path, reason, host: looked.host.as_ref(), versions, by_key };
        let proposal = self.ledger.proposals.save(new).map_err(|error| {
            self.refusal(Errno::IO, path, &format!("could not be proposed: {error:#}."))
        })?;
        self.pass.state.reporter.proposed(proposal.id(), &self.shown(path));
        self.ledger.changed |= wanted.is_none() || self.is_proposed_to_go(path);
        self.ledger.waiting.insert(path.to_owned(), proposal);
        self.ledger.sizes.insert(path.to_owned(), size);
        self.ledger.untold.insert(path.to_owned());
        Ok(Outcome::Proposed)
    }

    pub(super) fn is_proposed_to_go(&self, path: &Path) -> bool {
        self.ledger.waiting.get(path).is_some_and(|it| it.change() == Change::Remove)
    }

    /// Fails if so many `more` proposals could not wait. Each open draft may become one.
    pub(super) fn require_room_for(&self, more: usize) -> Ruled<()> {
        let (waiting, open) = (&self.ledger.waiting, &self.pass.state.drafts.open);
        let unjudged = open.iter().filter(|it| !waiting.contains_key(*it)).count();
        if more == 0 || waiting.len() + unjudged + more <= MOST_PROPOSALS {
            return Ok(());
        }
        let note = format!(
            "{MOST_PROPOSALS} proposals wait, which is the most, so no further protected file can \
             be changed. A person can list them with `hotcell requests`, and answer some."
        );
        Err(Refusal { errno: Errno::DQUOT, note: Some(note) })
    }

    /// Fails if a version of this `size` could not wait as a proposal for `path`.
    pub(super) fn require_room(&self, path: &Path, size: usize) -> Ruled<()> {
        let ledger = &self.ledger;
        if !ledger.waiting.contains_key(path) {
            self.require_room_for(usize::from(!self.pass.state.drafts.open.contains(path)))?;
        }
        let is_other = |other: &&std::path::PathBuf| *other != path;

        let others = ledger.sizes.iter().filter(|(other, _)| is_other(other));
        let why = if size > LARGEST_PROPOSAL {
            format!("a proposal may have {} MiB", LARGEST_PROPOSAL >> 20)
        } else if size > 0
            && size + others.map(|(_, size)| size).sum::<usize>() > MOST_PROPOSED_BYTES
        {
            format!("the proposals of one cell may have {} MiB together", MOST_PROPOSED_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(self.refusal(
            Errno::FBIG,
            path,
            &format!("is protected, and its change cannot be proposed: {why}."),
        ))
    }

    /// Forgets the proposal for `path`, unless the person has changed that file since.
    pub(super) fn withdraw(&mut self, path: &Path) {
        self.ledger.untold.remove(path);
        self.ledger.sizes.remove(path);
        if let Some(proposal) = self.ledger.waiting.remove(path) {
            self.ledger.changed |= proposal.change() == Change::Remove;
            if let Err(error) = self.ledger.proposals.discard(&proposal) {
                self.pass.note(format!("{}.", escaped(&format!("{error:#}"))));
            }
        }
    }

    fn land(
        &mut self,
        path: &Path,
        class: &Class,
        looked: &Looked,
        new: Option<&Version>,
    ) -> Ruled<()> {
        let host = looked.host.as_ref();
        if are_alike(host, new) && host.map(|it| it.form) == new.map(|it| it.form) {
            return Ok(());
        }
        let bytes =
            |version: Option<&Version>| version.map(|it| it.bytes.clone()).unwrap_or_default();
        let failed = |this: &Self, error: &dyn std::fmt::Display| {
            this.refusal(Errno::IO, path, &format!("was not changed on the host: {error:#}."))
        };
        let recorded = self.ledger.vouching.before_write(path, &bytes(host), &bytes(new));
        recorded.map_err(|error| failed(self, &error))?;
        if let Class::Git(GitPart::Config, folder) = class {
            let recorded = self.ledger.vouching.before_config(folder, &bytes(host), &bytes(new));
            recorded.map_err(|error| failed(self, &error))?;
        }
        if let (Class::Protected(_), Some(host)) = (class, host) {
            self.ledger.vouching.note(path, host).map_err(|error| failed(self, &error))?;
            if new.is_none() {
                self.ledger.removed.truncate(MOST_REMOVED - 1);
                self.ledger.removed.push_front((path.to_owned(), host.clone()));
            }
        }
        let Some(new) = new else {
            if let Class::Git(GitPart::DotGit, top) = class {
                self.note_what_may_go(top);
            }
            return Ok(version::remove(path)?);
        };
        let is_masked = self.mask_on(path).is_some();
        if looked.cleaned.is_none() && !new.is_symlink() {
            self.enforcers.take_for_cells(path, &new.bytes, self.pass);
        }
        let new = &match new.form {
            // The host must be able to read it, and no other user to write it. Root runs what anyone may.
            Form::File(mode) if !matches!(class, Class::Free | Class::Private) => {
                let withheld = if new.is_executable() { 0o002 } else { 0o113 };
                Version { form: Form::File(mode & !withheld | 0o400), bytes: new.bytes.clone() }
            }
            _ => new.clone(),
        };
        match is_masked || self.pass.state.drafts.has(path) {
            true => new.overwrite(path)?,
            false => new.replace(path)?,
        }
        if matches!(class, Class::Protected(_)) {
            self.enforcers.protected.untracked.landed(path);
            self.ledger.vouching.mark(Mark::Cells, path, new).map_err(|it| failed(self, &it))?;
        }
        self.pass.visit(path.to_owned(), crate::watch::Trigger::Closed);
        self.enforcers.run_queue(self.pass);
        Ok(())
    }

    /// Gives the host back the file that work has just removed from `path`, if it has. The host
    /// keeps that while another version waits.
    pub(super) fn put_back(&mut self, path: &Path) -> bool {
        let at = self.ledger.removed.iter().position(|(removed, _)| removed == path);
        let removed = at.and_then(|at| self.ledger.removed.remove(at));
        let is_back = removed.is_some_and(|(_, version)| version.overwrite(path).is_ok());
        if is_back {
            self.enforcers.protected.untracked.landed(path);
        }
        is_back
    }

    /// Has the cell see `version` at `path`, and returns the name of the draft.
    pub(super) fn cover(&mut self, path: &Path, version: &Version, is_own: bool) -> Ruled<String> {
        self.hold_place(path)?;
        let is_masked = self.mask_on(path).is_some();
        let draft = self.pass.state.drafts.make(path, version, is_masked)?;
        draft.is_own = is_own;
        let name = draft.name.clone();
        path.parent().into_iter().for_each(|folder| self.pass.watch_folder(folder));
        self.note_host(path);
        Ok(name)
    }

    /// A draft needs a file to cover, and a listing needs one to show.
    pub(super) fn hold_place(&mut self, path: &Path) -> Ruled<()> {
        if !hotcell_fs::exists(path) {
            version::make_stand_in(path)?;
            self.pass.state.drafts.stand_ins.insert(path.to_owned());
        }
        Ok(())
    }

    /// The draft for `path` goes with the host's file as that is now. If the file is a new one, the
    /// kernel has dropped the draft's mount.
    pub(super) fn note_host(&mut self, path: &Path) {
        let Some(draft) = self.pass.state.drafts.table.get_mut(path) else { return };
        let before = draft.host.0.map(|stat| stat.identity);
        let stat = hotcell_fs::stat(path);
        draft.host = (stat, Version::at(path).ok().flatten().map(|host| host.digest()));
        if before != stat.map(|stat| stat.identity) {
            let cover = Cover::Draft(draft.name.clone());
            self.pass.raise(path, cover);
        }
    }

    /// Has the cell see the host's file at `path` again, as far as it may.
    pub(super) fn uncover(&mut self, path: &Path) {
        if !self.pass.state.drafts.has(path) {
            return;
        }
        // The masks decide while the draft still stands, since lifting it could bare a secret.
        self.judge_masks(path);
        let mask = self.enforcers.masks.hidden().get(path).map(|mask| mask.cover.clone());
        self.pass.state.drafts.remove(path, mask.is_some());
        match mask {
            Some(cover) => self.pass.raise(path, cover),
            None => self.pass.lift(path),
        }
    }
}
