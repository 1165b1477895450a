//! Symlinks that work leaves in a repository's own folder. The host's git and Mercurial would write
//! through them, to any file of the person's.
//!
//! A cell's start does not list git's refs, logs and objects. They are searched, and watched from
//! then on, in the first pass after work has begun. The change times of the files, which work
//! cannot set, tell what is older than that work.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};

use hotcell_fs::Stat;
use hotcell_git::allowed::LISTS;
use rustix::fs::OFlags;
use rustix::time::{ClockId, clock_gettime};

use crate::Activity;
use crate::pass::Pass;
use crate::protected::Protected;
use crate::quarantine::is_staging_name;
use crate::scan::{Listing, Scan};

pub const MERCURIAL: &str = ".hg";
const REASON: &str = "the host's version control would write through this symlink";
/// The size of a folder that has about a thousand names.
const LARGE: u64 = 32 << 10;

/// What is known of the folder that holds a path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Parent {
    Unchanged,
    Changed,
    /// Work may have moved it here, so the age of what it holds says nothing.
    New,
}

#[derive(Default)]
pub struct Links {
    /// The folders to keep free of work's symlinks, each with the path that it has within a git
    /// folder. That path is empty, except for Mercurial's folder and where a person's symlink leads.
    tops: BTreeMap<PathBuf, PathBuf>,
    /// The person's git folders whose first search waits until work has begun.
    unsearched: BTreeSet<PathBuf>,
    due: BTreeMap<PathBuf, Parent>,
    /// The person's symlinks, with their text.
    persons: BTreeMap<PathBuf, PathBuf>,
    /// Those of them that lead to another place where work can write.
    leading_out: BTreeSet<PathBuf>,
    /// When no work ran for the last time, by the clock that stamps files.
    idle_at: (i64, u32),
}

impl Links {
    pub fn found_git_folder(&mut self, folder: &Path, made_by_work: bool) {
        self.tops.insert(folder.to_owned(), PathBuf::new());
        if made_by_work {
            self.queue(folder, Parent::New);
        } else {
            self.unsearched.insert(folder.to_owned());
        }
    }

    /// The guard's own search has watched all of the person's folder.
    pub fn found_mercurial_folder(&mut self, folder: &Path, made_by_work: bool) {
        if self.tops.insert(folder.to_owned(), MERCURIAL.into()).is_none() && made_by_work {
            self.queue(folder, Parent::New);
        }
    }

    pub fn forget(&mut self, path: &Path) {
        hotcell_fs::remove_beneath(&mut self.tops, path);
    }

    /// Events were lost.
    pub fn recheck_all(&mut self) {
        for top in self.tops.keys() {
            self.due.entry(top.clone()).or_insert(Parent::Unchanged);
        }
    }

    /// An event named `path`.
    pub fn on_event(&mut self, path: &Path) {
        if self.within(path).is_some() {
            self.queue(path, Parent::New);
        }
    }

    fn queue(&mut self, path: &Path, parent: Parent) {
        let known = self.due.entry(path.to_owned()).or_insert(parent);
        *known = parent.max(*known);
    }

    /// The path that `path` has within a git folder, if it is one of git's own files.
    fn within(&self, path: &Path) -> Option<PathBuf> {
        let from_top = |top: &Path| -> Option<PathBuf> {
            Some(self.tops.get(top)?.iter().chain(path.strip_prefix(top).ok()?).collect())
        };
        let all = path.ancestors().filter_map(from_top);
        // Work can make `refs` look like a git folder, so the outer one has the last word.
        all.filter(|within| within.parent().is_none_or(is_entered))
            .reduce(|inner, outer| if holds_git_folders(&outer) { inner } else { outer })
    }

    pub fn review(&mut self, protected: &Protected, pass: &mut Pass) {
        match pass.activity {
            Activity::Idle => {
                let now = clock_gettime(ClockId::RealtimeCoarse);
                self.idle_at = (now.tv_sec, now.tv_nsec as u32);
            }
            Activity::Working => {}
            Activity::Settling => {
                for link in std::mem::take(&mut self.leading_out) {
                    self.queue(&link, Parent::New);
                }
            }
        }
        let mut listing = Listing::default();
        loop {
            if let Some((path, parent)) = self.due.pop_first() {
                // What is covered is the person's, whenever it was made.
                if protected.owner(&path).is_none() {
                    self.search(&path, parent, &mut listing, pass);
                }
            } else if pass.activity != Activity::Idle
                && let Some(top) = self.unsearched.pop_first()
            {
                // Where the guard searches, events have told what arrived at the top.
                watch(&top, pass);
                self.list(&top, Path::new(""), Parent::Unchanged, &mut listing, pass);
            } else {
                return;
            }
        }
    }

