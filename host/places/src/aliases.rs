//! The other paths at which the workspace answers on the host, through symlinks.
//!
//! Tools write the path that the person used into shebangs and caches, so a cell repeats those
//! symlinks. That shows it nothing new: each leads to the workspace, as is checked at every start.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use super::{Places, write_private_file};

/// The file in a state folder with the aliases by which earlier cells were started, each ended by a
/// NUL, the latest first.
const FILE: &str = "aliases-v1";
const MOST_ALIASES: usize = 16;
/// Bounds the look through a crowded home folder.
const MOST_ENTRIES: usize = 1024;

/// A path outside the workspace that leads into it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Alias {
    /// The path, which has a symlink in it, and no `.` or `..`.
    pub named: PathBuf,
    /// The workspace, or the folder in it to which the path leads.
    pub real: PathBuf,
}

/// The paths by which this command came to the `given` workspace or to its current folder.
pub(super) fn ways(given: Option<&Path>) -> Vec<PathBuf> {
    let shells = env::var_os("PWD").map(PathBuf::from).filter(|path| path.is_absolute());
    let heres = shells.iter().cloned().chain(given.and_then(|_| env::current_dir().ok()));
    let given = heres.flat_map(|here| Some(here.join(given?)));
    given.chain(shells.clone()).map(|path| plain(&path)).collect()
}

impl Places {
    /// The real `path` in the workspace as the person's shell would name it.
    pub fn as_reached(&self, path: &Path) -> PathBuf {
        let mut aliases = self.reached_by.iter().filter_map(|way| self.alias_on(way));
        let renamed = aliases.find_map(|it| Some(it.named.join(path.strip_prefix(it.real).ok()?)));
        renamed.map_or_else(|| path.to_owned(), |path| path.components().collect())
    }

    /// Every alias that is known, in order: those of this command and of earlier cells, the one
    /// through `$HOME`, and those through a symlink that lies directly in `/` or the home folder.
    pub fn aliases(&self) -> Vec<Alias> {
        let mut ways = [self.reached_by.clone(), self.remembered()].concat();
        for folder in [Path::new("/"), &self.home] {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(MOST_ENTRIES);
            let links = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink()));
            // The others are not followed, since one to a server that is down would never answer.
            ways.extend(links.filter_map(|link| {
                let target = plain(&folder.join(fs::read_link(link.path()).ok()?));
                Some(link.path().join(self.workspace.strip_prefix(target).ok()?))
            }));
        }
        let in_home =
            ways.iter().chain([&self.workspace]).flat_map(|it| it.strip_prefix(&self.home));
        let by_home: Vec<_> = in_home.map(|rest| self.home_as_named.join(rest)).collect();
        let mut aliases: Vec<_> =
            ways.iter().chain(&by_home).filter_map(|way| self.alias_on(&plain(way))).collect();
        aliases.sort();
        aliases.dedup();
        aliases
    }

    /// Keeps this command's aliases for later cells, which an editor may start by the real path. If
    /// that fails, those cells only lack them.
    pub fn remember_aliases(&self) {
        let aliases = self.reached_by.iter().filter_map(|way| self.alias_on(way));
        for Alias { named, .. } in aliases {
            let known = self.remembered();
            if !known.contains(&named) {
                let all = [&named].into_iter().chain(&known).take(MOST_ALIASES);
                let bytes = all.flat_map(|it| [it.as_os_str().as_bytes(), &[0]].concat());
                let _ =
                    write_private_file(&self.workspace_state().join(FILE), &Vec::from_iter(bytes));
            }
        }
    }

    fn remembered(&self) -> Vec<PathBuf> {
        let bytes = fs::read(self.workspace_state().join(FILE)).unwrap_or_default();
        let paths = bytes.split(|&byte| byte == 0).map(|it| PathBuf::from(OsStr::from_bytes(it)));
        paths.filter(|path| path.is_absolute()).collect()
    }

    /// The shortest start of `way` that leads into the workspace, if that is by a symlink.
    fn alias_on(&self, way: &Path) -> Option<Alias> {
        if way.starts_with(&self.workspace) || hotcell_fs::is_direct(way).unwrap_or(true) {
            return None;
        }
        let starts = Vec::from_iter(way.ancestors());
        let mut traces = starts.into_iter().rev().map(|start| (start, hotcell_fs::trace(start)));
        let (named, trace) = traces.find(|(_, it)| it.end.starts_with(&self.workspace))?;
        // The kernel's symlinks mean something else in a cell.
        let is_fixed = !trace.links.iter().any(|link| link.starts_with("/proc"));
        (is_fixed && trace.end.is_dir()).then(|| Alias { named: named.to_owned(), real: trace.end })
    }
}

/// `path` without `.` and `..`, as a shell's `cd` reads it.
fn plain(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            _ => plain.push(part),
        }
    }
    plain
}
