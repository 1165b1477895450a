//! Says which paths are noted: those of the workspace, but for what lies in a left-out folder.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hotcell_protocol::WirePath;
use hotcell_protocol::message::journal::{Errand, TOP};

use super::{Scribe, arrivals};
use crate::gate::line::locked;

/// What git ignores and tracks can change while a job runs.
const ANSWER_HOLDS: Duration = Duration::from_secs(60);
const MOST_REMEMBERED: usize = 16_384;

/// A path of the workspace.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    /// From the workspace's top.
    pub path: Vec<u8>,
    /// In the cell.
    pub guest: PathBuf,
    /// Whether it is known as a folder whose content is left out.
    pub is_left_out: bool,
}

impl Place {
    /// Where this is once `from` is renamed to `to`, if it is or lies beneath `from`.
    pub fn moved(&self, from: &Self, to: &Self) -> Option<Self> {
        let rest = self.path.strip_prefix(&from.path[..])?;
        let mut guest = to.guest.clone().into_os_string();
        guest.push(OsStr::from_bytes(rest));
        let path = [&to.path, rest].concat();
        rest.first().is_none_or(|it| *it == b'/').then(|| Self {
            path,
            guest: guest.into(),
            ..*self
        })
    }
}

#[derive(Default)]
pub struct LeftOut {
    answers: HashMap<Vec<u8>, (bool, Instant)>,
    /// Where work has moved noted things whose bytes nobody has kept. They stay noted there.
    arrivals: BTreeMap<Vec<u8>, ()>,
    /// The left-out folders that were found to be no [`arrivals`], and when.
    searched: HashMap<Vec<u8>, Instant>,
}

impl LeftOut {
    pub fn arrivals_in(&self, folder: &[u8]) -> Vec<Vec<u8>> {
        within(&self.arrivals, folder)
    }

    pub fn add_arrival(&mut self, path: &[u8]) {
        if self.arrivals.len() >= MOST_REMEMBERED {
            self.arrivals.pop_first();
        }
        self.arrivals.insert(path.to_vec(), ());
    }

    pub fn follow(&mut self, from: &[u8], to: &[u8]) {
        for old in within(&self.arrivals, from) {
            self.arrivals.remove(&old);
            self.arrivals.insert([to, &old[from.len()..]].concat(), ());
        }
    }

    /// The length of the innermost arrival that `path` is or lies beneath, or zero.
    pub fn arrival_above(&self, path: &[u8]) -> usize {
        ends(path).rev().find(|&end| self.arrivals.contains_key(&path[..end])).unwrap_or(0)
    }
}

impl Scribe<'_> {
    /// The place of a path in the cell, whether it is noted or not.
    pub(super) fn locate(&self, guest: &Path) -> Option<Place> {
        let path = self.view.in_workspace(guest)?;
        Some(Place { path, guest: guest.to_owned(), is_left_out: false })
    }

    pub(super) fn noted(&self, guest: &Path) -> Option<Place> {
        self.locate(guest).filter(|place| self.is_noted(place))
    }

    /// As [`Self::noted`], for a folder whose mode is to change.
    pub(super) fn noted_folder(&self, guest: &Path) -> Option<Place> {
        if self.view.is_workspace(guest) {
            return Some(Place { path: TOP.into(), guest: guest.to_owned(), is_left_out: false });
        }
        self.noted(guest).filter(|place| !self.hides_content(place))
    }

    pub(super) fn is_noted(&self, place: &Place) -> bool {
        !self.hides(place, memchr::memrchr(b'/', &place.path).unwrap_or(0))
    }

    /// Whether nothing beneath `folder` is noted.
    pub(super) fn hides_content(&self, folder: &Place) -> bool {
        self.hides(folder, folder.path.len())
    }

    /// Whether `place`, which lies in a left-out folder, turns out to stay noted.
    pub(super) fn is_arrival(&self, place: &Place) -> bool {
        self.finds_arrival(place, &place.path)
    }

    /// Whether the folder whose path is the first `length` bytes of that of `place` hides it.
    fn hides(&self, place: &Place, length: usize) -> bool {
        let folder = &place.path[..length];
        loop {
            let skipped = self.arrival_above(&place.path);
            if !self.is_left_out(folder, skipped) {
                return false;
            }
            let mut folders = candidates(folder, skipped, |name| self.view.is_rebuilt(name));
            if !folders.any(|above| self.finds_arrival(place, above)) {
                return true;
            }
        }
    }

    /// Takes `above`, a folder on the way to `place`, among the arrivals if it stays noted.
    fn finds_arrival(&self, place: &Place, above: &[u8]) -> bool {
        let mut left_out = locked(&self.gate.journal.left_out);
        if left_out.searched.get(above).is_some_and(|since| since.elapsed() < ANSWER_HOLDS) {
            return false;
        }
        let levels = memchr::memchr_iter(b'/', &place.path[above.len()..]).count();
        let guest = place.guest.ancestors().nth(levels);
        let found = guest.and_then(|it| arrivals::stays_noted(&self.line.drafts, it, self.author));
        if left_out.searched.len() >= MOST_REMEMBERED {
            left_out.searched.clear();
        }
        match found {
            Some(true) => left_out.add_arrival(above),
            Some(false) => _ = left_out.searched.insert(above.to_vec(), Instant::now()),
            None => {}
        }
        found == Some(true)
    }

    /// Whether the brain leaves out `folder` or one above it. The first `skipped` bytes of its path
    /// name none that counts.
    pub(super) fn is_left_out(&self, folder: &[u8], skipped: usize) -> bool {
        candidates(folder, skipped, |name| self.view.is_rebuilt(name)).any(|it| self.answer_for(it))
    }

    fn arrival_above(&self, path: &[u8]) -> usize {
        locked(&self.gate.journal.left_out).arrival_above(path)
    }

    fn answer_for(&self, folder: &[u8]) -> bool {
        let left_out = &self.gate.journal.left_out;
        let known = locked(left_out).answers.get(folder).copied();
        if let Some((answer, _)) = known.filter(|(_, since)| since.elapsed() < ANSWER_HOLDS) {
            return answer;
        }
        let answer = self.send(Errand::IsLeftOut(wire(folder)));
        let answers = &mut locked(left_out).answers;
        if answers.len() >= MOST_REMEMBERED {
            answers.clear();
        }
        answers.insert(folder.to_vec(), (answer, Instant::now()));
        answer
    }
}

