//! Where the guard looks, and which names deserve a closer look.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use hotcell_credentials::Suspicion;
use hotcell_fs::Identity;
use hotcell_git::is_git_folder;
use hotcell_places::Places;
use hotcell_policy::{Neighbour, POLICY_NAME, PathRules, Policy, Rule};
use hotcell_protocol::message::{NameGlob, names_a_submodule};
use serde::Deserialize;

use super::hard_links::HardLinks;
use super::mount_map::MountMap;
use super::scan::{Finds, Listing, Scan};
use super::suspects::MOST_IN_A_FOLDER;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Names {
    skipped: HashSet<String>,
    rebuilt: Vec<String>,
    outputs: Vec<String>,
    bulk_of_outputs: Vec<String>,
    git_stores: Vec<String>,
}

/// How many folders deep a build's output is searched, itself included.
const OUTPUT_DEPTH: usize = 5;

static NAMES: LazyLock<Names> = LazyLock::new(|| {
    let shipped = include_str!("../../../policies/guard/search.toml");
    toml::from_str(shipped).expect("the shipped search.toml is valid")
});

/// Holds in the folders that a cell gets for their programs or hooks.
static HISTORY: LazyLock<Rule> = LazyLock::new(|| Rule {
    pattern: ".git".into(),
    origin: "the history of a folder that was not granted".into(),
    shipped: true,
});

/// Whether dependency or build folders have this name.
pub fn is_bulk(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| NAMES.skipped.contains(name))
}

pub fn bulk_names() -> Vec<String> {
    let mut names = Vec::from_iter(NAMES.skipped.iter().cloned());
    names.sort();
    names
}

/// Whether an undo leaves out a folder of this name, if git ignores it.
pub fn is_rebuilt(name: &OsStr) -> bool {
    is_bulk(name) || NAMES.rebuilt.iter().any(|it| name == &**it)
}

pub fn rebuilt_names() -> Vec<String> {
    [bulk_names(), NAMES.rebuilt.clone()].concat()
}

/// The policy's rules, over what a cell sees.
pub struct Search {
    pub mounts: MountMap,
    pub rules: PathRules,
    /// A folder that a rule leads through is searched, whatever its name.
    spelled_out: Vec<PathBuf>,
    host_rules_reach: OnceLock<bool>,
    grants: Vec<Granted>,
    /// The other projects in and around those, each with how its policy looked when it was read.
    projects: BTreeMap<PathBuf, (Option<hotcell_fs::Stat>, Neighbour)>,
    places: Places,
}

/// A granted folder, which is searched as the workspace is.
struct Granted {
    top: PathBuf,
    host_rules_reach: bool,
    /// Whether nobody granted it, and the cell has it for its programs or hooks.
    is_unasked: bool,
}

impl Search {
    pub fn new(mounts: MountMap, places: &Places, policy: &Policy) -> Self {
        let rules = policy.paths.clone();
        let spelled_out =
            rules.spelled_out().iter().map(|path| mounts.workspace.join(path)).collect();
        let (host_rules_reach, grants, projects) = Default::default();
        let places = places.clone();
        let mut search =
            Self { mounts, rules, spelled_out, host_rules_reach, grants, projects, places };
        search.take_grants(&policy.granted);
        search
    }

    /// Searches those of the `granted` paths that are folders that the cell sees, and the trees
    /// that ask for it.
    pub fn take_grants(&mut self, granted: &[PathBuf]) {
        let searched = self.mounts.trees.iter().filter(|tree| tree.is_searched);
        let all = granted.iter().chain(searched.map(|tree| &tree.host));
        let folders = all.filter(|top| self.mounts.sees(top) && top.is_dir());
        let grant = |top: &PathBuf| Granted {
            top: top.clone(),
            host_rules_reach: self.rules.host_rules_reach(top),
            is_unasked: !granted.contains(top),
        };
        self.grants = folders.map(grant).collect();
        let around: Vec<_> =
            self.granted().flat_map(|top| top.ancestors()).map(Path::to_owned).collect();
        for top in &around {
            self.take_project(top);
        }
    }

