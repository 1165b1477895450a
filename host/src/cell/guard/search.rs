//! Where the guard looks, and which names deserve a closer look.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use serde::Deserialize;

use super::disk::{self, Identity};
use super::scan::{Finds, Listing, Scan};
use super::sight::Sight;
use crate::policy::{PathRules, Rule};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Names {
    skipped: HashSet<String>,
    git_stores: Vec<String>,
}

static NAMES: LazyLock<Names> = LazyLock::new(|| {
    let shipped = include_str!("../../../../policies/guard/search.toml");
    toml::from_str(shipped).expect("the shipped search.toml is valid")
});

/// Whether dependency or build folders have this name.
pub fn is_bulk(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| NAMES.skipped.contains(name))
}

/// The policy's rules, over what a cell sees.
pub struct Search {
    pub sight: Sight,
    pub rules: PathRules,
    /// A folder that a rule leads through is searched, whatever its name.
    spelled_out: Vec<PathBuf>,
    host_rules_reach: OnceLock<bool>,
}

impl Search {
    pub fn new(sight: Sight, rules: &PathRules) -> Self {
        let spelled_out =
            rules.spelled_out().iter().map(|path| sight.workspace.join(path)).collect();
        Self { sight, rules: rules.clone(), spelled_out, host_rules_reach: OnceLock::new() }
    }

    pub fn private(&self, path: &Path, is_dir: bool) -> Option<&Rule> {
        self.rules.private(self.sight.relative(path)?, is_dir)
    }

    /// Whether `path` is in the workspace, and a rule about host paths names it.
    pub fn private_by_host_rule(&self, path: &Path) -> bool {
        let workspace = &self.sight.workspace;
        *self.host_rules_reach.get_or_init(|| self.rules.host_rules_reach(workspace))
            && path.starts_with(workspace)
            && self.rules.private_by_host_rule(path)
    }

    pub fn protected(&self, path: &Path, is_dir: bool) -> Option<&Rule> {
        self.rules.protected(self.sight.relative(path)?, is_dir)
    }

    /// Whether a scan that has come to the parent of `folder` goes on into it.
    pub fn enters(&self, folder: &Path) -> bool {
        !self.is_skipped(folder) && self.private(folder, true).is_none()
    }

    /// Whether the scan of the workspace lists `path`, so that its changes are reported.
    pub fn reaches(&self, path: &Path) -> bool {
        let workspace = &self.sight.workspace;
        let mut above = path.ancestors().skip(1).take_while(|folder| folder != workspace);
        self.sight.relative(path).is_some() && above.all(|folder| self.enters(folder))
    }

    pub fn is_skipped(&self, folder: &Path) -> bool {
        let name = folder.file_name().and_then(OsStr::to_str).unwrap_or_default();
        // Beneath `.git` a submodule's folder may have any name.
        let in_dot_git = || folder.iter().any(|part| part == ".git");
        if NAMES.skipped.contains(name) {
            let wanted = self.spelled_out.iter().any(|path| path.starts_with(folder));
            return !wanted && folder != self.sight.workspace && !in_dot_git();
        }
        NAMES.git_stores.iter().any(|store| store == name)
            && folder.parent().is_some_and(|parent| {
                let named_so = parent.extension().is_some_and(|end| end == "git")
                    || (in_dot_git() && !parent.ends_with("modules"));
                parent.ends_with(".git") || (named_so && disk::exists(&parent.join("HEAD")))
            })
    }

    /// Picks what matches a rule, sockets, and what may be part of a git repository.
    pub fn scan(&self, scan: Scan<'_>, root: &Path) -> Finds {
        scan.walk(
            root,
            |folder: &Path, listing: &Listing, picked: &mut Vec<_>, enter: &mut Vec<_>| {
                let mut relative =
                    folder.strip_prefix(&self.sight.workspace).ok().map(Path::to_owned);
                for entry in listing.entries() {
                    let is_dir = entry.kind.is_dir();
                    let (private, protected) = relative.as_mut().map_or((false, false), |path| {
                        path.push(entry.name);
                        let is_link = entry.kind.is_symlink();
                        let private = self.rules.private(path, is_dir).is_some()
                            || (is_link && self.rules.private_beyond(path).next().is_some());
                        let protected = self.rules.protected(path, is_dir).is_some()
                            || (is_link && self.rules.protected_beyond(path).next().is_some());
                        path.pop();
                        (private, protected)
                    });
                    let of_git = entry.name == ".git" || entry.name == "HEAD";
                    if private || protected || of_git || entry.kind.is_socket() {
                        picked.push(folder.join(entry.name));
                    }
                    if is_dir && !private {
                        enter.extend(
                            Some(folder.join(entry.name)).filter(|sub| !self.is_skipped(sub)),
                        );
                    }
                }
            },
        )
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
        let finds = Scan { watch: None, force: true }.walk(&self.sight.workspace, sift);
        let identify = |path: PathBuf| disk::look(&path).map(|look| (path, look.identity));
        let named = finds.picked.into_iter().filter_map(identify);
        named.filter(|(_, identity)| files.contains(identity)).collect()
    }
}
