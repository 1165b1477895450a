//! Keeps open the folders that the last walk went through, so that the next walk need not start at
//! the top.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// For one batch of mounts. It has only folders above the last target, which no mount of that
/// batch has covered since they were opened, and each is pinned where work could move it.
#[derive(Default)]
pub struct WalkCache(Vec<(PathBuf, Rc<OwnedFd>)>);

impl WalkCache {
    /// The deepest of its folders that lies above `target`. The deeper ones are forgotten.
    pub(super) fn resume(&mut self, target: &Path) -> Option<(PathBuf, Rc<OwnedFd>)> {
        let is_above = |folder: &Path| target.parent().is_some_and(|it| it.starts_with(folder));
        while self.0.pop_if(|(folder, _)| !is_above(folder)).is_some() {}
        self.0.last().cloned()
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        self.0.last().is_some_and(|(last, _)| last == path)
    }

    pub(super) fn extend(&mut self, path: &Path, folder: &Rc<OwnedFd>) {
        self.0.push((path.to_owned(), folder.clone()));
    }
}
