//! Says which paths are protected, and why.
//!
//! Work changes none of them unasked, so whatever a visit finds there is the host's side's. A visit
//! only adds the other ways to its content: a symlink's target, and a file's other names.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};

use hotcell_fs::{Identity, Stat};
use hotcell_policy::Rule;
use hotcell_text::escaped;

use super::checkouts;
use super::pass::Pass;
use super::search::Search;
use super::untracked::Untracked;
use super::version::is_stand_in;
use super::watch::Trigger;

/// Why a path is protected. It reads as the end of "it is …".
#[derive(Debug, Clone)]
pub enum Reason {
    Rule(Rule),
    PolicyFile,
    GitConfig,
    GitHooks,
    GitPointer,
    GitAlternates,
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
            Self::GitAlternates => "the list of other repositories whose objects later cells get",
            Self::Included => "settings to which a repository leads the host's version control",
        };
        write!(f, "protected as {what}")
    }
}

/// A place that the host goes through, and that work must not make lead elsewhere.
struct Held {
    reason: Reason,
    /// It matters only while this file is there.
    for_sake_of: PathBuf,
}

/// The protected paths that the cell sees.
#[derive(Default)]
pub struct Protected {
    /// Protected by their whole path rather than by a pattern. They need not exist.
    named: BTreeMap<PathBuf, Reason>,
    /// Those of them that matter only as a git folder's own files, and go with that folder.
    repositories_own: BTreeSet<PathBuf>,
    /// The folders that lead to those, which are watched in case the person makes one a symlink.
    watched: BTreeMap<PathBuf, ()>,
    held: BTreeMap<PathBuf, Held>,
    pub untracked: Untracked,
    /// Files whose other names are still to be found.
    pub linked: HashMap<Identity, Reason>,
    /// Whether the named or held paths changed since this was last cleared.
    pub changed: bool,
}

impl Protected {
    /// Protects whatever `path` leads to, and the way there.
    pub fn name(&mut self, path: &Path, reason: &Reason, pass: &mut Pass) {
        let trace = hotcell_fs::trace(path);
        self.repositories_own.remove(&trace.end);
        for step in trace.links.iter().chain(&trace.detours) {
            self.hold(step, step, reason, pass);
        }
        let mounts = &pass.state.search.mounts;
        // All of the workspace would be protected.
        if mounts.workspace.starts_with(&trace.end) || self.named.contains_key(&trace.end) {
            return;
        }
        let inner = mounts.trees_within(&trace.end).filter(|tree| tree.host != trace.end);
        let ends = inner.map(|tree| &tree.host).chain([&trace.end]);
        // The person may replace a symlink by a file.
        let ends = ends.chain(trace.links.iter().filter(|link| *link == path));
        let ends: Vec<_> = ends.filter(|end| mounts.writes(end)).cloned().collect();
        let ways: BTreeSet<_> = (trace.end.ancestors().skip(1))
            .filter(|way| !self.watched.contains_key(*way) && !mounts.workspace.starts_with(way))
            .filter(|way| mounts.writes(way))
            .collect();
        for way in ways {
            self.watched.insert(way.to_owned(), ());
            pass.watch_path(way);
        }
        for end in ends {
            if self.named.insert(end.clone(), reason.clone()).is_none() {
                pass.watch_path(&end);
                self.changed = true;
            }
        }
    }

    /// Holds the way to `path` in place while `pointer` is there, and leaves its end writable.
    pub fn pin(&mut self, path: &Path, pointer: &Path, reason: &Reason, pass: &Pass) {
        let trace = hotcell_fs::trace(path);
        for step in trace.links.iter().chain(&trace.detours).chain([&trace.end]) {
            self.hold(step, pointer, reason, pass);
        }
    }

    fn hold(&mut self, path: &Path, for_sake_of: &Path, reason: &Reason, pass: &Pass) {
        if pass.state.search.mounts.writes(path) {
            let held = Held { reason: reason.clone(), for_sake_of: for_sake_of.to_owned() };
            self.changed |= self.held.insert(path.to_owned(), held).is_none();
        }
    }

    /// As `name`, for one of a git folder's own files.
    pub fn name_for_repository(&mut self, path: &Path, reason: &Reason, pass: &mut Pass) {
        self.unname(path);
        let has_other_reason = self.named.contains_key(path);
        self.name(path, reason, pass);
        if !has_other_reason {
            self.repositories_own.insert(path.to_owned());
        }
    }

