//! Removes trees by descriptor, so that no symlink planted meanwhile is followed.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, OFlags, unlinkat};
use rustix::io::Errno;

use crate::{Stat, names_in, open_name, set_mode};

/// Removes a file or a tree, also one with closed folders, as Go's cache and overlayfs make. It is
/// no error if nothing is there. Symlinks are followed only on the way to the last name of `path`.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let removal = Removal { takes_files: true, most_depth: usize::MAX };
    // Without a slash at its end, which would make the kernel follow a symlink there.
    unless_gone(removal.run(CWD, path.components().as_path().as_os_str()))
}

/// What may be removed of a tree. Folders whose modes are in the way are opened up for good.
#[derive(Clone, Copy)]
pub struct Removal {
    /// Without this, the removal fails at the first thing that is no folder.
    pub takes_files: bool,
    /// The removal fails at a folder that lies deeper. Each level takes a descriptor.
    pub most_depth: usize,
}

/// A folder that is being emptied.
struct Level {
    handle: OwnedFd,
    /// Its name in the level above.
    name: OsString,
    left: Vec<OsString>,
}

impl Removal {
    /// Removes `name` in `folder`, with all that it holds.
    pub fn run(self, folder: impl AsFd, name: &OsStr) -> io::Result<()> {
        let mut levels = Vec::from_iter(self.take(folder.as_fd(), name.to_owned(), 0)?);
        while let Some(mut level) = levels.pop() {
            let step = match level.left.pop() {
                Some(name) => {
                    let inner = self.take(level.handle.as_fd(), name, levels.len() + 1);
                    levels.push(level);
                    inner.map(|inner| levels.extend(inner))
                }
                None => {
                    let above = levels.last().map_or(folder.as_fd(), |above| above.handle.as_fd());
                    unlinkat(above, &level.name, AtFlags::REMOVEDIR).map_err(io::Error::from)
                }
            };
            // Somebody else may be removing the tree too.
            unless_gone(step)?;
        }
        Ok(())
    }

    /// Removes what is no folder, and returns a folder to be emptied first.
    fn take(self, above: BorrowedFd, name: OsString, depth: usize) -> io::Result<Option<Level>> {
        let unlinked = if self.takes_files {
            unlinkat(above, &name, AtFlags::empty())
        } else {
            Err(Errno::NOTDIR)
        };
        let Err(cause) = unlinked else { return Ok(None) };
        let handle = open_name(above, &name, OFlags::PATH | OFlags::DIRECTORY)
            .map_err(|error| if error == Errno::NOTDIR { cause } else { error })?;
        if depth >= self.most_depth {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        let mode = Stat::of(&handle)?.mode;
        // Another user's folder may be open to us all the same.
        if mode & 0o700 != 0o700 {
            let _ = set_mode(&handle, mode | 0o700);
        }
        Ok(Some(Level { left: names_in(&handle)?, handle, name }))
    }
}

fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Scratch, errno, obey_modes};

    #[test]
    fn closed_folders_go_and_what_symlinks_lead_to_stays() {
        obey_modes();
        let scratch = Scratch::with(&["tree/a/b/file", "kept/file"]);
        scratch.link("tree/a/link", "../../kept");
        scratch.link("link", "kept");
        for (name, mode) in [("tree/a/b", 0), ("tree/a", 0o500), ("kept", 0o500)] {
            scratch.chmod(name, mode);
        }
        assert_eq!(errno(std::fs::remove_dir_all(scratch.at("tree"))), Some(Errno::ACCESS));
        ["tree", "link/", "gone"].iter().for_each(|it| remove_tree(&scratch.at(it)).unwrap());
        assert_eq!(scratch.names(), ["kept"]);
        assert!(scratch.at("kept/file").exists() && scratch.mode("kept") == 0o500);
    }

    #[test]
    fn a_removal_keeps_to_its_limits() {
        let scratch = Scratch::with(&["a/b/file"]);
        let remove = |takes_files, most_depth| {
            Removal { takes_files, most_depth }.run(&scratch.root, "a".as_ref()).is_ok()
        };
        assert!(!remove(false, 2) && !remove(true, 1));
        std::fs::remove_file(scratch.at("a/b/file")).unwrap();
        assert!(remove(false, 2) && scratch.names().is_empty());
    }
}
