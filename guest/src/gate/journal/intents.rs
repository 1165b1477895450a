//! Begins the [`Change`] for each kind of call but a rename. One that is sure to fail gets no note.

use std::path::Path;

use rustix::fs::Access;

use super::Scribe;
use super::book::Open;
use super::change::{Change, Fate};
use super::places::Place;
use super::sights::Seen;
use crate::gate::Call;
use crate::gate::find::{Handle, Spot, claim_on};

impl<'a> Call<'a> {
    pub(super) fn scribe(&self) -> Option<Scribe<'a>> {
        Scribe::of(self.gate, self.view.clone(), true)
    }

    fn noted(&self, spot: &Spot) -> Option<(Scribe<'a>, Place)> {
        let scribe = self.scribe().filter(|_| spot.is_plain())?;
        scribe.noted(&spot.path).map(|place| (scribe, place))
    }

    /// For a new regular file. The brain may allow one where a stand-in is.
    pub(in crate::gate) fn will_create(&self, spot: &Spot) -> Change<'a> {
        let Some((scribe, place)) = self.noted(spot) else { return Change::default() };
        let is_guarded = scribe.is_guarded(&spot.path, false);
        if is_guarded && self.may_change_names(spot).is_err() {
            return Change::default();
        }
        let mut change = Change::by(scribe);
        change.defer(place, &Seen { is_for_brain: is_guarded, ..Seen::default() }, Fate::Replaced);
        change
    }

    pub(in crate::gate) fn will_make_folder(&self, spot: &Spot) -> Change<'a> {
        let Some((scribe, mut place)) = self.noted(spot) else { return Change::default() };
        let is_for_brain = scribe.is_guarded(&spot.path, true);
        if is_for_brain && scribe.see(&spot.path).about.is_some() {
            return Change::default();
        }
        place.is_left_out = scribe.hides_content(&place);
        let mut change = Change::by(scribe);
        change.defer(place, &Seen { is_for_brain, ..Seen::default() }, Fate::Replaced);
        change
    }

    /// For a symlink or a node, which the brain may make in our stead.
    pub(in crate::gate) fn will_make(&self, spot: &Spot) -> Change<'a> {
        let Some((scribe, place)) = self.noted(spot) else { return Change::default() };
        let seen = scribe.see(&spot.path);
        let mut change = Change::by(scribe);
        if seen.about.is_none() || seen.is_for_brain {
            change.add(place, &seen, Fate::Replaced);
        }
        change
    }

    pub(in crate::gate) fn will_link(&self, path: &Path, file: &Handle, to: &Spot) -> Change<'a> {
        if !file.kind().is_file() {
            return self.will_make(to);
        }
        let Some(scribe) = self.scribe().filter(|_| to.is_plain()) else {
            return Change::default();
        };
        let source = scribe.noted(path).filter(|_| file.about.stx_nlink > 0);
        let (target, identity) = (scribe.noted(&to.path), claim_on(&file.about));
        let mut book = scribe.book();
        source.iter().chain(&target).for_each(|name| book.add_link(identity, name));
        let may_be_open = source.is_none_or(|source| book.open.contains_key(&source.path));
        drop(book);
        let mut change = Change::by(scribe);
        if let Some(place) = target {
            let fate = match may_be_open {
                true => Fate::Opened(Open::new(place.clone(), identity, true)),
                false => Fate::Replaced,
            };
            change.defer(place, &Seen::default(), fate);
        }
        change
    }

    /// `is_asked` says that the brain may remove it in our stead.
    pub(in crate::gate) fn will_remove(&self, spot: &Spot, is_asked: bool) -> Change<'a> {
        let Some((scribe, place)) = self.noted(spot) else { return Change::default() };
        let seen = scribe.see(&spot.path);
        let is_own = !is_asked && scribe.owns(&place, &seen);
        let mut change = Change::by(scribe);
        if is_own {
            change.defer(place, &seen, Fate::Removed);
        } else if seen.about.is_some() && !seen.is_folder() && self.may_change_names(spot).is_ok() {
            change.add(place, &seen, Fate::Removed);
        }
        change
    }

    pub(in crate::gate) fn will_remove_folder(&self, spot: &Spot) -> Change<'a> {
        let Some((scribe, mut place)) = self.noted(spot) else { return Change::default() };
        let seen = scribe.see(&spot.path);
        if !seen.is_folder() {
            return Change::default();
        }
        place.is_left_out = scribe.hides_content(&place);
        let mut change = Change::by(scribe);
        change.defer(place, &seen, Fate::Removed);
        change
    }

    /// For a change to the content or the mode of `file`, which takes that `access`.
    pub(in crate::gate) fn will_alter(
        &self,
        path: &Path,
        file: &Handle,
        access: Access,
    ) -> Change<'a> {
        let Some(scribe) = self.scribe() else { return Change::default() };
        let mut names = Vec::new();
        if file.kind().is_dir() {
            // Its path may end in `..`.
            names.extend(self.path_of(&file.fd).ok().and_then(|path| scribe.noted_folder(&path)));
        } else if file.kind().is_file() {
            names.extend(scribe.noted(path));
            names.extend(scribe.other_names(path, file));
        }
        let is_this = |seen: &Seen| match file.is_cover {
            true => seen.is_for_brain,
            false => seen.about.is_some_and(|it| claim_on(&it) == claim_on(&file.about)),
        };
        let seen = names.into_iter().map(|place| (scribe.see(&place.guest), place));
        let seen: Vec<_> = seen.filter(|(seen, _)| is_this(seen)).collect();
        let mut change = Change::by(scribe);
        if !seen.is_empty() && (access.is_empty() || self.may_use(file, access).is_ok()) {
            seen.into_iter().for_each(|(seen, place)| change.add(place, &seen, Fate::Altered));
        }
        change
    }

    /// A new time on a file that the author has left would pass for someone else's write. So the
    /// file counts as open again, while the kernel makes the call.
    pub(in crate::gate) fn will_set_times(&self, (folder, path, flags): (u64, u64, u64)) {
        let Some(scribe) = self.scribe().filter(|it| !it.book().records.is_empty()) else { return };
        let named = self.caller.path(folder as i32, path);
        let Ok((path, file)) = named.and_then(|named| self.target(&named, flags)) else { return };
        let names = scribe.locate(&path).into_iter().chain(scribe.other_names(&path, &file));
        let seen = names.map(|place| (scribe.see(&place.guest), place));
        let own: Vec<_> =
            seen.filter(|(seen, place)| !seen.is_for_brain && scribe.owns(place, seen)).collect();
        let mut change = Change::by(scribe);
        own.into_iter().for_each(|(seen, place)| change.add(place, &seen, Fate::Altered));
        change.opened(&file.fd, rustix::fs::OFlags::WRONLY);
    }
}

impl Scribe<'_> {
    pub(super) fn owns(&self, place: &Place, seen: &Seen) -> bool {
        seen.file().is_some_and(|file| self.book().is_own(&self.line.drafts, &place.path, file))
    }

    /// Where else the author's links may have `file`.
    fn other_names(&self, path: &Path, file: &Handle) -> Vec<Place> {
        let book = self.book();
        let names = book.links.get(&claim_on(&file.about)).into_iter().flatten();
        names.filter(|name| name.guest != path).cloned().collect()
    }
}