    /// Reads the policy at `top`, if a grant shows some of that project. True if the policy is new.
    pub fn take_project(&mut self, top: &Path) -> bool {
        let is_shown = self.is_in_grant(top) || self.granted().any(|it| it.starts_with(top));
        if !is_shown || top.starts_with(&self.mounts.workspace) {
            return false;
        }
        let stat = hotcell_fs::stat(&hotcell_fs::trace(&top.join(POLICY_NAME)).end);
        if self.projects.get(top).is_some_and(|(old, _)| *old == stat) {
            return false;
        }
        let Some(project) = Neighbour::read(top, &self.places) else { return false };
        self.spelled_out.extend(project.spelled_out());
        self.projects.insert(top.to_owned(), (stat, project));
        true
    }

    pub fn spelled_out(&self) -> impl Iterator<Item = &PathBuf> {
        self.spelled_out.iter().filter(|path| **path != self.mounts.workspace)
    }

    /// Names that stand for every pattern, and for more.
    pub fn name_globs(&self) -> impl Iterator<Item = NameGlob> {
        let of_projects = self.projects.values().flat_map(|(_, project)| project.name_globs());
        self.rules.name_globs().into_iter().chain(of_projects)
    }

    pub fn granted(&self) -> impl Iterator<Item = &PathBuf> {
        self.grants.iter().map(|grant| &grant.top)
    }

    /// Whether `folder` is the workspace or a granted folder.
    pub fn is_top(&self, folder: &Path) -> bool {
        folder == self.mounts.workspace || self.granted().any(|top| top == folder)
    }

    /// The granted folders that `path` lies beneath, unless it is of the workspace.
    fn grants_around<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Granted> {
        self.grants.iter().filter(move |Granted { top, .. }| {
            path != top && path.starts_with(top) && !path.starts_with(&self.mounts.workspace)
        })
    }

    fn is_in_grant(&self, path: &Path) -> bool {
        self.grants_around(path).next().is_some()
    }

    pub fn private(&self, path: &Path, is_dir: bool) -> Option<&Rule> {
        match self.mounts.relative(path) {
            Some(relative) => self.rules.private(relative, is_dir),
            None if self.is_in_grant(path) => self
                .private_in_project(path, is_dir)
                .or_else(|| self.rules.private_in_grant(path, is_dir))
                .or_else(|| (is_dir && self.is_unasked_history(path)).then(|| &*HISTORY)),
            None => None,
        }
    }

    /// Whether `folder` holds a repository's history, which is neither granted nor the workspace's.
    fn is_unasked_history(&self, folder: &Path) -> bool {
        self.grants.iter().all(|grant| grant.is_unasked || !folder.starts_with(&grant.top))
            && ([".jj", ".hg"].iter().any(|name| folder.ends_with(name)) || is_git_folder(folder))
            && self.mounts.trees_within(folder).next().is_none()
            && !self.mounts.writes(folder)
    }

    fn private_in_project(&self, path: &Path, is_dir: bool) -> Option<&Rule> {
        let mut around = path.ancestors().skip(1).filter_map(|top| self.projects.get(top));
        let rule = around.find_map(|(_, project)| project.private(path, is_dir));
        rule.filter(|_| !self.mounts.workspace.starts_with(path) && !self.frees(path))
    }

    /// Whether the person has lifted whatever makes `path` private.
    pub fn frees(&self, path: &Path) -> bool {
        self.rules.frees(path, &self.mounts.workspace)
    }

    /// Whether `file` is among vendored code or fixtures, whose keys are nobody's secret.
    pub fn is_published(&self, file: &Path, is_in_work_tree: bool) -> bool {
        let folder = file.parent().and_then(|folder| self.beneath_top(folder));
        folder.is_some_and(|folder| hotcell_credentials::is_published(folder, is_in_work_tree))
    }

