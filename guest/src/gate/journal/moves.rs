//! Notes a rename: as two changed paths where that is cheap, and otherwise as a move.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use hotcell_protocol::message::journal::{LARGEST_NOTED, Mark, Sight};
use rustix::fs::RenameFlags;

use super::book::{Book, Open};
use super::change::{Change, Fate};
use super::places::{Place, wire, within};
use super::sights::Seen;
use super::{Scribe, arrivals, began};
use crate::gate::Call;
use crate::gate::find::{Spot, claim_on};
use crate::gate::line::locked;

pub struct Move {
    from: Place,
    to: Place,
    /// Whether the brain leaves out what is beneath `to`.
    is_left_out: bool,
    /// Whether it carries noted things that the author did not make, which must stay noted.
    is_arrival: bool,
}

/// One of the two paths of a rename.
struct End {
    place: Option<Place>,
    is_noted: bool,
    seen: Seen,
}

impl End {
    fn noted(&self) -> Option<&Place> {
        self.place.as_ref().filter(|_| self.is_noted)
    }
}

impl<'a> Call<'a> {
    pub(in crate::gate) fn will_rename(
        &self,
        from: &Spot,
        to: &Spot,
        flags: RenameFlags,
    ) -> Change<'a> {
        let scribe = self.scribe().filter(|_| from.is_plain() && to.is_plain());
        let Some((ends, scribe)) = scribe.and_then(|it| Some((it.ends([from, to])?, it))) else {
            return Change::default();
        };
        let [source, target] = &ends;
        if is_futile(&source.seen, &target.seen, flags)
            || [from, to].iter().any(|spot| self.may_change_names(spot).is_err())
        {
            return Change::default();
        }
        let is_exchange = flags.contains(RenameFlags::EXCHANGE);
        let (mut steps, mut moves) = (Vec::new(), Vec::new());
        if !scribe.is_move(source, target, is_exchange) {
            // A file that leaves a left-out folder is to return there, unless the work has built it.
            let is_due = source.is_noted || (target.is_noted && scribe.predates_work(&source.seen));
            let left = if is_exchange { scribe.arrival(target, source) } else { Fate::Removed };
            steps.extend(is_due.then_some((source, left)));
            steps.extend(target.is_noted.then(|| (target, scribe.arrival(source, target))));
        } else if is_exchange {
            moves.extend([(source, target), (target, source)]);
        } else {
            moves.push((source, target));
            steps.extend(target.seen.about.and(target.noted()).map(|_| (target, Fate::Vacated)));
        }
        let moves: Vec<_> = moves.iter().filter_map(|(from, to)| scribe.plan(from, to)).collect();
        scribe.book().moving += moves.len();
        let mut change = Change::by(scribe);
        change.moves = moves;
        for (end, fate) in steps {
            end.place.iter().for_each(|it| change.add(it.clone(), &end.seen, fate.clone()));
        }
        change
    }
}

/// Whether the kernel will refuse the rename, or do nothing.
fn is_futile(source: &Seen, target: &Seen, flags: RenameFlags) -> bool {
    let is_exchange = flags.contains(RenameFlags::EXCHANGE);
    match (source.about, target.about) {
        (None, _) => true,
        (_, None) => is_exchange,
        (Some(one), Some(other)) => {
            claim_on(&one) == claim_on(&other)
                || (!is_exchange && source.is_folder() != target.is_folder())
                || (flags.contains(RenameFlags::NOREPLACE) && !target.is_for_brain)
        }
    }
}

