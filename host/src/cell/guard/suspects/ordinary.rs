//! Chooses which of the files with ordinary names are read. A project can have any number of them,
//! and a cell's start must not grow with that.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::cell::guard::git::{Facts, Repositories};
use crate::cell::guard::watch::Sign;

/// A folder with more of them holds data or generated files, and a scan takes none from it.
pub const MOST_IN_A_FOLDER: usize = 256;
/// People keep their secrets near the top, so the deepest files are passed over.
const MOST_READ: usize = 1000;
/// Reading fewer files costs less than reading the index.
const FEW: usize = 16;

/// Leaves out what git tracks, and then what is beyond the limit.
pub fn sift(files: Vec<(PathBuf, Sign)>, repositories: &Repositories) -> BTreeMap<PathBuf, Sign> {
    let mut by_top = BTreeMap::<_, HashMap<_, _>>::new();
    for (number, (file, _)) in files.iter().enumerate() {
        if let Some(top) = repositories.tops_around(file).next() {
            let beneath = file.strip_prefix(top).unwrap_or(file).as_os_str().as_bytes();
            by_top.entry(top.as_os_str()).or_default().insert(beneath, number);
        }
    }
    let mut tracked = BTreeSet::<usize>::new();
    for (top, numbers) in by_top.iter().filter(|(_, numbers)| numbers.len() > FEW) {
        if let Some(facts) = Facts::of(Path::new(top)) {
            facts.tracked(|path| tracked.extend(numbers.get(path)));
        }
    }
    let others = files.into_iter().enumerate().filter(|(number, _)| !tracked.contains(number));
    let mut others: Vec<_> = others.map(|(_, file)| file).collect();
    others.sort_by_cached_key(|(file, _)| file.iter().count());
    others.into_iter().take(MOST_READ).collect()
}
