//! Raises and lifts the masks on private paths.

use std::path::Path;

use hotcell_fs::Stat;
use hotcell_protocol::message::Cover;

use super::{Masks, Secret};
use crate::Activity;
use crate::pass::Pass;
use crate::watch::Trigger;

/// The lowest mask stays while work runs, and only a stand-in above it is exchanged. So saves in
/// place can add mounts to the file. Beyond this many, the cell keeps the uppermost, which shows nothing that it has not seen.
const MOST_LAYERS: usize = 32;

/// The cover on one hidden path, and the reason for it.
pub struct Mask {
    pub secret: Secret,
    pub cover: Cover,
    /// The state of the file when it was last judged.
    pub(super) stat: Stat,
    /// How many covers lie on the file. `cover` is the uppermost.
    layers: usize,
}

impl Mask {
    pub fn is_on(&self, file: &Stat) -> bool {
        self.stat.identity == file.identity
    }

    pub(super) fn is_for_content(&self) -> bool {
        matches!(self.secret, Secret::Content(..))
    }

    /// Whether `cover` may go on top of this mask. A stand-in does, and so does what follows one, and what
    /// closes a file that had a notice.
    fn takes_on_top(&self, cover: &Cover) -> bool {
        let is_stand_in = |cover: &Cover| matches!(cover, Cover::StandIn { .. });
        let closes =
            matches!((&self.cover, cover), (Cover::Notice(_), Cover::Hide | Cover::Decoy { .. }));
        self.cover != *cover
            && self.layers < MOST_LAYERS
            && (is_stand_in(&self.cover) || is_stand_in(cover) || closes)
    }
}

impl Masks {
    /// Takes any mask off `path`. With its `look`, checkpoints are told that it is no secret now.
    pub fn show(&mut self, path: &Path, stat: Option<&Stat>, pass: &mut Pass) {
        if self.hidden.remove(path).is_some() {
            self.changed = true;
            pass.lift(path);
        }
        match stat {
            Some(stat) => drop(self.readable.insert(path.to_owned(), *stat)),
            None if self
                .readable
                .get(path)
                .is_some_and(|old| hotcell_fs::stat(path) == Some(*old)) => {}
            None => drop(self.readable.remove(path)),
        }
    }

    /// Visits the files that have several covers, so that an idle pass leaves each with one.
    pub fn recheck_layered(&self, pass: &mut Pass) {
        for (path, _) in self.hidden.iter().filter(|(_, mask)| mask.layers > 1) {
            pass.visit(path.clone(), Trigger::Seen);
        }
    }

    /// Puts `cover` on `path`. While work runs, a cover that is there already may have to stay.
    pub fn hide(
        &mut self,
        path: &Path,
        stat: &Stat,
        secret: Secret,
        mut cover: Cover,
        pass: &mut Pass,
    ) {
        let old = self.hidden.get(path);
        self.changed |= old.is_none_or(|old| old.cover != cover);
        let (mut layers, is_idle) = (1, pass.activity == Activity::Idle);
        // The kernel has dropped the covers of a file that was replaced.
        match old.filter(|old| old.is_on(stat)) {
            None => {}
            Some(old) if is_idle && old.cover == cover && old.layers == 1 => {}
            Some(_) if is_idle => pass.lift(path),
            // Between lifting one cover and raising another, running work could open the file.
            Some(old) if old.takes_on_top(&cover) => {
                let is_exchanged = old.layers > 1 && matches!(old.cover, Cover::StandIn { .. });
                layers = old.layers + usize::from(!is_exchanged);
                if layers == MOST_LAYERS {
                    pass.note(format!(
                        "{} was saved many times while work ran, so the cell keeps its present \
                         copy until no command or job is running.",
                        pass.state.search.mounts.shown(path)
                    ));
                }
            }
            Some(old) => (cover, layers) = (old.cover.clone(), old.layers),
        }
        pass.raise(path, cover.clone());
        let links = self.named.get(path).map(|named| named.only_ways_to(path, &pass.state.search));
        for link in links.unwrap_or_default() {
            pass.raise(link, Cover::Pin);
        }
        pass.follow_links(path, stat);
        let searched = self.hidden.get(path).is_some_and(|old| old.stat == *stat);
        if stat.has_other_names() && !searched {
            self.linked.insert(stat.identity, secret.clone());
        }
        self.readable.remove(path);
        self.hidden.insert(path.to_owned(), Mask { secret, cover, stat: *stat, layers });
    }
}
