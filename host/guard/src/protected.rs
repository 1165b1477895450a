//! Protected paths: the person's are covered read-only, and work's go to the quarantine.
//!
//! Events name no author. Work cannot touch a covered name, so whatever happens to one is the
//! person's doing; a new name is the person's only if no work ran.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use hotcell_fs::{Identity, Stat};
use hotcell_policy::Rule;
use hotcell_protocol::message::Cover;
use hotcell_text::escaped;

use super::Activity;
use super::checkouts::{self, ConfigIds, Part};
use super::pass::{GRACE, Pass};
use super::quarantine::tree;
use super::search::Search;
use super::watch::Trigger;

/// Why a path is protected. It reads as the end of "it is …".
#[derive(Debug, Clone)]
pub enum Reason {
    Rule(Rule),
    PolicyFile,
    GitConfig,
    GitHooks,
    GitPointer,
    Included,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self {
            Self::Rule(Rule { pattern, origin, .. }) => {
                return write!(
                    f,
                    "protected by the rule `{}` ({})",
                    escaped(pattern),
                    escaped(origin)
                );
            }
            Self::PolicyFile => "a policy file of this cell",
            Self::GitConfig => "git's configuration, which the host's git obeys",
            Self::GitHooks => "git's hooks, which the host's git runs",
            Self::GitPointer => "a pointer that tells the host's git where its configuration is",
            Self::Included => "settings to which a repository leads the host's version control",
        };
        write!(f, "protected as {what}")
    }
}

/// The protected paths that the cell sees, and which of them are covered.
#[derive(Default)]
pub struct Protected {
    /// Protected by their whole path rather than by a pattern. They need not exist.
    named: BTreeMap<PathBuf, Reason>,
    /// The folders that lead to those. A symlink at one would lead the host elsewhere.
    ways: BTreeMap<PathBuf, Reason>,
    /// What is the person's, and covered.
    owned: BTreeMap<PathBuf, Reason>,
    /// The same by identity, since the person may rename a folder above them.
    identities: HashSet<Identity>,
    /// Editors and git remove a file a moment before they write it anew.
    vanished: HashMap<PathBuf, Instant>,
    /// Covered files whose other names are still to be found.
    pub linked: HashMap<Identity, Reason>,
    config_ids: ConfigIds,
}

impl Protected {
    /// Protects whatever `path` leads to. With `adopt`, what is there now is the person's.
    pub fn name(&mut self, path: &Path, reason: &Reason, adopt: bool, pass: &mut Pass) {
        let planted = |link: &Path| {
            !pass.by_person(link)
                && self.owner(link).is_none()
                && (!adopt || self.ways.contains_key(link) || self.named.contains_key(link))
        };
        // Work's symlinks go to the quarantine, and what it then puts in their place must follow.
        let trace = hotcell_fs::trace_without(path, &planted);
        let adopt = adopt && trace.doomed.is_empty();
        for link in &trace.doomed {
            self.ways.insert(link.clone(), reason.clone());
            pass.watch_path_once(link);
        }
        for link in &trace.links {
            self.pin_link(link, reason, pass);
            if adopt && link == path {
                // The person may replace the symlink by a file.
                self.named.insert(link.clone(), reason.clone());
            }
        }
        let mounts = &pass.state.search.mounts;
        // A cover on the workspace, or above it, would make all of it read-only.
        if mounts.workspace.starts_with(&trace.end) || self.named.contains_key(&trace.end) {
            return;
        }
        let inner = mounts.trees_within(&trace.end).filter(|tree| tree.host != trace.end);
        let ends = inner.map(|tree| &tree.host).chain([&trace.end]);
        let ends: Vec<_> = ends.filter(|end| mounts.writes(end)).cloned().collect();
        let folders =
            trace.detours.iter().map(PathBuf::as_path).chain(trace.end.ancestors().skip(1));
        let ways: Vec<_> = folders
            .filter(|way| !self.ways.contains_key(*way) && !mounts.workspace.starts_with(way))
            .filter(|way| mounts.writes(way))
            .collect();
        for way in ways {
            self.ways.insert(way.to_owned(), reason.clone());
            pass.watch_path(way);
        }
        for end in ends {
            pass.watch_path(&end);
            if adopt && hotcell_fs::exists(&end) {
                self.owned.insert(end.clone(), reason.clone());
            }
            self.named.insert(end, reason.clone());
        }
    }

    /// Holds the person's symlinks on the way to `path` in place, and leaves its end writable.
    pub fn pin(&mut self, path: &Path, reason: &Reason, pass: &mut Pass) {
        for link in hotcell_fs::trace(path).links {
            self.pin_link(&link, reason, pass);
        }
    }

    fn pin_link(&mut self, link: &Path, reason: &Reason, pass: &mut Pass) {
        if pass.state.search.mounts.writes(link) {
            self.owned.entry(link.to_owned()).or_insert_with(|| reason.clone());
            pass.raise(link, Cover::Pin);
        }
    }

    /// Takes back `name`.
    pub fn unname(&mut self, path: &Path) {
        self.named.remove(path);
    }

