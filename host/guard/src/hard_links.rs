//! Knows the private and protected files by their inodes, for the hard links that the person makes
//! while a cell runs.
//!
//! A new name in a folder that is searched is known by its inode. For one elsewhere, as in
//! `node_modules`, the file has a watch of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use hotcell_fs::Stat;

/// Below this many inodes, those of the files that are gone are not worth a sweep.
const FEW: usize = 1024;

#[derive(Default)]
pub struct HardLinks {
    /// The names under which each was covered. A name may lead to another file by now.
    names: BTreeMap<u64, BTreeSet<PathBuf>>,
    after_last_sweep: usize,
}

impl HardLinks {
    /// The `file` at `path` is private or protected.
    pub fn note(&mut self, path: &Path, file: &Stat) {
        self.names.entry(file.identity.inode).or_default().insert(path.to_owned());
        if self.names.len() > FEW + 2 * self.after_last_sweep {
            self.names.retain(|&inode, names| {
                names
                    .retain(|it| hotcell_fs::stat(it).is_some_and(|it| it.identity.inode == inode));
                !names.is_empty()
            });
            self.after_last_sweep = self.names.len();
        }
    }

    pub fn may_have(&self, inode: u64) -> bool {
        self.names.contains_key(&inode)
    }

    /// The known names of `file`, if `path` is a new one.
    pub fn older_names(&self, path: &Path, file: &Stat) -> Vec<PathBuf> {
        let known = self.names.get(&file.identity.inode).filter(|names| !names.contains(path));
        let still_is =
            |name: &&PathBuf| hotcell_fs::stat(name).is_some_and(|it| it.identity == file.identity);
        known.into_iter().flatten().filter(still_is).cloned().collect()
    }
}
