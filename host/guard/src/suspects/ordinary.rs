//! Finds the secrets among the files with ordinary names. A project can have any number of those,
//! and a cell's start must not grow with that, so only some are read.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use hotcell_credentials::{Suspicion, Verdict};
use hotcell_fs::Stat;
use hotcell_git::tracked;
use rustix::fs::CWD;

use crate::git::Repositories;
use crate::watch::Trigger;

/// A folder with more of them holds data, and a scan takes none from it.
pub const MOST_IN_A_FOLDER: usize = 4096;
/// One with more that git does not track holds generated files, and comes last.
const CROWD: usize = 100;
const MOST_READ: usize = 500;
const MOST_BYTES: usize = 2 << 20;
/// How many tracked files are asked for their size, to tell whether they have changed.
const MOST_COMPARED: usize = 5000;
/// Reading fewer files costs less than reading the index.
const FEW: usize = 16;

/// Those of `files` that seem to hold a credential. The files of one folder stand together.
pub fn sift(
    files: &[(PathBuf, Trigger)],
    repositories: &Repositories,
    mut read: impl FnMut(&Path, u64) -> io::Result<Vec<u8>>,
) -> BTreeMap<PathBuf, Trigger> {
    let folders: Vec<_> = files.chunk_by(|a, b| folder_of(&a.0) == folder_of(&b.0)).collect();
    let sizes = tracked_sizes(&folders, repositories);
    let size_of = |file: &Path| sizes.get(file.as_os_str()).copied();
    let mut folders = folders;
    // People keep their secrets near the top.
    folders.sort_by_cached_key(|files| {
        let untracked = files.iter().filter(|(file, _)| size_of(file).is_none()).count();
        (untracked > CROWD, files[0].0.iter().count())
    });

    let (mut compared, mut bytes) = (0, 0);
    let is_new = |(file, _): &&(PathBuf, Trigger)| {
        size_of(file).is_none_or(|size| {
            compared += 1;
            compared <= MOST_COMPARED
                && Stat::at(CWD, file.as_os_str()).is_ok_and(|stat| stat.size != u64::from(size))
        })
    };
    let mut found = BTreeMap::new();
    for (file, trigger) in folders.into_iter().flatten().filter(is_new).take(MOST_READ) {
        let Some(suspicion) = Suspicion::at(file) else { continue };
        let content = read(file, suspicion.largest());
        if suspicion.examine(&content, &[]) != Verdict::Open {
            found.insert(file.clone(), *trigger);
        }
        bytes += content.map_or(0, |content| content.len());
        if bytes > MOST_BYTES {
            break;
        }
    }
    found
}

fn folder_of(file: &Path) -> &[u8] {
    let bytes = file.as_os_str().as_encoded_bytes();
    &bytes[..memchr::memrchr(b'/', bytes).unwrap_or(0)]
}

/// The sizes that git knows of the files in `folders`, from one pass over each index.
fn tracked_sizes<'a>(
    folders: &[&'a [(PathBuf, Trigger)]],
    repositories: &'a Repositories,
) -> HashMap<&'a OsStr, u32> {
    let mut by_top = BTreeMap::<&OsStr, HashMap<_, _>>::new();
    for files in folders {
        let Some(top) = repositories.tops_around(&files[0].0).next() else { continue };
        let whole = files.iter().map(|(file, _)| file.as_os_str());
        let by_rest = whole.map(|it| (&it.as_encoded_bytes()[top.as_os_str().len() + 1..], it));
        by_top.entry(top.as_os_str()).or_default().extend(by_rest);
    }
    let mut sizes = HashMap::new();
    for (top, files) in by_top.iter().filter(|(_, files)| files.len() > FEW) {
        tracked::sizes(Path::new(top), |path, size| {
            sizes.extend(files.get(path).map(|whole| (*whole, size)));
        });
    }
    sizes
}
