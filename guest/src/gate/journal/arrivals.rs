//! Finds the folders that stay noted although they lie in a left-out one: a repository, and what
//! any work of the workspace has moved there.

use std::os::fd::OwnedFd;
use std::path::Path;

use hotcell_fs::{Identity, Roll, Stat};
use hotcell_protocol::message::journal::{ARRIVALS, Author};
use rustix::fs::{CWD, Mode, OFlags, openat};

use super::began;

/// Has every gate note what lies beneath `path` from now on. A file's folder stands for it.
pub fn remember(drafts: &OwnedFd, path: &Path) {
    let folder = path.ancestors().take(2).find_map(folder_at);
    if let Some((folder, roll)) = folder.zip(roll(drafts, OFlags::RDWR)) {
        let _ = roll.add(folder);
    }
}

/// Whether the folder at `path` is of either kind. `None` if no folder is there.
pub fn stays_noted(drafts: &OwnedFd, path: &Path, author: Author) -> Option<bool> {
    let folder = folder_at(path)?;
    // A build loses nothing with the repositories that it clones by itself.
    let git = Stat::at(CWD, path.join(".git").as_os_str());
    Some(
        git.is_ok_and(|git| git.identity.born < Some(began(author)))
            || roll(drafts, OFlags::RDONLY).is_some_and(|roll| roll.has(folder)),
    )
}

fn folder_at(path: &Path) -> Option<Identity> {
    Stat::at(CWD, path.as_os_str()).ok().filter(|it| it.kind.is_dir()).map(|it| it.identity)
}

fn roll(drafts: &OwnedFd, access: OFlags) -> Option<Roll> {
    let flags = access | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat(drafts, ARRIVALS, flags, Mode::empty()).ok().map(|file| Roll(file.into()))
}
