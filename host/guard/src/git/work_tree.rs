//! A work tree, and its index as last read.

use std::path::{Path, PathBuf};

use hotcell_fs::Stat;
use hotcell_git::Index;
use rustix::fs::CWD;

use crate::pass::Pass;

/// Enough for a submodule and the repository around it. Work can make any number of huge indexes.
const MOST_KEPT: usize = 2;

/// The indexes that masks asked about last, by git folder and look, latest first.
#[derive(Default)]
pub struct RecentIndexes(Vec<((PathBuf, Option<Stat>), Index)>);

pub struct WorkTree {
    /// Its git folder.
    pub folder: PathBuf,
    /// How the index looked when it was last noticed.
    stat: Option<Stat>,
    /// The same for the other half of a split index.
    shared: Option<(PathBuf, Option<Stat>)>,
    /// Whether masks asked about the index since it changed.
    consulted: bool,
    /// Whether the index is still to be searched for gitlinks.
    unsearched: bool,
}

impl WorkTree {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            stat: None,
            shared: None,
            consulted: false,
            unsearched: false,
        }
    }

    /// Whether a mask may depend on the index.
    pub fn is_consulted(&self) -> bool {
        self.consulted
    }

    /// Whether the index changed since the last call.
    pub fn notice_change(&mut self) -> bool {
        let stat = stat_again(&self.folder.join("index"), self.stat);
        let changed = stat != self.stat
            || self.shared.as_ref().is_some_and(|(file, stat)| stat_again(file, *stat) != *stat);
        if changed {
            self.shared = None;
            (self.stat, self.consulted, self.unsearched) = (stat, false, true);
        }
        changed
    }

    pub fn index<'a>(&mut self, recent: &'a mut RecentIndexes) -> &'a Index {
        self.notice_change();
        self.consulted = true;
        let kept = &mut recent.0;
        let key = (self.folder.clone(), self.stat);
        let found = kept.iter().position(|(other, _)| *other == key).map(|at| kept.remove(at).1);
        kept.retain(|((folder, _), _)| *folder != self.folder);
        kept.truncate(MOST_KEPT - 1);
        kept.insert(0, (key, found.unwrap_or_else(|| Index::read(&self.folder))));
        &kept[0].1
    }

    /// `git status` runs git in every submodule that the index names, even in a skipped folder. So what
    /// its configuration leads to is protected there too.
    pub fn follow_gitlinks(&mut self, top: &Path, pass: &mut Pass) {
        if !std::mem::take(&mut self.unsearched) || !pass.state.search.mounts.writes(top) {
            return;
        }
        let index = Index::read(&self.folder);
        if !index.may_have_gitlinks() {
            return;
        }
        self.shared = index.shared_file().map(|file| (file.clone(), hotcell_fs::stat(&file)));
        let links = index.gitlinks();
        for link in links.into_iter().flatten() {
            let dot_git = hotcell_fs::trace(&top.join(link)).end.join(".git");
            let search = &pass.state.search;
            if search.mounts.writes(&dot_git) && !search.reaches(&dot_git) {
                pass.watch_path(&dot_git);
            }
        }
    }
}

/// The state of `file`, which was `before`. Every call asks this of every index, so one that is
/// unchanged costs a single system call. That call follows symlinks above the file, and is therefore
/// believed only if it finds the very file that was there before, with the same change time.
fn stat_again(file: &Path, before: Option<Stat>) -> Option<Stat> {
    let is_same = |before: &Stat| Stat::at(CWD, file.as_os_str()).is_ok_and(|now| now == *before);
    before.filter(is_same).or_else(|| hotcell_fs::stat(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_indexes_stay_in_memory() {
        let scratch = tempfile::tempdir().unwrap();
        let mut recent = RecentIndexes::default();
        for name in ["a", "b", "c", "b", "b"] {
            WorkTree::new(&scratch.path().join(name)).index(&mut recent);
        }
        let kept = recent.0.iter().map(|((folder, _), _)| folder.file_name().unwrap());
        assert_eq!(kept.collect::<Vec<_>>(), ["b", "c"]);
    }
}