    fn search(&mut self, path: &Path, parent: Parent, listing: &mut Listing, pass: &mut Pass) {
        let Some(within) = self.within(path) else { return };
        let Some(stat) = hotcell_fs::stat(path) else { return };
        if stat.kind.is_symlink() {
            // A symlink in the place of a whole git folder is checked as a pointer.
            let is_judged = !within.as_os_str().is_empty() && !is_harmless(path, &within);
            if is_judged && self.admit(path, &stat, parent, pass) {
                self.follow(path, &within, parent, pass);
            }
            return;
        }
        if !stat.kind.is_dir() || !is_entered(&within) {
            return;
        }
        let is_changed = watch(path, pass).is_none_or(|stat| stat.changed >= self.idle_at);
        if parent == Parent::New && !pass.by_person(path) && !self.tops.contains_key(path) {
            // A search that came between a move and its event went by the age of these.
            hotcell_fs::remove_beneath(&mut self.persons, path);
        }
        let this = match (parent, is_changed) {
            // A move changes the folder and its new parent, and nothing within the folder.
            (Parent::New, _) | (Parent::Changed, true) => Parent::New,
            (_, true) => Parent::Changed,
            (_, false) => Parent::Unchanged,
        };
        // A folder with two links holds no folder.
        if this != Parent::Unchanged || stat.size < LARGE || stat.links != 2 {
            self.list(path, &within, this, listing, pass);
        }
    }

    fn list(
        &mut self,
        folder: &Path,
        within: &Path,
        this: Parent,
        listing: &mut Listing,
        pass: &mut Pass,
    ) {
        if let Err(error) = (Scan { watch: None, force: true }).list(folder, listing) {
            return pass.cannot_read(folder, &error, true);
        }
        for entry in listing.entries() {
            let is_due = entry.kind.is_dir() && is_entered(&within.join(entry.name));
            if entry.kind.is_symlink() || is_due {
                let path = folder.join(entry.name);
                // A submodule's folder has a search of its own.
                if !(is_due && holds_git_folders(within) && self.tops.contains_key(&path)) {
                    self.queue(&path, this);
                }
            }
        }
    }

    /// True if `link` is the person's. Otherwise it goes to the quarantine.
    fn admit(&mut self, link: &Path, stat: &Stat, parent: Parent, pass: &mut Pass) -> bool {
        let Ok(text) = hotcell_fs::forced(link, || fs::read_link(link)) else { return false };
        let is_persons = pass.by_person(link)
            || (parent != Parent::New && stat.changed < self.idle_at)
            || self.persons.get(link) == Some(&text)
            || pass.state.quarantine.was_restored(link, stat.identity);
        if is_persons {
            self.persons.insert(link.to_owned(), text);
        } else {
            pass.quarantine(link, REASON);
        }
        is_persons
    }

    /// What the person's `link` leads to is a part of the git folder too.
    fn follow(&mut self, link: &Path, within: &Path, parent: Parent, pass: &mut Pass) {
        let trace = hotcell_fs::trace(link);
        let mut leads_out = false;
        for step in trace.links.iter().filter(|step| *step != link).chain([&trace.end]) {
            if !pass.state.search.mounts.writes(step) || self.within(step).is_some() {
                continue;
            }
            leads_out = true;
            let Some(stat) = hotcell_fs::stat(step) else { break };
            if stat.kind.is_symlink() && !self.admit(step, &stat, parent, pass) {
                break;
            }
            if stat.kind.is_dir() && is_entered(within) {
                self.tops.insert(step.clone(), within.to_owned());
                self.queue(step, Parent::Changed);
            }
        }
        if leads_out || self.tops.contains_key(&trace.end) {
            self.leading_out.insert(link.to_owned());
        }
    }
}

/// Watches `folder` and then looks at it, so that no change falls between the two.
fn watch(folder: &Path, pass: &Pass) -> Option<Stat> {
    let watched = hotcell_fs::forced(folder, || {
        let handle = hotcell_fs::open(folder, OFlags::RDONLY | OFlags::DIRECTORY)?;
        pass.state.watch.add(handle.as_fd(), folder)?;
        Stat::of(handle)
    });
    watched.ok()
}

/// Whether git follows symlinks in the folder that has this path within a git folder.
fn is_entered(within: &Path) -> bool {
    let mut names = within.iter();
    let Some(first) = names.next() else { return true };
    // Git and its LFS put an object in place by a rename, and never write to one.
    let is_fan_out = match (first.as_encoded_bytes(), names.next(), names.nth(1)) {
        (b"objects", Some(name), _) => name.len() == 2,
        (b"lfs", Some(name), Some(_)) => name == "objects",
        _ => false,
    };
    !is_fan_out && (first == MERCURIAL || LISTS.folders.iter().any(|name| first == &**name))
}

fn holds_git_folders(within: &Path) -> bool {
    within.starts_with("modules") || within.starts_with("worktrees")
}

/// Whether `link` is of a kind that git, Mercurial or the quarantine makes, and leads nowhere else.
fn is_harmless(link: &Path, within: &Path) -> bool {
    let Ok(text) = fs::read_link(link) else { return false };
    let leads_down = text.components().all(|part| matches!(part, Component::Normal(_)));
    let is_usual = if within.starts_with(MERCURIAL) {
        // A lock names its holder as `host:pid`.
        text.as_os_str().as_encoded_bytes().contains(&b':') || text == Path::new("checklink-target")
    } else {
        link.ends_with("HEAD") && text.starts_with("refs")
    };
    (leads_down && is_usual) || link.file_name().is_some_and(is_staging_name)
}
