//! The repositories that a cell sees: the person's are protected, and work's are kept harmless.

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
use super::links::{Links, MERCURIAL};
use super::sequencer::{self, Sequencers};
use super::work_tree::{RecentIndexes, WorkTree};
use super::{UserGit, cell_made, rerere};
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

struct Folder {
    identity: Identity,
    made_by_work: bool,
}

pub struct Repositories {
    home: PathBuf,
    global_hooks: Vec<PathBuf>,
    folders: BTreeMap<PathBuf, Folder>,
    /// The person's git folders by identity, since the person may rename them.
    persons: HashSet<Identity>,
    /// Where the person's git folders were. Their parts stay protected until work's takes the place.
    persons_places: HashSet<PathBuf>,
    /// By their top folders.
    trees: BTreeMap<PathBuf, WorkTree>,
    indexes: RecentIndexes,
    /// The person's configuration files, with the git folder that reads each.
    configs: BTreeMap<PathBuf, PathBuf>,
    /// The `.git` and `commondir` files that work made.
    pointers: BTreeMap<PathBuf, ()>,
    /// Those among them to check once the pass has found every git folder.
    unchecked: BTreeSet<PathBuf>,
    sequencers: Sequencers,
    links: Links,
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
            folders: BTreeMap::new(),
            persons: HashSet::new(),
            persons_places: HashSet::new(),
            trees: BTreeMap::new(),
            indexes: RecentIndexes::default(),
            configs: BTreeMap::new(),
            pointers: BTreeMap::new(),
            unchecked: BTreeSet::new(),
            sequencers: Sequencers::default(),
            links: Links::default(),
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

    /// Whether a git that may be writing `path` holds its index's lock.
    pub fn is_busy_around(&self, path: &Path) -> bool {
        self.tops_around(path)
            .any(|top| hotcell_fs::exists(&self.trees[top].folder.join("index.lock")))
    }

    pub fn has_blob_around(&mut self, path: &Path, content: &[u8]) -> bool {
        let mut above = path.ancestors().skip(1);
        above.any(|top| {
            self.trees
                .get_mut(top)
                .is_some_and(|tree| tree.index(&mut self.indexes).has_blob(content))
        })
    }

    pub fn decoy_for(&mut self, path: &Path) -> Option<Cover> {
        let mut above = path.ancestors().skip(1);
        above.find_map(|top| {
            self.trees.get_mut(top)?.index(&mut self.indexes).decoy(path.strip_prefix(top).ok()?)
        })
    }

