//! Copying and removing by descriptors, so that no symlink that work plants is followed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use hotcell_fs::{Removal, Stat, names_in};
use rustix::fs::{FileType, Mode, OFlags};

/// Bounds the descriptors and the stack that a tree can make us use.
const DEEPEST: usize = 128;

/// A name in an open folder.
#[derive(Clone, Copy)]
pub struct Spot<'a> {
    pub folder: BorrowedFd<'a>,
    pub name: &'a OsStr,
}

impl<'a> Spot<'a> {
    pub fn new(folder: &'a OwnedFd, name: &'a (impl AsRef<OsStr> + ?Sized)) -> Self {
        Self { folder: folder.as_fd(), name: name.as_ref() }
    }

    pub fn handle(self) -> io::Result<OwnedFd> {
        Ok(hotcell_fs::open_name(self.folder, self.name, OFlags::PATH)?)
    }

    pub fn create(self, mode: u32) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(self.folder, self.name, flags, Mode::RUSR | Mode::WUSR)?;
        rustix::fs::fchmod(&file, Mode::from_raw_mode(mode & 0o777))?;
        Ok(file.into())
    }

    /// Replaces what is at `to`.
    pub fn rename_over(self, to: Spot<'_>) -> io::Result<()> {
        Ok(rustix::fs::renameat(self.folder, self.name, to.folder, to.name)?)
    }

    /// Fails if something is at `to`.
    pub fn rename(self, to: Spot<'_>) -> io::Result<()> {
        Ok(hotcell_fs::rename_to_free(self.folder, self.name, to.folder, to.name)?)
    }

    /// Copies at most `budget` bytes, and takes them from it.
    pub fn copy(self, to: Spot<'_>, budget: &mut u64) -> io::Result<()> {
        self.copy_within(to, budget, DEEPEST)
    }

    fn copy_within(self, to: Spot<'_>, budget: &mut u64, depth: usize) -> io::Result<()> {
        let (handle, stat) = self.unlocked()?;
        match stat.kind {
            FileType::RegularFile => {
                let left_after = |size| budget.checked_sub(size).ok_or(io::ErrorKind::FileTooLarge);
                left_after(stat.size)?;
                // It may still be growing.
                let mut source = hotcell_fs::reopen(handle)?.take(budget.saturating_add(1));
                let mut copy = to.create(stat.mode | 0o400)?;
                *budget = left_after(io::copy(&mut source, &mut copy)?)?;
                copy.sync_data()
            }
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(&handle, "", Vec::new())?;
                Ok(rustix::fs::symlinkat(&*target, to.folder, to.name)?)
            }
            FileType::Directory => {
                let depth = depth.checked_sub(1).ok_or(io::ErrorKind::InvalidFilename)?;
                rustix::fs::mkdirat(to.folder, to.name, Mode::from_raw_mode(stat.mode | 0o700))?;
                let copy = to.handle()?;
                names_in(&handle)?.iter().try_for_each(|name| {
                    unless_gone(Spot::new(&handle, name).copy_within(
                        Spot::new(&copy, name),
                        budget,
                        depth,
                    ))
                })
            }
            kind => Ok(rustix::fs::mknodat(
                to.folder,
                to.name,
                kind,
                Mode::from_raw_mode(stat.mode),
                0,
            )?),
        }
    }

    pub fn remove(self) -> io::Result<()> {
        Removal { takes_files: true, most_depth: DEEPEST }.run(self.folder, self.name)
    }

    fn unlocked(self) -> io::Result<(OwnedFd, Stat)> {
        let handle = self.handle()?;
        let stat = Stat::of(&handle)?;
        let needed = if stat.kind.is_dir() { 0o700 } else { 0o400 };
        if stat.mode & needed != needed {
            hotcell_fs::set_mode(&handle, stat.mode | needed)?;
        }
        Ok((handle, stat))
    }
}

/// Work may be removing the tree that we walk.
fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Runs `operation` on `path` as a name in its open folder, whatever the modes on the way.
pub fn at<T>(path: &Path, operation: impl Fn(Spot<'_>) -> io::Result<T>) -> io::Result<T> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    hotcell_fs::forced(path, || {
        operation(Spot::new(&hotcell_fs::open(parent, OFlags::PATH | OFlags::DIRECTORY)?, name))
    })
}