    /// Takes back `name_for_repository`. Work can make and remove a git folder around any path.
    pub fn unname(&mut self, path: &Path) {
        self.changed |= self.repositories_own.remove(path) && self.named.remove(path).is_some();
    }

    pub fn named(&self) -> impl Iterator<Item = &PathBuf> {
        self.named.keys()
    }

    pub fn held(&self) -> impl Iterator<Item = &PathBuf> {
        self.held.keys()
    }

    /// The paths within `folder` that a scan of it would not pick.
    pub fn named_beneath<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        hotcell_fs::beneath(&self.named, folder).chain(hotcell_fs::beneath(&self.watched, folder))
    }

    /// Why a symlink at `path` would lead the host to other settings, if it would.
    pub fn way(&self, path: &Path, search: &Search) -> Option<Reason> {
        let named = hotcell_fs::beneath(&self.named, path).next().map(|named| &self.named[named]);
        let held = || {
            let mut held = hotcell_fs::beneath(&self.held, path).map(|it| &self.held[it]);
            // A symlink that has gone must not come back otherwise.
            let matters =
                |held: &&Held| held.for_sake_of == path || hotcell_fs::exists(&held.for_sake_of);
            held.find(matters).map(|held| &held.reason)
        };
        let by_rule = || {
            let relative = search.mounts.relative(path).filter(|_| search.reaches(path))?;
            search.rules.protected_beyond(relative).next().map(|(_, it)| Reason::Rule(it.clone()))
        };
        named.or_else(held).cloned().or_else(by_rule)
    }

    /// The outermost protected path that is `path` or holds it.
    pub fn holding<'a>(
        &self,
        path: &'a Path,
        is_dir: bool,
        search: &Search,
    ) -> Option<(&'a Path, Reason)> {
        let reason = |above: &Path| {
            let rule = || search.protected(above, is_dir || above != path);
            let rule =
                || rule().filter(|rule| holds_down_to(rule, above, path) && search.reaches(above));
            self.named.get(above).cloned().or_else(|| rule().cloned().map(Reason::Rule))
        };
        let ancestors = path.ancestors().take_while(|above| *above != search.mounts.workspace);
        ancestors.filter_map(|above| Some((above, reason(above)?))).last()
    }

    pub fn visit(&mut self, path: &Path, stat: &Stat, pass: &mut Pass) {
        if !pass.state.search.mounts.writes(path) || is_stand_in(stat) {
            return;
        }
        if stat.kind.is_symlink() {
            // The person made a symlink of a folder on the way, so those paths lead elsewhere now.
            let moved = hotcell_fs::beneath(&self.named, path).filter(|named| *named != path);
            let moved: Vec<_> = moved.map(|it| (it.clone(), self.named[it].clone())).collect();
            moved.iter().for_each(|(named, reason)| self.name(named, reason, pass));
        }
        let Some((_, reason)) = self.holding(path, stat.kind.is_dir(), &pass.state.search) else {
            if stat.kind.is_symlink() && self.way(path, &pass.state.search).is_some() {
                self.untracked.found(path);
            }
            return;
        };
        checkouts::follow(path, &reason, self, pass);
        pass.follow_links(path, stat);
        if !stat.kind.is_dir() {
            self.untracked.found(path);
        }
        if stat.kind.is_symlink() {
            self.name(path, &reason, pass);
        } else if stat.has_other_names() {
            self.linked.insert(stat.identity, reason);
        } else if stat.kind.is_dir() && !pass.state.search.is_skipped(path) {
            let live = pass.list(path).into_iter().filter(|sub| !is_inert(sub));
            live.for_each(|sub| pass.visit(sub, Trigger::Seen));
        }
    }
}

/// Agents keep whole checkouts in `worktrees` of their settings folder, and obey none of that.
fn holds_down_to(rule: &Rule, top: &Path, path: &Path) -> bool {
    let mut below = path.strip_prefix(top).into_iter().flatten();
    !(rule.shipped
        && below.next().is_some_and(|name| name == "worktrees")
        && below.nth(1).is_some())
}

/// Git runs no hook that is named so. Jujutsu's git library leaves a link to the manual there.
pub fn is_inert(path: &Path) -> bool {
    let is_in_hooks = path.parent().is_some_and(|folder| folder.ends_with("hooks"));
    is_in_hooks
        && (path.extension().is_some_and(|end| end == "sample") || path.ends_with("docs.url"))
}