impl Scribe<'_> {
    /// `None` if the rename touches nothing that is noted.
    fn ends(&self, spots: [&Spot; 2]) -> Option<[End; 2]> {
        let mut ends = spots.map(|spot| {
            let place = self.locate(&spot.path);
            let is_noted = |place| self.is_noted(place) || self.is_arrival(place);
            let is_noted = place.as_ref().is_some_and(is_noted);
            End { place, is_noted, seen: Seen::default() }
        });
        let has_arrivals =
            |it: &Place| !locked(&self.gate.journal.left_out).arrivals_in(&it.path).is_empty();
        if !ends.iter().any(|end| end.is_noted || end.place.as_ref().is_some_and(has_arrivals)) {
            return None;
        }
        for (end, spot) in ends.iter_mut().zip(spots) {
            end.seen = self.see(&spot.path);
            if let Some(place) = end.place.as_mut().filter(|_| end.seen.is_folder()) {
                place.is_left_out = self.hides_content(place);
            }
        }
        Some(ends)
    }

    fn is_move(&self, source: &End, target: &End, is_exchange: bool) -> bool {
        let is_large = source.seen.file().is_some_and(|file| file.stx_size > LARGEST_NOTED);
        let is_plain = |end: &End| end.is_noted && !end.seen.is_for_brain;
        let Some(from) = source.place.as_ref().filter(|_| target.place.is_some()) else {
            return false;
        };
        source.seen.is_folder()
            || target.seen.is_folder()
            || (is_large
                && !is_exchange
                && is_plain(source)
                && is_plain(target)
                && !self.owns(from, &source.seen))
    }

    fn predates_work(&self, seen: &Seen) -> bool {
        let born = seen.about.map(|it| claim_on(&it).born).filter(|born| *born != (0, 0));
        born.is_some_and(|born| born < began(self.author))
    }

    /// What becomes of the path `to`, when it gets what is at `from`.
    fn arrival(&self, from: &End, to: &End) -> Fate {
        let Some((file, place)) = from.seen.file().zip(to.noted()) else { return Fate::Replaced };
        let (mut book, file) = (self.book(), claim_on(file));
        if book.links.contains_key(&file) {
            book.add_link(file, place);
        }
        match from.noted().map(|from| book.open.get(&from.path)) {
            Some(Some(open)) if open.file == file => {
                Fate::Opened(Open::new(place.clone(), file, open.may_be_mapped))
            }
            Some(_) => Fate::Replaced,
            // We have not kept track of its writers.
            None => Fate::Opened(Open::new(place.clone(), file, true)),
        }
    }

    fn plan(&self, source: &End, target: &End) -> Option<Move> {
        let (from, to) = (source.place.clone()?, target.place.clone()?);
        let book = self.book();
        // Cargo makes `target` under another name.
        let is_made_here = source.seen.is_folder()
            && book.records.get(&from.path).is_some_and(|record| !record.existed);
        let open = within(&book.open, &from.path);
        let has_guarded = open.iter().any(|it| self.is_guarded(&book.open[it].place.guest, false));
        drop(book);
        if has_guarded {
            // The brain can describe those only while they have their paths.
            self.gate.waiting(|_| self.gate.settle(true));
        }
        let is_left_out = source.seen.is_folder() && self.is_left_out(&to.path, 0);
        let is_arrival = source.is_noted && !from.is_left_out && !is_made_here;
        Some(Move { from, to, is_left_out, is_arrival })
    }

    /// Notes `moves` that were made at once.
    pub(super) fn note_moves(&self, book: &mut Book, moves: &[Move]) {
        let carried: Vec<_> = moves.iter().flat_map(|it| self.end_open_files(book, it)).collect();
        let made: Vec<_> = moves.iter().map(|it| forget_records(book, it)).collect();
        let mut left_out = locked(&self.gate.journal.left_out);
        let mut note = |from: &[u8], to: &[u8], is_left_out| {
            book.sheet.stage(from, Mark::Moved { to: wire(to), is_left_out });
            left_out.follow(from, to);
        };
        match moves {
            [there, back] => {
                let (one, other) = (&there.from.path, &there.to.path);
                let parent = &one[..memchr::memrchr(b'/', one).map_or(0, |slash| slash + 1)];
                let free =
                    [parent, format!(".hotcell-exchange-{}", self.author).as_bytes()].concat();
                note(one, &free, there.from.is_left_out);
                note(other, one, back.is_left_out);
                note(&free, other, there.is_left_out);
            }
            _ => moves.iter().for_each(|it| note(&it.from.path, &it.to.path, it.is_left_out)),
        }
        for (it, is_made_here) in moves.iter().zip(made) {
            if it.is_arrival {
                left_out.add_arrival(&it.to.path);
            }
            for path in left_out.arrivals_in(&it.to.path).iter().filter(|_| it.is_left_out) {
                let within = Path::new(OsStr::from_bytes(&path[it.to.path.len()..]));
                let guest = it.to.guest.join(within.strip_prefix("/").unwrap_or(within));
                arrivals::remember(&self.line.drafts, &guest);
            }
            if is_made_here {
                book.records.entry(it.to.path.clone()).or_default();
            }
        }
        drop(left_out);
        for name in book.links.values_mut().flatten() {
            if let Some(moved) = moves.iter().find_map(|it| name.moved(&it.from, &it.to)) {
                *name = moved;
            }
        }
        for (open, before, existed) in carried {
            let time = book.sheet.now();
            book.sheet.stage_at(time, &open.place.path, Mark::Before(before));
            book.begin(&open.place.path, time, existed).calls -= 1;
            book.watch(open);
        }
        book.keep_staged();
    }

    /// Notes the `After`s of the open files that have moved. Returns those that are to be followed,
    /// each with its new `Before` and with whether its path [existed](super::book::Record::existed).
    fn end_open_files(&self, book: &mut Book, it: &Move) -> Vec<(Open, Sight, bool)> {
        let mut carried = Vec::new();
        for path in within(&book.open, &it.from.path) {
            let Some(place) = book.open[&path].place.moved(&it.from, &it.to) else { continue };
            let seen = self.see(&place.guest);
            let is_own =
                seen.file().is_some_and(|file| book.is_own(&self.line.drafts, &path, file));
            let Some(open) = book.open.remove(&path) else { continue };
            if seen.is_for_brain || seen.file().map(claim_on) != Some(open.file) {
                book.stage_after(&path, Sight::Lost);
                continue;
            }
            let existed = book.records.get(&path).is_none_or(|record| record.existed);
            let sight = |with_bytes| self.sight(&place, &seen, with_bytes);
            book.stage_after(&path, sight(existed).or_else(|| sight(false)).unwrap_or(Sight::Lost));
            if let Some(before) = sight(!is_own).filter(|_| it.is_arrival || !it.is_left_out) {
                carried.push((Open { place, ..open }, before, existed));
            }
        }
        carried
    }
}

/// Returns whether what has moved is something that the author made.
fn forget_records(book: &mut Book, it: &Move) -> bool {
    let is_made_here = book.records.get(&it.from.path).is_some_and(|record| !record.existed);
    for path in within(&book.records, &it.from.path) {
        if book.records[&path].calls == 0 {
            book.records.remove(&path);
        }
    }
    is_made_here
}
