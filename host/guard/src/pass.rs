//! One pass of the guard: the paths that it has still to visit, and what it has decided so far.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use hotcell_fs::Stat;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Cover, Shield, Shields};

use super::drafts::Drafts;
use super::extra_watches::ExtraWatches;
use super::git::Attributes;
use super::hard_links::HardLinks;
use super::quarantine::Quarantine;
use super::reporter::Reporter;
use super::scan::{Listing, Scan};
use super::search::Search;
use super::watch::{Trigger, Watch};
use super::{Activity, Changes};

/// How long running work gets to finish writing something before it is judged as it is.
pub const GRACE: Duration = Duration::from_millis(750);

/// What every pass works with: the rules, the watches and the drafts, and the paths that one
/// pass leaves to the next.
pub struct GuardState {
    pub search: Search,
    pub watch: Watch,
    pub extra_watches: ExtraWatches,
    pub hard_links: HardLinks,
    pub quarantine: Quarantine,
    pub drafts: Drafts,
    pub pending: Pending,
    pub reporter: Reporter,
}

/// The work that earlier passes left unfinished.
#[derive(Default)]
pub struct Pending {
    /// The paths that were deferred, and since when.
    waiting: BTreeMap<PathBuf, Instant>,
    /// The paths to visit again when a call begins or ends.
    revisit_at_settling: BTreeSet<PathBuf>,
    /// The folders that cannot be searched, and are hidden once no work is running.
    too_deep: BTreeSet<PathBuf>,
    last_scan: Option<Instant>,
    /// Whether a pass was kept from seeing something, and no scan has made up for it.
    missed: bool,
}

/// The queue of one start, refresh or grant, and the covers and notes that it has gathered.
pub struct Pass<'a> {
    pub state: &'a mut GuardState,
    pub activity: Activity,
    pub attributes: Attributes,
    /// In order, so that a folder comes before its content.
    queue: BTreeMap<PathBuf, Trigger>,
    waited: BTreeMap<PathBuf, Instant>,
    asked_once: BTreeSet<PathBuf>,
    lift: Vec<PathBuf>,
    raise: Vec<(PathBuf, Cover)>,
    notes: Vec<String>,
    failure: Option<anyhow::Error>,
    lockouts_before: u64,
}

impl<'a> Pass<'a> {
    /// A pass for a question that visits nothing. It leaves what is due to the next one.
    pub fn for_question(state: &'a mut GuardState) -> Self {
        let waiting = std::mem::take(&mut state.pending.waiting);
        let pass = Self::new(state, Activity::Working);
        pass.state.pending.waiting = waiting;
        pass
    }

    pub fn new(state: &'a mut GuardState, activity: Activity) -> Self {
        let waited = std::mem::take(&mut state.pending.waiting);
        let mut queue = BTreeMap::new();
        if activity == Activity::Settling {
            let due = std::mem::take(&mut state.pending.revisit_at_settling);
            queue.extend(due.into_iter().map(|path| (path, Trigger::Seen)));
        }
        if activity == Activity::Idle {
            let due = std::mem::take(&mut state.pending.too_deep);
            queue.extend(due.into_iter().map(|path| (path, Trigger::Opened)));
        }
        queue.extend(waited.keys().map(|path| (path.clone(), Trigger::Opened)));
        let (asked_once, lift, raise, notes) = Default::default();
        Self {
            state,
            activity,
            attributes: Attributes::default(),
            queue,
            waited,
            asked_once,
            lift,
            raise,
            notes,
            failure: None,
            lockouts_before: hotcell_fs::lockouts(),
        }
    }

    /// Queues `path`. Of two triggers for one path, the stronger holds.
    pub fn visit(&mut self, path: PathBuf, trigger: Trigger) {
        let known = self.queue.entry(path).or_insert(trigger);
        *known = trigger.max(*known);
    }

    /// Watches `folder`, and returns what is in it.
    pub fn list(&mut self, folder: &Path) -> Vec<PathBuf> {
        let mut listing = Listing::default();
        let scan = Scan { watch: Some(&self.state.watch), force: true };
        if let Err(error) = scan.list(folder, &mut listing) {
            tracing::debug!(?folder, %error, "cannot list");
        }
        listing.entries().map(|entry| folder.join(entry.name)).collect()
    }

    /// Reports the changes in `folder` from now on, even if no scan leads there.
    pub fn watch_folder(&self, folder: &Path) {
        if let Err(error) = (Scan { watch: Some(&self.state.watch), force: true }).open(folder) {
            tracing::debug!(?folder, %error, "cannot watch");
        }
    }

    /// Has the names noticed that the person gives to the private or protected `file` at `path`.
    pub fn follow_links(&mut self, path: &Path, file: &Stat) {
        if file.kind.is_file() {
            self.state.hard_links.note(path, file);
            if path.starts_with(&self.state.search.mounts.workspace) {
                self.state.watch.add_file(path);
            }
        }
    }

    pub fn next(&mut self) -> Option<(PathBuf, Trigger)> {
        self.queue.pop_first()
    }

    pub fn is_done(&self) -> bool {
        self.queue.is_empty()
    }

    /// Visits `path` now, and whenever it changes, even if no scan leads there.
    pub fn watch_path(&mut self, path: &Path) {
        let GuardState { search, extra_watches, watch, .. } = &mut *self.state;
        if !search.reaches(path) {
            extra_watches.add(path, watch);
        }
        self.visit(path.to_owned(), Trigger::Seen);
    }

    /// As `watch_path`, for a path whose own visit may ask for it again.
    pub fn watch_path_once(&mut self, path: &Path) {
        if self.asked_once.insert(path.to_owned()) {
            self.watch_path(path);
        }
    }

