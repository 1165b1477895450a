//! The repositories that a cell sees, and their work trees.

mod pointers;
mod settings;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::Instant;

use hotcell_fs::{Identity, Stat};
use hotcell_git::layout;
use hotcell_places::Places;
use hotcell_protocol::message::Cover;

use self::settings::protect_hooks;
use super::work_tree::{RecentIndexes, WorkTree};
use super::{UserGit, rerere};
use crate::Activity;
use crate::masks::Masks;
use crate::pass::{GRACE, Pass};
use crate::protected::{Protected, Reason};
use crate::watch::Trigger;

/// What the host's git obeys in a git folder.
const OBEYED: [(&str, Reason); 5] = [
    ("config", Reason::GitConfig),
    ("config.worktree", Reason::GitConfig),
    ("hooks", Reason::GitHooks),
    ("commondir", Reason::GitPointer),
    ("gitdir", Reason::GitPointer),
];

/// Whether the host's git obeys what has the name of `path` in a git folder.
pub fn is_obeyed(path: &Path) -> bool {
    OBEYED.iter().any(|(name, _)| path.ends_with(name))
}

pub struct Repositories {
    home: PathBuf,
    global_hooks: Vec<PathBuf>,
    /// The values of `core.hooksPath` that start at the top of each work tree.
    relative_hooks: BTreeSet<PathBuf>,
    folders: BTreeMap<PathBuf, Identity>,
    /// What `core.worktree` names, by git folder.
    configured_tops: BTreeMap<PathBuf, PathBuf>,
    /// By their top folders.
    trees: BTreeMap<PathBuf, WorkTree>,
    indexes: RecentIndexes,
    /// The configuration files, with the git folder that reads each.
    configs: BTreeMap<PathBuf, PathBuf>,
    /// The git folders whose configuration includes or names other files.
    naming_files: BTreeSet<PathBuf>,
    /// The lists of conflicts to check once the pass has found every work tree and mask.
    conflicts: BTreeSet<PathBuf>,
    /// Whether the work trees changed since this was last cleared.
    pub changed: bool,
    /// Whether an index changed while work ran, when no mask can be exchanged for a decoy.
    changed_under_work: bool,
    /// When every index was last looked at.
    reviewed: Instant,
}

impl Repositories {
    pub fn new(places: &Places, user: &UserGit) -> Self {
        Self {
            home: places.home_as_named.clone(),
            global_hooks: user.hooks.clone(),
            relative_hooks: user.hooks.iter().filter(|it| it.is_relative()).cloned().collect(),
            folders: BTreeMap::new(),
            configured_tops: BTreeMap::new(),
            trees: BTreeMap::new(),
            indexes: RecentIndexes::default(),
            configs: BTreeMap::new(),
            naming_files: BTreeSet::new(),
            conflicts: BTreeSet::new(),
            changed: false,
            changed_under_work: false,
            reviewed: Instant::now(),
        }
    }

