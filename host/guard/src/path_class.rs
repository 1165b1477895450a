//! Classifies paths for those who copy or restore a workspace: which may go to a cell's copy, and
//! which may be written back.

use std::path::{Path, PathBuf};

use hotcell_protocol::message::NodeKind;

use super::Guard;
use super::rulings::{Class, Classifier};

/// How the guard treats a path, from the least strict to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathClass {
    /// The path is neither private nor protected.
    Open,
    /// The name is private, but the path is a symlink or a file whose bytes the cell knows.
    Known,
    /// The cell may read the path, and each change to it is judged.
    Protected,
    /// The path is private. A copy gets an empty file or folder of that name.
    Withheld,
    /// The path lies in a private folder. A copy gets nothing.
    Unseen,
}

impl Guard {
    /// The class of something of this `kind` at `path`, as of the last refresh.
    pub fn classify(&self, path: &Path, kind: &NodeKind) -> PathClass {
        let (masks, protected) = (&self.enforcers.masks, &self.enforcers.protected);
        let search = &self.state.search;
        let is_dir = *kind == NodeKind::Folder;
        let is_private = |at: &Path, is_dir| {
            masks.hidden().contains_key(at)
                || masks.is_named(at)
                || search.private(at, is_dir).is_some()
                // The masks have only what the last host scan found of these.
                || search.private_by_host_rule(at)
        };
        if path.ancestors().skip(1).any(|above| is_private(above, true)) {
            return PathClass::Unseen;
        }
        let private = is_private(path, is_dir);
        if private && !matches!(kind, NodeKind::Symlink(_)) && !masks.is_readable(path) {
            return PathClass::Withheld;
        }
        let class = Classifier { enforcers: &self.enforcers, search }
            .of(path, matches!(kind, NodeKind::Symlink(_)));
        let is_protected = match is_dir {
            true => protected.holding(path, true, search).is_some(),
            false => !matches!(class, Class::Free | Class::Private),
        };
        if is_protected || !search.mounts.writes(path) {
            PathClass::Protected
        } else if private || masks.leads_to_one(path, search) {
            PathClass::Known
        } else {
            PathClass::Open
        }
    }

    /// The host paths that have a mask on them.
    pub fn masked(&self) -> impl Iterator<Item = &PathBuf> {
        self.enforcers.masks.hidden().keys()
    }
}
