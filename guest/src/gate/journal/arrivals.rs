//! Finds the folders that stay noted although they lie in a left-out one: a repository, and what
//! any work of the workspace has moved there.
//!
//! The second kind is known by its identity, which follows each rename and ends with the folder.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use hotcell_protocol::message::journal::{ARRIVALS, ARRIVALS_IN_A_ROW, Author, arrivals_row};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Statx, openat, statx};

use super::sights::state_of;
use crate::gate::find::ABOUT;

type Row = [[u8; 16]; ARRIVALS_IN_A_ROW];

/// Has every gate note what lies beneath `path` from now on. A file's folder stands for it.
pub fn remember(drafts: &OwnedFd, path: &Path) {
    let Some(folder) = path.ancestors().take(2).find_map(folder_at) else { return };
    if let Some((file, mut row)) = row_of(drafts, &folder, OFlags::RDWR)
        && !row.contains(&identity(&folder))
    {
        row.rotate_right(1);
        row[0] = identity(&folder);
        let _ = file.write_all_at(row.as_flattened(), arrivals_row(folder.stx_ino));
    }
}

/// Whether the folder at `path` is of either kind. `None` if no folder is there.
pub fn stays_noted(drafts: &OwnedFd, path: &Path, author: Author) -> Option<bool> {
    let folder = folder_at(path)?;
    // A build loses nothing with the repositories that it clones by itself.
    let is_older = |git: Statx| state_of(&git).1.born / 1000 < author as i64;
    let has_arrived = |(_, row): (File, Row)| row.contains(&identity(&folder));
    Some(
        about(&path.join(".git")).is_some_and(is_older)
            || row_of(drafts, &folder, OFlags::RDONLY).is_some_and(has_arrived),
    )
}

fn about(path: &Path) -> Option<Statx> {
    statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, ABOUT).ok()
}

fn folder_at(path: &Path) -> Option<Statx> {
    about(path).filter(|it| FileType::from_raw_mode(it.stx_mode.into()).is_dir())
}

fn identity(folder: &Statx) -> [u8; 16] {
    let born = state_of(folder).1.born as u64;
    (u128::from(born) << 64 | u128::from(folder.stx_ino)).to_le_bytes()
}

fn row_of(drafts: &OwnedFd, folder: &Statx, access: OFlags) -> Option<(File, Row)> {
    let flags = access | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = File::from(openat(drafts, ARRIVALS, flags, Mode::empty()).ok()?);
    let mut row = Row::default();
    file.read_at(row.as_flattened_mut(), arrivals_row(folder.stx_ino)).ok()?;
    Some((file, row))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn version_1_knows_a_folder_under_any_name() {
        let top = tempfile::tempdir().unwrap();
        let (drafts, at) = (File::open(&top).unwrap().into(), |name| top.path().join(name));
        File::create(at("arrivals-v1")).unwrap();
        ["a", "b"].iter().for_each(|name| fs::create_dir(at(name)).unwrap());
        remember(&drafts, &at("a"));
        fs::rename(at("a"), at("c")).unwrap();
        let found = ["a", "b", "c"].map(|name| stays_noted(&drafts, &at(name), 1));
        assert_eq!(found, [None, Some(false), Some(true)]);

        let (stored, folder) = (fs::read(at("arrivals-v1")).unwrap(), about(&at("c")).unwrap());
        let entry = [folder.stx_ino.to_le_bytes(), state_of(&folder).1.born.to_le_bytes()];
        assert_eq!(stored[folder.stx_ino as usize % 509 * 128..][..16], *entry.as_flattened());
    }
}
