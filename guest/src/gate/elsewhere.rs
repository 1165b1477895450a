//! Notices work that a person would look for on the host, but that only the cell gets.
//!
//! Such a write succeeds, and the brain hears of it when the command ends. A work tree of a host's
//! repository is refused there, since that repository would go on listing it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Remark, RemarkKind};
use rustix::io::{Errno, Result};

use super::Call;
use super::line::locked;

/// Of each kind.
const MOST_REMARKS: usize = 3;
/// Of the stray places, some of which may be gone again by the end.
const MOST_PLACES: usize = 64;

/// What a gate has to tell when its command ends.
#[derive(Default)]
pub struct Remarks {
    certain: Mutex<Vec<Remark>>,
    /// For each stray place, the first and the last path that was written there.
    strays: Mutex<BTreeMap<PathBuf, [PathBuf; 2]>>,
    /// The threads of git that have begun to list a new work tree in a host's repository.
    adding_work_trees: Mutex<Vec<u32>>,
}

impl Remarks {
    pub(super) fn add(&self, kind: RemarkKind, path: &Path) {
        let (mut all, new) = (locked(&self.certain), Remark { kind, path: WirePath::new(path) });
        if all.iter().filter(|it| it.kind == kind).count() < MOST_REMARKS && !all.contains(&new) {
            all.push(new);
        }
    }

    /// What the command has removed again is not told.
    pub fn take(&self) -> Vec<Remark> {
        for paths in std::mem::take(&mut *locked(&self.strays)).values() {
            if let Some(path) = paths.iter().find(|it| it.symlink_metadata().is_ok()) {
                self.add(RemarkKind::Strayed, path);
            }
        }
        std::mem::take(&mut locked(&self.certain))
    }
}

impl Call<'_> {
    /// The call has made or written `path`.
    pub(super) fn wrote(&self, path: &Path) {
        let around = &self.gate.surroundings;
        if self.is_shared(path) {
            return;
        }
        let starts_inside = || {
            let folder = self.caller.descriptor(libc::AT_FDCWD).and_then(|it| self.path_of(&it));
            folder.is_ok_and(|it| around.holds(&it))
        };
        let Some(top) = around.stray(path, self.climbs.get() && starts_inside()) else { return };
        let mut strays = locked(&self.gate.remarks.strays);
        if let Some([_, last]) = strays.get_mut(top) {
            path.clone_into(last);
        } else if strays.len() < MOST_PLACES {
            strays.insert(top.to_owned(), [path, path].map(Path::to_owned));
        }
    }

    /// The call has made the folder `path`. For a new work tree, git's first step is to make one in
    /// the repository's `worktrees`.
    pub(super) fn made_folder(&self, path: &Path) {
        self.wrote(path);
        let repository =
            path.parent().filter(|it| it.ends_with("worktrees")).and_then(Path::parent);
        if repository.is_some_and(|it| self.is_shared(it) && it.join("HEAD").exists())
            && self.caller.file("comm").is_ok_and(|name| name == "git\n")
        {
            let mut threads = locked(&self.gate.remarks.adding_work_trees);
            threads.truncate(MOST_PLACES - 1);
            threads.insert(0, self.caller.thread);
        }
    }

    /// The call is about to make `path`. Git's next steps are to make the work tree's folder if that
    /// is missing, and then its `.git`. If either fails, git takes its entry out of the repository.
    pub(super) fn refuse_stray_work_tree(&self, path: &Path, is_folder: bool) -> Result<()> {
        let mut threads = locked(&self.gate.remarks.adding_work_trees);
        let Some(at) = threads.iter().position(|it| *it == self.caller.thread) else {
            return Ok(());
        };
        let (is_pointer, is_shared) = (!is_folder && path.ends_with(".git"), self.is_shared(path));
        let is_refused = !is_shared && (is_folder || is_pointer);
        if is_pointer || is_refused {
            threads.remove(at);
        }
        if !is_refused {
            return Ok(());
        }
        let top = path.parent().filter(|_| is_pointer).unwrap_or(path);
        self.gate.remarks.add(RemarkKind::WorkTreeRefused, top);
        Err(Errno::PERM)
    }

    fn is_shared(&self, path: &Path) -> bool {
        self.gate.surroundings.holds(path) || self.view.is_hosts(path)
    }
}