    /// `path` from the workspace, or else from the innermost granted folder that holds it.
    fn beneath_top<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let granted = self.granted().filter_map(|top| path.strip_prefix(top).ok());
        let own = path.strip_prefix(&self.mounts.workspace).ok();
        own.or_else(|| granted.min_by_key(|rest| rest.as_os_str().len()))
    }

    /// The outermost folder of a build's output that is `path` or holds it.
    pub fn output_at<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().filter(|folder| self.is_output(folder)).last()
    }

    /// Whether builds write to `folder` itself, whatever lies above it.
    fn is_output(&self, folder: &Path) -> bool {
        folder.file_name().is_some_and(|name| NAMES.outputs.iter().any(|it| name == &**it))
            && self.beneath_top(folder).is_some()
            && self.is_skipped(folder)
    }

    /// Whether `path` lies beneath a folder of a build's output.
    pub fn is_in_output(&self, path: &Path) -> bool {
        path.parent().is_some_and(|folder| self.output_at(folder).is_some())
    }

    /// `due` in its order, but with what lies in a build's output last: a copy there is known by the
    /// name of its original.
    pub fn originals_first<T>(&self, due: BTreeMap<PathBuf, T>) -> Vec<(PathBuf, T)> {
        let mut due = Vec::from_iter(due);
        due.sort_by_cached_key(|(path, _)| self.is_in_output(path));
        due
    }

    /// Whether `folder` is a part of a build's output that is searched for copies of secrets.
    /// `output` is what [`Self::output_at`] says of `folder`.
    pub fn is_searched_for_copies(&self, folder: &Path, output: Option<&Path>) -> bool {
        let Some(output) = output else { return false };
        let within = folder.strip_prefix(output).unwrap_or(folder);
        let is_bulk = |name: &OsStr| {
            let is_in = |names: &[String]| names.iter().any(|it| name == &**it);
            is_in(&NAMES.bulk_of_outputs) || (is_bulk(name) && !is_in(&NAMES.outputs))
        };
        within.iter().count() < OUTPUT_DEPTH
            && !within.iter().any(is_bulk)
            && self.private(output, true).is_none()
            && self.reaches(output)
    }

    /// Whether `path` is in the workspace, and a rule about host paths names it.
    pub fn private_by_host_rule(&self, path: &Path) -> bool {
        let workspace = &self.mounts.workspace;
        *self.host_rules_reach.get_or_init(|| self.rules.host_rules_reach(workspace))
            && path.starts_with(workspace)
            && self.rules.private_by_host_rule(path)
    }

    pub fn protected(&self, path: &Path, is_dir: bool) -> Option<&Rule> {
        let workspace = &self.mounts.workspace;
        if let Some(relative) = self.mounts.relative(path) {
            let names = || Vec::from_iter(relative.iter().map(OsStr::as_encoded_bytes));
            let rule = self.rules.protected(relative, is_dir);
            return rule.filter(|rule| !(rule.shipped && names_a_submodule(&names())));
        }
        if !self.is_in_grant(path) || workspace.starts_with(path) {
            return None;
        }
        // A folder that holds the workspace, as `.claude` can, gets no cover. The rest of it does.
        let holds_workspace = |at: &&Path| workspace.starts_with(at) && self.is_in_grant(at);
        let mut around = path.ancestors().skip(1).take_while(holds_workspace);
        let own = self.rules.protected_in_grant(path, is_dir);
        own.or_else(|| around.find_map(|at| self.rules.protected_in_grant(at, true)))
    }

    /// Whether a scan that has come to the parent of `folder` goes on into it.
    pub fn enters(&self, folder: &Path) -> bool {
        // Such as hotcell's state, which has the cell's own home in it.
        let is_closed = self.grants_around(folder).any(|grant| grant.host_rules_reach)
            && self.rules.private_by_host_rule(folder);
        !is_closed && !self.is_skipped(folder) && self.private(folder, true).is_none()
    }

    /// Whether a scan lists `path`, so that its changes are reported.
    pub fn reaches(&self, path: &Path) -> bool {
        let mut above = path.ancestors().skip(1).take_while(|folder| !self.is_top(folder));
        (self.mounts.relative(path).is_some() || self.is_in_grant(path))
            && above.all(|folder| self.enters(folder))
    }

    /// Whether `folder` is or lies in one of dependencies or of a build, where no scan goes.
    pub fn is_in_bulk(&self, folder: &Path) -> bool {
        folder.iter().any(is_bulk) && !self.reaches(&folder.join("any"))
    }

    pub fn is_skipped(&self, folder: &Path) -> bool {
        let name = folder.file_name().and_then(OsStr::to_str).unwrap_or_default();
        // Beneath `.git` a submodule's folder may have any name.
        let in_dot_git = || folder.iter().any(|part| part == ".git");
        if NAMES.skipped.contains(name) {
            let wanted = self.spelled_out.iter().any(|path| path.starts_with(folder));
            return !wanted && !self.is_top(folder) && !in_dot_git();
        }
        NAMES.git_stores.iter().any(|store| store == name)
            && folder.parent().is_some_and(|parent| {
                let named_so = parent.extension().is_some_and(|end| end == "git")
                    || (in_dot_git() && !parent.ends_with("modules"));
                parent.ends_with(".git") || (named_so && hotcell_fs::exists(&parent.join("HEAD")))
            })
    }

    /// Picks what matches a rule, what may hold a secret, sockets, and what may be part of a git
    /// repository or one of the `links`. The files whose names suggest no secret but allow for one
    /// come apart.
    pub fn scan(&self, scan: Scan<'_>, root: &Path, links: &HardLinks) -> (Finds, Vec<PathBuf>) {
        let all = Mutex::new(Vec::new());
        let sift = |folder: &Path, listing: &Listing, picked: &mut Vec<_>, enter: &mut Vec<_>| {
            let ordinary = self.sift(folder, listing, picked, enter);
            let linked =
                listing.entries().filter(|it| it.kind.is_file() && links.may_have(it.inode));
            picked.extend(linked.map(|it| folder.join(it.name)));
            if !ordinary.is_empty() && !folder.iter().any(|name| name == ".git") {
                all.lock().unwrap_or_else(PoisonError::into_inner).extend(ordinary);
            }
        };
        (scan.walk(root, sift), all.into_inner().unwrap_or_else(PoisonError::into_inner))
    }

    fn sift(
        &self,
        folder: &Path,
        listing: &Listing,
        picked: &mut Vec<PathBuf>,
        enter: &mut Vec<PathBuf>,
    ) -> Vec<PathBuf> {
        let mut relative = folder.strip_prefix(&self.mounts.workspace).ok().map(Path::to_owned);
        let (is_outside, output) = (relative.is_none(), self.output_at(folder));
        let is_output = self.is_searched_for_copies(folder, output);
        let mut ordinary = Vec::new();
        for entry in listing.entries() {
            let is_dir = entry.kind.is_dir();
            let outside = || {
                let path = folder.join(entry.name);
                (self.private(&path, is_dir).is_some(), self.protected(&path, is_dir).is_some())
            };
            let (private, protected) = relative.as_mut().map_or_else(outside, |path| {
                path.push(entry.name);
                let is_link = entry.kind.is_symlink();
                let private = self.rules.private(path, is_dir).is_some()
                    || (is_link && self.rules.private_beyond(path).next().is_some());
                let protected = self.rules.protected(path, is_dir).is_some()
                    || (is_link && self.rules.protected_beyond(path).next().is_some());
                path.pop();
                (private, protected)
            });
            let suspicion = (!is_dir).then(|| Suspicion::of(folder, entry.name)).flatten();
            let is_suspect = suspicion.is_some_and(|it| it.is_suggestive())
                || (!is_dir && hotcell_credentials::is_git_config_name(entry.name));
            let of_git = [".git", "HEAD"].iter().any(|name| entry.name == *name);
            if (private && !(is_dir && is_output))
                || is_suspect
                || entry.kind.is_socket()
                || (!is_output && (protected || of_git))
            {
                picked.push(folder.join(entry.name));
            } else if suspicion.is_some() && entry.kind.is_file() {
                ordinary.push(entry.name);
            }
            if is_dir && (!private || is_output) {
                let sub = folder.join(entry.name);
                let is_due = match is_outside {
                    _ if is_output => false,
                    true => sub != self.mounts.workspace && self.enters(&sub),
                    false => !self.is_skipped(&sub),
                };
                let its_output = || output.or_else(|| self.is_output(&sub).then_some(&*sub));
                if is_due || self.is_searched_for_copies(&sub, its_output()) {
                    enter.push(sub);
                }
            }
        }
        if ordinary.len() > MOST_IN_A_FOLDER {
            return Vec::new();
        }
        ordinary.into_iter().map(|name| folder.join(name)).collect()
    }

    /// Every name that these files have in the workspace, the skipped folders included.
    pub fn names_of(&self, files: &HashSet<Identity>) -> Vec<(PathBuf, Identity)> {
        let inodes: HashSet<_> = files.iter().map(|file| file.inode).collect();
        let sift = |folder: &Path, listing: &Listing, picked: &mut Vec<_>, enter: &mut Vec<_>| {
            for entry in listing.entries() {
                if entry.kind.is_dir() {
                    enter.push(folder.join(entry.name));
                } else if inodes.contains(&entry.inode) {
                    picked.push(folder.join(entry.name));
                }
            }
        };
        let finds = Scan { watch: None, force: true }.walk(&self.mounts.workspace, sift);
        let identify = |path: PathBuf| hotcell_fs::stat(&path).map(|stat| (path, stat.identity));
        let named = finds.picked.into_iter().filter_map(identify);
        named.filter(|(_, identity)| files.contains(identity)).collect()
    }
}
