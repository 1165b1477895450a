//! Finds the programs outside the cells that have a file open for writing, such as a dev server
//! that a person has started.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// `files` has the paths of a plan by their absolute ones. Returns those that some process of this
/// user writes to, each with that process's number.
pub fn writers<'a>(files: &HashMap<PathBuf, &'a Path>) -> BTreeMap<&'a Path, u32> {
    let mut found = BTreeMap::new();
    let processes = (!files.is_empty()).then(|| fs::read_dir("/proc").ok()).flatten();
    for process in processes.into_iter().flatten().flatten() {
        let Some(id) = process.file_name().to_str().and_then(|it| it.parse().ok()) else {
            continue;
        };
        for open in fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten() {
            // The link's own mode says how the file was opened.
            if let Ok(target) = fs::read_link(open.path())
                && let Some(path) = files.get(&target)
                && open.metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0)
                && is_same_file(&open.path(), &target)
            {
                found.insert(*path, id);
            }
        }
    }
    found
}

/// A process in a container may have another file under the same path.
fn is_same_file(link: &Path, file: &Path) -> bool {
    let identity = |path| rustix::fs::stat(path).ok().map(|it| (it.st_dev, it.st_ino));
    identity(link).is_some_and(|it| Some(it) == identity(file))
}