    /// Leaves `path` to a later pass, if work may still be busy with it and it has not waited long.
    pub fn defer(&mut self, path: &Path) -> bool {
        let since = self.waited.get(path).copied().unwrap_or_else(Instant::now);
        let patient = self.activity == Activity::Working && since.elapsed() < GRACE;
        if patient {
            self.state.pending.waiting.insert(path.to_owned(), since);
        }
        patient
    }

    /// Has `path` visited again when a call next begins or ends.
    pub fn revisit_at_settling(&mut self, path: &Path) {
        self.state.pending.revisit_at_settling.insert(path.to_owned());
    }

    /// A draft stays on top, and whoever takes it off raises the mask that is due then.
    pub fn raise(&mut self, path: &Path, cover: Cover) {
        if matches!(cover, Cover::Draft(_)) || !self.state.drafts.has(path) {
            self.raise.push((path.to_owned(), cover));
        }
    }

    pub fn lift(&mut self, path: &Path) {
        if self.state.drafts.has(path) {
            return;
        }
        self.raise.retain(|(raised, cover)| raised != path || !cover.is_mask());
        self.lift.push(path.to_owned());
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// Ends the cell, once the rest of the pass has done what it can.
    pub fn fail(&mut self, error: anyhow::Error) {
        self.failure.get_or_insert(error);
    }

    /// Moves `path` to the quarantine. `reason` completes "because …".
    pub fn quarantine(&mut self, path: &Path, reason: &str) {
        match self.state.quarantine.take(path, reason) {
            Ok(Some(id)) => {
                let name = self.state.search.mounts.shown(path);
                let what = format!("{name} was moved to the quarantine, because {reason}");
                self.state.reporter.quarantined(&id, &what);
                self.note(format!(
"{what}. A person can review it on the host with `hotcell quarantine show {id}`, \
 and put it back with `hotcell quarantine restore {id}`."
));
            }
            Ok(None) => {}
            Err(error) => self.fail(error),
        }
    }

    /// A listing of `folder` failed, so nobody knows what is in it.
    pub fn cannot_read(&mut self, folder: &Path, error: &std::io::Error, forced: bool) {
        use rustix::fs::Access;
        let name = self.state.search.mounts.shown(folder);
        if error.kind() == std::io::ErrorKind::PermissionDenied {
            // Tests lock folders to see them refuse, so the mode is not forced at once.
            if !forced {
                if !self.defer(folder) {
                    self.visit(folder.to_owned(), Trigger::Opened);
                }
                return;
            }
            // It is another user's, and the cell gets no further than we do.
            if rustix::fs::access(folder, Access::EXEC_OK).is_err() {
                return;
            }
        } else if error.kind() == std::io::ErrorKind::InvalidFilename
            && self.activity != Activity::Idle
        {
            // Work that is still there may be about to remove it.
            self.state.pending.too_deep.insert(folder.to_owned());
            return;
        } else if error.kind() != std::io::ErrorKind::InvalidFilename && hotcell_fs::exists(folder)
        {
            return self.fail(anyhow::anyhow!(
                "cannot search {name} for private and protected paths: {error}\n\
                 Repair the folder, or list it under `private` in the policy's [paths]."
            ));
        }
        self.raise(folder, Cover::Hide);
        self.note(format!("{name} is hidden, because it cannot be searched for private files."));
    }

    /// Whether some folder has no watch or was missed, and it is time to make up for that.
    pub fn needs_scan(&mut self) -> bool {
        let last = &mut self.state.pending.last_scan;
        let due = std::mem::take(&mut self.state.pending.missed)
            || self.state.watch.is_incomplete()
                && (self.activity != Activity::Working
                    || last.is_none_or(|last| last.elapsed() >= GRACE));
        if due {
            *last = Some(Instant::now());
        }
        due
    }

    /// Whether `path` was put off for as long as it may be.
    pub fn has_waited(&self, path: &Path) -> bool {
        self.waited.get(path).is_some_and(|since| since.elapsed() >= GRACE)
    }

    /// Whether something that seemed absent in this pass may have been locked away instead.
    pub fn was_locked_out(&self) -> bool {
        hotcell_fs::lockouts() != self.lockouts_before
    }

    /// Returns the covers and notes of this pass, under the cell's names for their paths.
    pub fn finish(self) -> Result<Changes> {
        if self.was_locked_out() {
            // The last pass comes after the cell has ended, when nothing fights back.
            self.state.pending.missed = true;
            anyhow::bail!(
                "a program keeps changing the mode of a folder, so that it cannot be searched\n\
                 Stop that program, and try again."
            );
        }
        if let Some(failure) = self.failure {
            return Err(failure);
        }
        let mounts = &self.state.search.mounts;
        let lift =
            self.lift.iter().flat_map(|path| mounts.guests(path)).map(WirePath::new).collect();
        let mut raise: Vec<_> = (self.raise.iter())
            .flat_map(|(path, cover)| mounts.guests(path).map(|guest| (guest, cover.clone())))
            .collect();
        // A folder's cover goes on before those within it, and a mask last, so that it can be lifted.
        raise.sort_by(|a, b| (&a.0, a.1.is_mask()).cmp(&(&b.0, b.1.is_mask())));
        raise.dedup();
        let shield = |(guest, cover): (PathBuf, _)| Shield { path: WirePath::new(guest), cover };
        let raise = raise.into_iter().map(shield).collect();
        Ok(Changes { shields: Shields { lift, raise, ..Shields::default() }, notes: self.notes })
    }
}
