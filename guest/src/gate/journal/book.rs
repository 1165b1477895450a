//! What a gate remembers of the paths that its author has changed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::time::Instant;

use hotcell_protocol::message::Claim;
use hotcell_protocol::message::journal::{Author, Look, Mark, Sight};
use rustix::fs::Statx;

use super::places::Place;
use super::sheet::Sheet;
use super::sights::state_of;
use super::takeovers::Takeovers;
use crate::gate::find::claim_on;

/// Forgetting a record only costs a copy of its file.
const MOST_RECORDS: usize = 65_536;
const MOST_LINKED: usize = 16_384;
const MOST_NAMES: usize = 64;

#[derive(Default)]
pub struct Book {
    pub author: Author,
    pub sheet: Sheet,
    pub takeovers: Takeovers,
    pub records: BTreeMap<Vec<u8>, Record>,
    /// The paths that count as open for writing. Each has had its `Before`, and awaits its `After`.
    pub open: BTreeMap<Vec<u8>, Open>,
    /// The names of the files that the author has linked. Some may be gone.
    pub links: HashMap<Claim, Vec<Place>>,
    /// The paths whose `After` is staged.
    staged: Vec<Vec<u8>>,
    /// The paths whose `After` the brain is yet to be asked for.
    pub for_brain: Vec<Vec<u8>>,
    /// Those, and the ones that it has been asked for and has not answered.
    pub ending: HashSet<Vec<u8>>,
    /// How many renames are under way that may take open files to other paths.
    pub moving: usize,
    /// Whether a file was opened since the last look for closes.
    pub has_news: bool,
    /// Whether the thread that looks has yet to be told so.
    pub must_wake: bool,
}

#[derive(Default)]
pub struct Record {
    /// When the author last began to change the path.
    pub since: u64,
    /// The mode and look of the file that it left there.
    pub left: Option<(u32, Look)>,
    /// Whether the path has held something that was not the author's.
    pub existed: bool,
    /// How many bytes its `After`s have had.
    pub noted_bytes: u64,
    /// How many calls are changing it now. The last of them notes the `After`.
    pub calls: usize,
    /// Whether one of them has succeeded.
    pub is_changed: bool,
}

/// A file that work may still be writing.
#[derive(Clone)]
pub struct Open {
    pub place: Place,
    pub file: Claim,
    pub since: Instant,
    /// Only a file that is open for reading too can be mapped.
    pub may_be_mapped: bool,
    /// The descriptor that it was last found under, as a path in `/proc`.
    pub holder: Option<String>,
    pub is_detached: bool,
}

impl Open {
    pub fn new(place: Place, file: Claim, may_be_mapped: bool) -> Self {
        let since = Instant::now();
        Self { place, file, since, may_be_mapped, holder: None, is_detached: false }
    }
}

impl Book {
    pub fn new(author: Author) -> Self {
        Self { author, sheet: Sheet::new(author), ..Self::default() }
    }

    /// Whether nobody but the author has changed `file`, at `path`, since the author did.
    pub fn is_own(&mut self, drafts: &OwnedFd, path: &[u8], file: &Statx) -> bool {
        let Some(record) = self.records.get(path) else { return false };
        let is_open = self.open.get(path).is_some_and(|open| open.file == claim_on(file));
        (is_open || record.left == Some(state_of(file)))
            && self.takeovers.latest(drafts, path).is_some_and(|time| time < record.since)
    }

    /// Counts a call that changes `path` from the time `since`.
    pub fn begin(&mut self, path: &[u8], since: u64, exists: bool) -> &mut Record {
        if self.records.len() >= MOST_RECORDS + self.open.len() {
            self.records.retain(|path, record| record.calls > 0 || self.open.contains_key(path));
        }
        let new = Record { existed: exists, ..Record::default() };
        let record = self.records.entry(path.to_vec()).or_insert(new);
        (record.since, record.calls) = (since, record.calls + 1);
        record
    }

    pub fn watch(&mut self, mut open: Open) {
        if let Some(earlier) = self.open.remove(&open.place.path) {
            open.may_be_mapped |= earlier.may_be_mapped;
            open.holder = earlier.holder;
        }
        self.open.insert(open.place.path.clone(), open);
        self.must_wake |= !std::mem::replace(&mut self.has_news, true);
    }

    pub fn add_link(&mut self, file: Claim, name: &Place) {
        if self.links.len() >= MOST_LINKED && !self.links.contains_key(&file) {
            self.links.clear();
        }
        let names = self.links.entry(file).or_default();
        if !names.contains(name) {
            names.insert(0, name.clone());
            names.truncate(MOST_NAMES);
        }
    }

    /// An own file that counts as open gets an equal `After` first, which joins the two changes.
    pub fn stage_before(&mut self, time: u64, path: &[u8], sight: Sight) {
        if matches!(sight, Sight::File { bytes: None, .. }) && self.open.contains_key(path) {
            self.sheet.stage_at(time - 1, path, Mark::After(sight.clone()));
        }
        self.sheet.stage_at(time, path, Mark::Before(sight));
    }

    pub fn stage_after(&mut self, path: &[u8], sight: Sight) {
        self.sheet.stage(path, Mark::After(sight));
        self.staged.push(path.to_vec());
    }

    pub fn leave_to_brain(&mut self, path: &[u8]) {
        if self.ending.insert(path.to_vec()) {
            self.for_brain.push(path.to_vec());
        }
    }

    /// Writes the staged notes. If that fails, the `After`s among them are left to the brain.
    pub fn write_afters(&mut self, drafts: &OwnedFd) {
        let paths = std::mem::take(&mut self.staged);
        if !self.sheet.write(drafts) {
            paths.iter().for_each(|path| self.leave_to_brain(path));
        }
    }

    /// As [`Sheet::keep`].
    pub fn keep_staged(&mut self) {
        self.sheet.keep();
        self.staged.clear();
    }
}
