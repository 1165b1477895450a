//! Decides what a collection keeps. What has expired goes. If the rest takes too much room, spare
//! versions go, and the oldest checkpoints only if that cannot be enough.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use super::churn::{Spare, spare_versions};
use super::log::LogEntry;
use super::needed::Needed;
use super::{Checkpoint, Digest, Objects, Store, dropped};

/// The newest checkpoint and the one before it stay whole, whatever their age and size.
const ALWAYS_KEPT: usize = 2;

/// What a collection keeps of the checkpoints that there were when it began.
pub struct Retention {
    pub log: Vec<LogEntry>,
    /// How many of the newest checkpoints stay.
    pub kept: usize,
    /// How many of the others have not expired.
    pub removed_for_room: usize,
    /// With a doubt, no object may go: what a damaged manifest names is not known, and a repair may
    /// need it.
    pub needed: Needed,
    /// The versions to drop, each with a path that had it.
    pub dropping: BTreeMap<Digest, PathBuf>,
    /// What is older than this has expired. It is in milliseconds since 1970.
    pub oldest: u64,
}

/// A checkpoint that has not expired, or that one needs which has not.
struct Candidate {
    /// None if its manifest is damaged.
    checkpoint: Option<Checkpoint>,
    has_expired: bool,
}

/// The newest candidates, as far as they fit.
struct Fit {
    kept: usize,
    needed: Needed,
    /// How many bytes they may take.
    room: u64,
}

impl Store {
    /// `objects` were listed after `log`.
    pub(super) fn choose(
        &self,
        log: Vec<LogEntry>,
        objects: &Objects,
        age: Duration,
        size: u64,
    ) -> Retention {
        let now = Timestamp::now().as_millisecond().unsigned_abs();
        let oldest = now.saturating_sub(age.as_millis().try_into().unwrap_or(u64::MAX));
        let candidates = self.candidates(&log, oldest);
        let mut absent = dropped::still_absent(&self.folder, objects);
        let mut fit = self.fit(objects, &candidates, size, absent.clone());
        let mut dropping = BTreeMap::new();
        if fit.kept < candidates.len()
            && let Some(spares) = self.spares(objects, &candidates)
        {
            absent.extend(spares.iter().map(|spare| spare.content));
            fit = self.fit(objects, &candidates, size, absent);
            dropping = fit.take_back(objects, spares);
        }
        let Fit { kept, needed, .. } = fit;
        let removed_for_room = candidates[kept..].iter().filter(|it| !it.has_expired).count();
        Retention { log, kept, removed_for_room, needed, dropping, oldest }
    }

    /// The newest comes first.
    fn candidates(&self, log: &[LogEntry], oldest: u64) -> Vec<Candidate> {
        let (mut candidates, mut is_start_of_change) = (Vec::new(), false);
        for logged in log.iter().rev() {
            let checkpoint = self.load(logged).ok();
            let time = checkpoint.as_ref().map(|it| it.time_ms);
            let has_expired = time.unwrap_or_else(|| written_ms(&self.path_of(logged))) < oldest;
            if has_expired && candidates.len() >= ALWAYS_KEPT && !is_start_of_change {
                break;
            }
            // A change that is only a difference of trees needs the one before, however old that is.
            is_start_of_change = !has_expired
                && checkpoint.as_ref().is_some_and(|it| it.changed > 0 && it.change.is_none());
            candidates.push(Candidate { checkpoint, has_expired });
        }
        candidates
    }

    /// Keeps the newest candidates that take at most `size` beyond the largest of them, without the
    /// contents that are `optional`.
    fn fit(
        &self,
        objects: &Objects,
        candidates: &[Candidate],
        size: u64,
        optional: HashSet<Digest>,
    ) -> Fit {
        let mut fit = Fit { kept: 0, needed: Needed::without(optional), room: size };
        let needed = &mut fit.needed;
        needed.add_journal(objects, self);
        for Candidate { checkpoint, .. } in candidates {
            let (mark, doubt) = (needed.mark(), needed.doubt.take());
            let own = checkpoint.as_ref().map_or(0, |it| needed.add(objects, it));
            // Not only the newest: after `rm -rf`, that is empty, and the workspace is an older one.
            let own = if fit.kept == 0 { needed.size } else { own };
            let room = fit.room.max(size.saturating_add(own));
            if fit.kept >= ALWAYS_KEPT && needed.size > room {
                needed.return_to(mark);
                needed.doubt = doubt;
                break;
            }
            let damage = checkpoint.is_none().then(|| anyhow::anyhow!("a checkpoint is damaged"));
            needed.doubt = needed.doubt.take().or(doubt).or(damage);
            (fit.kept, fit.room) = (fit.kept + 1, room);
        }
        fit
    }

    /// None if damage hides which versions there are.
    fn spares(&self, objects: &Objects, candidates: &[Candidate]) -> Option<Vec<Spare>> {
        let checkpoints = candidates.iter().rev().map(|it| it.checkpoint.as_ref());
        let (checkpoints, mut kept) = (checkpoints.collect::<Option<Vec<_>>>()?, Needed::default());
        kept.add_journal(objects, self);
        checkpoints.iter().rev().take(ALWAYS_KEPT).for_each(|it| _ = kept.add(objects, it));
        spare_versions(objects, &checkpoints, kept).ok()
    }
}

impl Fit {
    /// Keeps the spare versions that there is room for, from the last to be dropped. Returns the
    /// others, as far as a checkpoint that stays names them.
    fn take_back(&mut self, objects: &Objects, spares: Vec<Spare>) -> BTreeMap<Digest, PathBuf> {
        let mut named: HashSet<_> = self.needed.passed_over.iter().copied().collect();
        let mut dropping = BTreeMap::new();
        for Spare { content, path } in spares.into_iter().rev() {
            let mark = self.needed.mark();
            if named.remove(&content) {
                self.needed.add_object(objects, content);
                if self.needed.size > self.room {
                    self.needed.return_to(mark);
                    dropping.insert(content, path);
                }
            }
        }
        dropping
    }
}

/// When the file was written, in milliseconds since 1970.
pub fn written_ms(path: &Path) -> u64 {
    let written = fs::metadata(path).and_then(|about| about.modified()).ok();
    let written = written.and_then(|time| Timestamp::try_from(time).ok());
    written.map_or(0, |time| time.as_millisecond().try_into().unwrap_or(0))
}