/// The folders to ask about for `folder`: the first with a rebuilt name, and each further down.
fn candidates(
    folder: &[u8],
    skipped: usize,
    is_rebuilt: impl Fn(&[u8]) -> bool,
) -> impl Iterator<Item = &[u8]> {
    let names = ends(folder).zip(folder.split(|&byte| byte == b'/'));
    let mut outside_git = names.take_while(|(_, name)| *name != b".git");
    let first = outside_git.find(|(end, name)| *end > skipped && is_rebuilt(name));
    let first = first.map_or(usize::MAX, |(end, _)| end);
    ends(folder).filter(move |end| *end >= first).map(|end| &folder[..end])
}

/// Where each name of `path` ends.
fn ends(path: &[u8]) -> impl DoubleEndedIterator<Item = usize> {
    memchr::memchr_iter(b'/', path).chain([path.len()])
}

/// The keys that are `path` or lie beneath it.
pub fn within<T>(map: &BTreeMap<Vec<u8>, T>, path: &[u8]) -> Vec<Vec<u8>> {
    // `0` is the byte after `/`.
    let beneath = map.range([path, b"/"].concat()..[path, b"0"].concat());
    map.get_key_value(path).into_iter().chain(beneath).map(|(key, _)| key.clone()).collect()
}

pub fn wire(path: &[u8]) -> WirePath {
    WirePath::new(OsStr::from_bytes(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_brain_is_asked_from_the_first_rebuilt_name_down() {
        let asked = |folder: &'static str, skipped| {
            let found = candidates(folder.as_bytes(), skipped, |name| name == b"dist");
            found.map(|it| str::from_utf8(it).unwrap()).collect::<Vec<_>>()
        };
        assert_eq!(asked("a/dist/b/.git", 0), ["a/dist", "a/dist/b", "a/dist/b/.git"]);
        assert_eq!(asked("dist/x/dist", "dist/x".len()), ["dist/x/dist"]);
        for folder in ["", "a/distant", ".git/refs/heads/dist"] {
            assert_eq!(asked(folder, 0), [""; 0]);
        }
    }

    #[test]
    fn an_arrival_follows_the_folder_above_it() {
        let mut left_out = LeftOut::default();
        ["t/src", "t.x/src", "t0"].iter().for_each(|it| left_out.add_arrival(it.as_bytes()));
        left_out.follow(b"t", b"dist");
        let paths = ["dist/src/a", "dist/src2", "t/src", "t.x/src", "t0"];
        assert_eq!(paths.map(|it| left_out.arrival_above(it.as_bytes())), [8, 0, 0, 7, 2]);
    }

    #[test]
    fn a_place_moves_only_with_whole_names() {
        let place = |path: &str| Place {
            path: path.into(),
            guest: Path::new("/w").join(path),
            is_left_out: false,
        };
        let moved = ["a", "a/b", "ab"].map(|it| place(it).moved(&place("a"), &place("x/y")));
        assert_eq!(moved, [Some(place("x/y")), Some(place("x/y/b")), None]);
    }
}