    pub fn forget(&mut self, path: &Path) {
        hotcell_fs::remove_beneath(&mut self.folders, path);
        hotcell_fs::remove_beneath(&mut self.pointers, path);
        self.links.forget(path);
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

    /// A write through a hard link raises no event, and a pointer's target can be moved away.
    pub fn recheck_cell_made(&self, pass: &mut Pass) {
        let folders = self.folders.iter().filter(|(_, folder)| folder.made_by_work);
        for path in folders.map(|(path, _)| path).chain(self.pointers.keys()) {
            pass.visit(path.clone(), Trigger::Seen);
        }
    }

    pub fn recheck_all(&mut self, pass: &mut Pass) {
        self.folders.keys().for_each(|path| pass.visit(path.clone(), Trigger::Seen));
        self.links.recheck_all();
    }

    /// An event named `path`. False if that is among git's refs, logs and objects, where no rule
    /// applies and only symlinks matter.
    pub fn on_event(&mut self, path: &Path, protected: &Protected, pass: &Pass) -> bool {
        self.links.on_event(path);
        let mut steps = path.ancestors().zip(path.ancestors().skip(1));
        let part = steps.find(|(_, above)| self.folders.contains_key(*above));
        !part.is_some_and(|(part, _)| part != path && pass.state.search.is_skipped(part))
            || protected.owner(path).is_some()
    }

    pub fn visit(
        &mut self,
        path: &Path,
        stat: &Stat,
        trigger: Trigger,
        hidden: bool,
        protected: &mut Protected,
        pass: &mut Pass,
    ) {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return };
        let name = name.to_str().unwrap_or_default();
        // One that lost its HEAD can get it back at any time.
        if stat.kind.is_dir() && (self.folders.contains_key(path) || layout::is_git_folder(path)) {
            self.found_folder(path, stat, false, protected, pass);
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
        if self.is_sequencers(path, pass) {
            Sequencers::visit_folder(path, stat, pass);
        } else if self.is_sequencers(parent, pass) {
            self.sequencers.visit_file(path, stat, hidden, pass);
        } else if name == rerere::LIST && self.folders.contains_key(parent) {
            self.found_conflicts(path, pass);
        } else if name == MERCURIAL && stat.kind.is_dir() && pass.state.search.mounts.writes(path) {
            self.links.found_mercurial_folder(path, !pass.by_person(path));
        }

        let is_made = |folder: &Path| self.folders.get(folder).is_some_and(|f| f.made_by_work);
        let is_hook = parent.ends_with("hooks") && parent.parent().is_some_and(is_made);
        let obeyed = || OBEYED.into_iter().find(|(obeyed, _)| *obeyed == name && is_made(parent));
        let Some((kind, reason)) = is_hook.then_some(("hooks", Reason::GitHooks)).or_else(obeyed)
        else {
            return;
        };
        let edited = pass.by_person(path) && trigger != Trigger::Seen;
        if edited || protected.recognises(path, stat, pass) {
            return self.adopt_part(path, &reason, protected, pass);
        }
        match kind {
            "hooks" => cell_made::check_hook(path, stat, trigger, pass),
            "commondir" => self.found_pointer(path),
            "gitdir" => {}
            _ => cell_made::check_config(path, stat, trigger, hidden, pass),
        }
    }

    /// Whether git keeps the state of an unfinished operation at `path`, and work can write there.
    fn is_sequencers(&self, path: &Path, pass: &Pass) -> bool {
        path.file_name().is_some_and(|name| sequencer::FOLDERS.iter().any(|it| name == *it))
            && path.parent().is_some_and(|parent| self.folders.contains_key(parent))
            && pass.state.search.mounts.writes(path)
    }

    fn found_conflicts(&mut self, list: &Path, pass: &mut Pass) {
        // No event on the list tells of a change to a file that it names.
        pass.revisit_at_settling(list);
        if !pass.by_person(list) {
            self.conflicts.insert(list.to_owned());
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
        persons: bool,
        protected: &mut Protected,
        pass: &mut Pass,
    ) {
        let known = self.folders.get(path).filter(|folder| folder.identity == stat.identity);
        let is_new = known.is_none();
        let made_by_work = known.map_or_else(
            || {
                !(persons
                    || pass.by_person(path)
                    || self.persons.contains(&stat.identity)
                    || protected.owner(path).is_some())
            },
            |folder| folder.made_by_work,
        );
        self.folders.insert(path.to_owned(), Folder { identity: stat.identity, made_by_work });
        if let Some(top) = path.parent().filter(|_| path.ends_with(".git")) {
            self.add_tree(top, path, !made_by_work, protected, pass);
        }
        for name in sequencer::FOLDERS.into_iter().chain([rerere::LIST]) {
            pass.visit(path.join(name), Trigger::Seen);
        }
        if is_new && pass.state.search.mounts.writes(path) {
            self.links.found_git_folder(path, made_by_work);
        }
        if made_by_work {
            if is_new && self.persons_places.remove(path) {
                OBEYED.iter().for_each(|(name, _)| protected.unname(&path.join(name)));
            }
            return OBEYED.iter().for_each(|(name, _)| pass.visit(path.join(name), Trigger::Seen));
        }
        if is_new && pass.state.search.mounts.writes(path) {
            if stat.identity.born.is_some() {
                self.persons.insert(stat.identity);
            }
            self.persons_places.insert(path.to_owned());
            pass.raise(path, Cover::Pin);
            for (name, reason) in &OBEYED {
                protected.unname(&path.join(name));
                protected.name(&path.join(name), reason, true, pass);
            }
            for name in ["config", "config.worktree"] {
                self.configs.insert(path.join(name), path.to_owned());
            }
        }
    }

    fn add_tree(
        &mut self,
        top: &Path,
        folder: &Path,
        persons: bool,
        protected: &mut Protected,
        pass: &mut Pass,
    ) {
        if self.trees.get(top).is_some_and(|tree| tree.folder == folder) {
            return;
        }
        self.trees.insert(top.to_owned(), WorkTree::new(folder));
        self.changed = true;
        protect_hooks(&self.global_hooks, top, persons, protected, pass);
        if folder != top.join(".git") {
            protect_hooks(
                &self.shared_hooks(folder, protected, pass),
                top,
                persons,
                protected,
                pass,
            );
        }
    }

    /// Checks pointers and indexes, now that the git folders are known. True if masks need judging again.
    pub fn review(&mut self, protected: &mut Protected, pass: &mut Pass) -> bool {
        while let Some(pointer) = self.unchecked.pop_first() {
            self.check_pointer(&pointer, protected, pass);
        }
        self.links.review(protected, pass);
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
        if pass.activity == Activity::Idle {
            return std::mem::take(&mut self.changed_under_work) || changed;
        }
        self.changed_under_work |= changed;
        changed
    }
}
