//! Brackets one call with its notes: a `Before` for each path, and an `After` once it is over.

use std::os::fd::OwnedFd;

use hotcell_protocol::message::journal::{Errand, Sight};
use rustix::fs::OFlags;
use rustix::io::Result;

use super::Scribe;
use super::book::{Book, Open};
use super::moves::Move;
use super::places::{Place, wire};
use super::sights::{Seen, state_of};
use crate::gate::find::{claim_on, examine};

/// A call that may change the workspace. It counts as failed unless it is told otherwise. Dropping
/// it may wait for the brain, so it must outlive the lock on names.
#[derive(Default)]
pub struct Change<'a> {
    /// There is none if nothing is noted.
    pub(super) scribe: Option<Scribe<'a>>,
    steps: Vec<Step>,
    /// A step that destroys no bytes. It is noted only if [`Self::make`] succeeds.
    deferred: Option<Step>,
    /// One for a rename that is noted as such, and two for an exchange.
    pub(super) moves: Vec<Move>,
    is_done: bool,
}

struct Step {
    place: Place,
    /// What its `Before` says, without bytes, if we wrote one.
    before: Option<Sight>,
    is_own: bool,
    fate: Fate,
}

/// What becomes of a path if the call succeeds.
#[derive(Clone)]
pub enum Fate {
    /// It keeps its file.
    Altered,
    Removed,
    /// A move takes the path next.
    Vacated,
    /// It gets something that nobody is writing.
    Replaced,
    Opened(Open),
}

impl<'a> Change<'a> {
    pub(super) fn by(scribe: Scribe<'a>) -> Self {
        let (steps, moves) = Default::default();
        Self { scribe: Some(scribe), steps, deferred: None, moves, is_done: false }
    }

    /// Notes `place` as it is `seen`, with its bytes unless they are the author's own.
    pub(super) fn add(&mut self, place: Place, seen: &Seen, fate: Fate) {
        let Some(scribe) = &self.scribe else { return };
        let (path, drafts) = (&place.path[..], &scribe.line.drafts);
        let mut book = scribe.book_for(path);
        let is_own = seen.file().is_some_and(|file| book.is_own(drafts, path, file));
        let time = book.sheet.now();
        let is_taken = !is_own && seen.file().is_some();
        let record = book.begin(path, time, seen.about.is_some());
        if is_taken {
            (record.existed, record.left) = (true, None);
            book.takeovers.announce(drafts, path, time);
        }
        let file = seen.file().map(claim_on);
        if !seen.is_for_brain && book.open.get(path).is_some_and(|it| Some(it.file) != file) {
            book.open.remove(path);
        }
        let goes_on = is_own && matches!(fate, Fate::Altered) && book.open.contains_key(path);
        let mut before = None;
        if !goes_on && let Some(sight) = scribe.sight(&place, seen, !is_own) {
            let short = match sight {
                Sight::File { mode, look, .. } => Sight::File { mode, look, bytes: None },
                ref other => other.clone(),
            };
            book.stage_before(time, path, sight);
            before = book.sheet.write(drafts).then_some(short);
        }
        drop(book);
        if !goes_on && before.is_none() {
            scribe.send(Errand::Before(scribe.author, wire(path)));
        }
        self.steps.push(Step { place, before, is_own, fate });
    }

    /// As [`Self::add`], for a call that goes through [`Self::make`] and a path whose bytes are not
    /// needed. A failure then leaves no note, and a success takes one write.
    pub(super) fn defer(&mut self, place: Place, seen: &Seen, fate: Fate) {
        let Some(scribe) = &self.scribe else { return };
        match scribe.sight(&place, seen, false).filter(|_| !scribe.book().sheet.is_failing) {
            None => self.add(place, seen, fate),
            before => self.deferred = Some(Step { place, before, is_own: true, fate }),
        }
    }

    /// Makes the system call, which must not wait for the brain.
    pub fn make<T>(&mut self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some((scribe, step)) = self.scribe.as_ref().zip(self.deferred.take()) else {
            return call().inspect(|_| self.is_done = true);
        };
        // Whoever sees what the call has done gets a later time for a note of that.
        let mut book = scribe.book_for(&step.place.path);
        let time = book.sheet.now();
        let outcome = call()?;
        let before = step.before.clone().unwrap_or(Sight::Nothing);
        book.begin(&step.place.path, time, before != Sight::Nothing);
        book.stage_before(time, &step.place.path, before);
        book.keep_staged();
        self.steps.push(step);
        self.is_done = true;
        Ok(outcome)
    }

    /// The brain has done what the call was to do. What it puts at a path is a copy.
    pub fn was_made_by_brain(&mut self) {
        self.is_done = true;
        for step in self.steps.iter_mut().filter(|it| matches!(it.fate, Fate::Opened(_))) {
            step.fate = Fate::Replaced;
        }
    }

    /// The call has opened `file` with `flags`, so the change lasts until that is closed.
    pub fn opened(&mut self, file: &OwnedFd, flags: OFlags) {
        self.is_done = true;
        let Some(Ok(about)) = (!self.steps.is_empty()).then(|| examine(file)) else { return };
        for step in &mut self.steps {
            let may_be_mapped = flags.contains(OFlags::RDWR);
            step.fate =
                Fate::Opened(Open::new(step.place.clone(), claim_on(&about), may_be_mapped));
        }
    }
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        let is_begun = !self.steps.is_empty() || !self.moves.is_empty();
        let Some(scribe) = self.scribe.as_ref().filter(|_| is_begun) else { return };
        let mut book = scribe.book();
        for step in self.steps.drain(..) {
            step.end(scribe, &mut book, self.is_done);
        }
        book.moving -= self.moves.len();
        if self.is_done && !self.moves.is_empty() {
            scribe.note_moves(&mut book, &self.moves);
        }
        scribe.put_down(book);
    }
}

impl Step {
    fn end(self, scribe: &Scribe, book: &mut Book, is_done: bool) {
        let Self { place, before, is_own, fate } = self;
        let Some(record) = book.records.get_mut(&place.path) else { return };
        (record.calls, record.is_changed) = (record.calls - 1, record.is_changed || is_done);
        let (is_last, is_changed) = (record.calls == 0, record.is_changed);
        match &fate {
            Fate::Opened(open) if is_done => return book.watch(open.clone()),
            Fate::Removed | Fate::Vacated | Fate::Replaced if is_done => {
                book.open.remove(&place.path);
            }
            _ => {}
        }
        if !is_last || book.open.contains_key(&place.path) {
            return;
        }
        match (fate, before) {
            (_, Some(before)) if !is_changed => book.stage_after(&place.path, before),
            (Fate::Vacated, _) | (Fate::Removed, Some(_)) if is_done => {
                scribe.note_after(book, &place, &Seen::default());
            }
            (_, before) => {
                let mut seen = scribe.see(&place.guest);
                let now = seen.file().map(|file| state_of(file).1);
                seen.is_readable =
                    matches!(before, Some(Sight::File { look, .. }) if Some(look) == now);
                scribe.note_after(book, &place, &seen);
            }
        }
        // A failed call does not make a file the author's.
        if let Some(record) = book.records.get_mut(&place.path).filter(|_| !is_changed && !is_own) {
            record.left = None;
        }
    }
}
