//! Which host paths a cell sees, and under which names.

use std::path::{Path, PathBuf};

use hotcell_policy::Exposed;

/// The trees that are mounted in a cell, which translate between the host's paths and the cell's.
#[derive(Clone)]
pub struct MountMap {
    pub workspace: PathBuf,
    /// Its git folder, if that is outside.
    pub outer_git: Option<PathBuf>,
    pub trees: Vec<Exposed>,
}

impl MountMap {
    /// Every name that `host` has in the cell.
    pub fn guests<'a>(&'a self, host: &'a Path) -> impl Iterator<Item = PathBuf> {
        self.ways_to(host).map(|(_, guest)| guest)
    }

    pub fn sees(&self, host: &Path) -> bool {
        self.ways_to(host).next().is_some()
    }

    /// Whether the cell's writes there reach the host.
    pub fn writes(&self, host: &Path) -> bool {
        self.ways_to(host).any(|(tree, _)| tree.writable)
    }

    /// The trees that are `host` or lie beneath it.
    pub fn trees_within<'a>(&'a self, host: &'a Path) -> impl Iterator<Item = &'a Exposed> {
        self.trees.iter().filter(move |tree| within(&tree.host, host))
    }

    pub fn host(&self, guest: &Path) -> Option<PathBuf> {
        let tree = self.tree_at(guest)?;
        Some(moved(guest, &tree.guest, &tree.host))
    }

    /// `host` from the workspace, if it lies beneath that.
    pub fn relative<'a>(&self, host: &'a Path) -> Option<&'a Path> {
        host.strip_prefix(&self.workspace).ok().filter(|rest| !rest.as_os_str().is_empty())
    }

    /// `host` as notes name it.
    pub fn shown(&self, host: &Path) -> String {
        hotcell_text::escaped_path(self.relative(host).unwrap_or(host))
    }

    fn ways_to<'a>(&'a self, host: &'a Path) -> impl Iterator<Item = (&'a Exposed, PathBuf)> {
        self.trees.iter().filter(move |tree| within(host, &tree.host)).filter_map(move |tree| {
            let guest = moved(host, &tree.host, &tree.guest);
            // Another tree may be mounted over that place.
            (self.tree_at(&guest)?.guest == tree.guest).then_some((tree, guest))
        })
    }

    pub fn tree_at(&self, guest: &Path) -> Option<&Exposed> {
        let above = self.trees.iter().filter(|tree| within(guest, &tree.guest));
        above.max_by_key(|tree| tree.guest.as_os_str().len())
    }
}

/// `Path::starts_with`, which is slow to say no, for paths in normal form.
fn within(path: &Path, folder: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(folder.as_os_str().as_encoded_bytes())
        && path.starts_with(folder)
}

fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    to.components().chain(path.components().skip(from.components().count())).collect()
}