    /// Whether `path` is a git folder or lies in one.
    pub fn is_within_one(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.folders.contains_key(above))
    }

    pub fn tops_around<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        path.ancestors().skip(1).filter(|above| self.trees.contains_key(*above))
    }

    /// The folders of hooks that start at the top of any work tree or git folder.
    pub fn relative_hooks(&self) -> impl Iterator<Item = &Path> {
        // Husky's hooks in `.husky/_` only run their namesakes in `.husky`.
        let folders = self.relative_hooks.iter();
        folders.flat_map(|it| it.ancestors().take(if it.ends_with("_") { 2 } else { 1 }))
    }

    /// The places to which `core.worktree` has the host's git write.
    pub fn configured_tops(&self) -> impl Iterator<Item = &PathBuf> {
        let is_there = |folder| self.folders.contains_key(folder);
        self.configured_tops.iter().filter(move |(folder, _)| is_there(*folder)).map(|(_, top)| top)
    }

    pub fn has_global_hooks(&self) -> bool {
        !self.global_hooks.is_empty()
    }

    pub fn has_blob_around(&mut self, path: &Path, content: &[u8]) -> bool {
        let mut above = path.ancestors().skip(1);
        above.any(|top| {
            self.trees
                .get_mut(top)
                .is_some_and(|tree| tree.index(&mut self.indexes).has_blob(content))
        })
    }

    /// Those of the `paths`, which start at `top`, that its index names.
    pub fn tracked_among(&mut self, top: &Path, paths: &HashSet<Vec<u8>>) -> HashSet<Vec<u8>> {
        let index = self.trees.get_mut(top).map(|tree| tree.index(&mut self.indexes));
        index.map(|index| index.tracked_among(paths)).unwrap_or_default()
    }

    pub fn decoy_for(&mut self, path: &Path) -> Option<Cover> {
        let mut above = path.ancestors().skip(1);
        above.find_map(|top| {
            self.trees.get_mut(top)?.index(&mut self.indexes).decoy(path.strip_prefix(top).ok()?)
        })
    }

    pub fn forget(&mut self, path: &Path, protected: &mut Protected) {
        let mut gone = hotcell_fs::remove_beneath(&mut self.folders, path);
        if let Some(folder) =
            path.parent().filter(|it| path.ends_with("HEAD") && !layout::is_git_folder(it))
        {
            gone.extend(self.folders.remove_entry(folder).map(|(folder, _)| folder));
        }
        for (folder, (name, _)) in
            gone.iter().flat_map(|folder| OBEYED.iter().map(move |it| (folder, it)))
        {
            protected.unname(&folder.join(name));
            self.configs.remove(&folder.join(name));
        }
        self.changed |= !hotcell_fs::remove_beneath(&mut self.trees, path).is_empty();
        if let Some(top) = path.parent().filter(|_| path.ends_with(".git")) {
            self.changed |= self.trees.remove(top).is_some();
        }
    }

    /// The next visit takes these git folders and work trees for new.
    pub fn forget_where(&mut self, chosen: impl Fn(&PathBuf) -> bool) {
        self.folders.retain(|path, _| !chosen(path));
        self.trees.retain(|top, _| !chosen(top));
        self.changed = true;
    }

    pub fn recheck_all(&mut self, pass: &mut Pass) {
        self.folders.keys().for_each(|path| pass.visit(path.clone(), Trigger::Seen));
    }

    /// Whether `path` is among git's refs, logs and objects, where no rule applies.
    pub fn is_in_store(&self, path: &Path, pass: &Pass) -> bool {
        let mut steps = path.ancestors().zip(path.ancestors().skip(1));
        let part = steps.find(|(_, above)| self.folders.contains_key(*above));
        part.is_some_and(|(part, _)| part != path && pass.state.search.is_skipped(part))
    }

    pub fn visit(&mut self, path: &Path, stat: &Stat, protected: &mut Protected, pass: &mut Pass) {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return };
        let name = name.to_str().unwrap_or_default();
        if stat.kind.is_dir() && layout::is_git_folder(path) {
            self.found_folder(path, stat, protected, pass);
        } else if name == ".git" {
            self.folders.remove(path);
            self.found_gitfile(path, parent, stat, protected, pass);
        }
        if matches!(name, "HEAD" | "objects" | "refs" | "commondir")
            && !self.folders.contains_key(parent)
            && layout::is_git_folder(parent)
        {
            pass.visit(parent.to_owned(), Trigger::Seen);
        }
        if let Some(folder) = self.configs.get(path).cloned() {
            self.follow_config(&folder, protected, pass);
        }
        if name == rerere::LIST && self.folders.contains_key(parent) {
            // No event on the list tells of a change to a file that it names.
            pass.revisit_at_settling(path);
            if pass.activity != Activity::Idle && pass.state.search.mounts.writes(path) {
                self.conflicts.insert(path.to_owned());
            }
        }
    }

    pub fn check_conflicts(&mut self, masks: &Masks, pass: &mut Pass) {
        while let Some(list) = self.conflicts.pop_first() {
            let users = self.trees.iter().filter(|(_, tree)| list.parent() == Some(&tree.folder));
            let tops: Vec<_> = users.map(|(top, _)| top.as_path()).collect();
            rerere::check(&list, &tops, masks, pass);
        }
    }

    fn found_folder(
        &mut self,
        path: &Path,
        stat: &Stat,
        protected: &mut Protected,
        pass: &mut Pass,
    ) {
        let is_new = self.folders.insert(path.to_owned(), stat.identity) != Some(stat.identity);
        if let Some(top) = path.parent().filter(|_| path.ends_with(".git")) {
            self.add_tree(top, path, protected, pass);
        }
        pass.visit(path.join(rerere::LIST), Trigger::Seen);
        if is_new && pass.state.search.mounts.writes(path) {
            for (name, reason) in &OBEYED {
                protected.name_for_repository(&path.join(name), reason, pass);
            }
            for name in ["config", "config.worktree"] {
                self.configs.insert(path.join(name), path.to_owned());
            }
        }
    }

    fn add_tree(&mut self, top: &Path, folder: &Path, protected: &mut Protected, pass: &mut Pass) {
        if self.trees.get(top).is_some_and(|tree| tree.folder == folder) {
            return;
        }
        self.trees.insert(top.to_owned(), WorkTree::new(folder));
        self.changed = true;
        protected.untracked.index_changed();
        protect_hooks(&self.global_hooks, top, protected, pass);
        if folder != top.join(".git") {
            // A new one may not yet say whose work tree it is.
            let any = Vec::from_iter(self.relative_hooks.iter().cloned());
            let is_whole = hotcell_fs::exists(&folder.join("HEAD"))
                && hotcell_fs::exists(&layout::common_folder(folder).join("config"));
            protect_hooks(
                &if is_whole { self.shared_hooks(folder) } else { any },
                top,
                protected,
                pass,
            );
        }
    }

    /// Looks at the indexes, now that the git folders are known. True if masks need judging again.
    pub fn review(&mut self, protected: &mut Protected, pass: &mut Pass) -> bool {
        let mut changed = false;
        let thorough = pass.activity != Activity::Working || self.reviewed.elapsed() >= GRACE;
        for (top, tree) in &mut self.trees {
            changed |= (thorough || tree.is_consulted()) && tree.notice_change();
            if thorough {
                tree.follow_gitlinks(top, pass);
            }
        }
        if thorough {
            self.reviewed = Instant::now();
        }
        if changed {
            protected.untracked.index_changed();
        }
        if pass.activity == Activity::Idle {
            return std::mem::take(&mut self.changed_under_work) || changed;
        }
        self.changed_under_work |= changed;
        changed
    }
}