    /// The paths within `folder` that a scan of it would not pick.
    pub fn named_beneath<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        hotcell_fs::beneath(&self.named, folder).chain(hotcell_fs::beneath(&self.ways, folder))
    }

    pub fn covered(&self) -> impl Iterator<Item = &PathBuf> {
        self.owned.keys()
    }

    /// The covered path that is `path` or holds it.
    pub fn owner<'a>(&'a self, path: &'a Path) -> Option<(&'a Path, &'a Reason)> {
        path.ancestors().find_map(|above| Some((above, self.owned.get(above)?)))
    }

    /// The outermost protected path that is `path` or holds it. A file that work may make, and
    /// that is then judged by its content, does not count.
    pub fn enclosing<'a>(
        &self,
        path: &'a Path,
        is_dir: bool,
        search: &Search,
    ) -> Option<(&'a Path, Reason)> {
        let outermost = self.outermost(path, is_dir, search);
        outermost.filter(|(top, reason)| *top != path || Part::of(reason).is_none())
    }

    fn outermost<'a>(
        &self,
        path: &'a Path,
        is_dir: bool,
        search: &Search,
    ) -> Option<(&'a Path, Reason)> {
        let reason = |above: &Path| {
            let rule =
                || search.protected(above, is_dir || above != path).cloned().map(Reason::Rule);
            self.named.get(above).cloned().or_else(rule)
        };
        let ancestors = path.ancestors().take_while(|above| *above != search.mounts.workspace);
        ancestors.filter_map(|above| Some((above, reason(above)?))).last()
    }

    /// Whether the file at `path` was the person's before, or the person restored it.
    pub fn recognises(&self, path: &Path, stat: &Stat, pass: &Pass) -> bool {
        self.owned.contains_key(path)
            || self.identities.contains(&stat.identity)
            || self.vanished.get(path).is_some_and(|when| when.elapsed() < GRACE)
            || pass.state.quarantine.was_restored(path, stat.identity)
    }

    pub fn forget(&mut self, path: &Path, pass: &mut Pass) {
        self.config_ids.missing(path, pass);
        self.vanished.retain(|_, when| when.elapsed() < GRACE);
        for gone in hotcell_fs::remove_beneath(&mut self.owned, path) {
            if pass.activity != Activity::Idle {
                self.vanished.insert(gone, Instant::now());
            }
        }
    }

    pub fn visit(&mut self, path: &Path, stat: &Stat, trigger: Trigger, pass: &mut Pass) {
        let enclosing = self.outermost(path, stat.kind.is_dir(), &pass.state.search);
        let way = || Some((path, self.ways.get(path).filter(|_| stat.kind.is_symlink())?.clone()));
        let Some((top, reason)) = enclosing.or_else(way) else { return };
        if !pass.state.search.mounts.writes(path) {
            return;
        }
        let part = Part::of(&reason).filter(|_| top == path && stat.kind.is_file());
        if path.parent().is_some_and(|parent| self.owner(parent).is_some()) {
            self.follow(path, stat, &reason, pass);
        } else if let Some(Part::ConfigId) = Part::of(&reason).filter(|_| top == path) {
            self.config_ids.visit(path, stat, pass);
        } else if pass.by_person(path) && top != path && pass.state.search.mounts.writes(top) {
            pass.visit(top.to_owned(), Trigger::Seen);
        } else if pass.by_person(path) || self.recognises(path, stat, pass) {
            self.adopt(path, stat, reason, pass);
        } else if stat.kind.is_dir() {
            self.clear_folder(path, trigger, &reason, pass);
        } else if !part.is_some_and(|part| checkouts::admit(path, stat, part, pass))
            && (trigger == Trigger::Closed || !pass.defer(path))
        {
            pass.quarantine(path, &appeared(&reason));
        }
    }

    fn adopt(&mut self, path: &Path, stat: &Stat, reason: Reason, pass: &mut Pass) {
        pass.raise(path, if stat.kind.is_symlink() { Cover::Pin } else { Cover::ReadOnly });
        if stat.identity.born.is_some() {
            self.identities.insert(stat.identity);
        }
        self.owned.insert(path.to_owned(), reason.clone());
        if stat.kind.is_symlink() && !self.named.contains_key(path) && self.ways.contains_key(path)
        {
            // The person made a symlink of a folder on the way, so those paths lead elsewhere now.
            let moved: Vec<_> = hotcell_fs::beneath(&self.named, path).cloned().collect();
            moved.iter().for_each(|named| self.name(named, &reason, true, pass));
        } else {
            self.follow(path, stat, &reason, pass);
        }
    }

    /// Protects the other ways to the content of something that is covered.
    fn follow(&mut self, path: &Path, stat: &Stat, reason: &Reason, pass: &mut Pass) {
        checkouts::follow(path, reason, self, pass);
        if stat.kind.is_symlink() {
            self.name(path, reason, true, pass);
        } else if stat.has_other_names() {
            self.linked.insert(stat.identity, reason.clone());
        } else if stat.kind.is_dir() && !pass.state.search.is_skipped(path) {
            let content = pass.list(path);
            // Some agents keep whole checkouts in their settings folder, and obey none of that.
            if self.owned.contains_key(path) || !content.iter().any(|sub| sub.ends_with(".git")) {
                let live = content.into_iter().filter(|sub| !is_sample(sub));
                live.for_each(|sub| pass.visit(sub, Trigger::Seen));
            }
        }
    }

    /// While work runs a folder is only emptied, since a checkout fails if its folder goes.
    fn clear_folder(&mut self, path: &Path, trigger: Trigger, reason: &Reason, pass: &mut Pass) {
        let holds_restored = hotcell_fs::beneath(&self.owned, path).next().is_some();
        if holds_restored || (pass.activity == Activity::Working && trigger != Trigger::Closed) {
            if !holds_restored {
                pass.revisit_at_settling(path);
            }
            pass.list(path).into_iter().for_each(|sub| pass.visit(sub, Trigger::Seen));
        } else if !tree::remove_if_hollow(path) {
            pass.quarantine(path, &appeared(reason));
        }
    }
}

fn appeared(reason: &Reason) -> String {
    format!("it appeared while work ran and is {reason}")
}

/// Git runs no hook that is named so.
pub fn is_sample(path: &Path) -> bool {
    path.extension().is_some_and(|end| end == "sample")
}
