//! How the guard opens the folders that it lists: watched first, and past modes if need be.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

pub use hotcell_fs::{Finds, Listing};
use hotcell_fs::{Threads, Walk};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::watch::Watch;

/// Leaves room below `PATH_MAX` for the names in a folder, and for a longer prefix in the cell.
const LONGEST_PATH: usize = 3500;

/// How folders are read.
#[derive(Clone, Copy)]
pub struct Scan<'a> {
    /// The watch gets each folder before that is read, so that no change falls between the two.
    pub watch: Option<&'a Watch>,
    /// Whether to get past modes that lock the owner out.
    pub force: bool,
}

/// Given a folder and its listing, adds to what is picked, and to the folders to enter.
pub trait Sift: Fn(&Path, &Listing, &mut Vec<PathBuf>, &mut Vec<PathBuf>) + Sync {}
impl<T: Fn(&Path, &Listing, &mut Vec<PathBuf>, &mut Vec<PathBuf>) + Sync> Sift for T {}

impl Scan<'_> {
    /// A folder that is gone, or is no folder any more, has no entries.
    pub fn list(&self, folder: &Path, listing: &mut Listing) -> io::Result<()> {
        listing.read_opened(self.open(folder))
    }

    pub fn walk(&self, root: &Path, sift: impl Sift) -> Finds {
        self.walk_sparing(0, root, sift)
    }

    /// As [`Self::walk`], but its threads leave this many `cores` to others.
    pub fn walk_sparing(&self, cores: usize, root: &Path, sift: impl Sift) -> Finds {
        let walk =
            Walk { open: |folder: &Path| self.open(folder), threads: Threads::Sparing(cores) };
        walk.run(root, |folder, listing, picked, enter| {
            sift(folder, listing, picked, enter);
            Ok(())
        })
    }

    pub fn open(&self, folder: &Path) -> io::Result<OwnedFd> {
        if folder.as_os_str().len() > LONGEST_PATH {
            return Err(Errno::NAMETOOLONG.into());
        }
        let open = || {
            let handle = hotcell_fs::open(folder, OFlags::RDONLY | OFlags::DIRECTORY)?;
            self.watch.map_or(Ok(()), |watch| watch.add(handle.as_fd(), folder))?;
            Ok(handle)
        };
        if self.force { hotcell_fs::forced(folder, open) } else { open() }
    }
}
