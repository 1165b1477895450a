//! Reads the names in one folder, with no `stat` for its files.

use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{FileType, RawDir};
use rustix::io::Errno;

use crate::{Stat, is_absence, open_folder};

/// One name in a folder, as it was when the folder was read.
pub struct Entry<'a> {
    /// It is never `.` or `..`.
    pub name: &'a OsStr,
    /// What has the name. A symlink is not followed.
    pub kind: FileType,
    /// The number of its inode.
    pub inode: u64,
}

/// The entries of one folder, in no order. Its buffers serve again for the next folder.
#[derive(Default)]
pub struct Listing {
    names: Vec<u8>,
    entries: Vec<(Range<usize>, FileType, u64)>,
    /// The folder, if [`Listing::read_opened`] read it.
    folder: Option<OwnedFd>,
}

impl Listing {
    /// Replaces the entries by at most `most` of those in `folder`, which was just opened for reading.
    pub fn read(&mut self, folder: impl AsFd, most: usize) -> io::Result<()> {
        self.clear();
        each_entry(folder.as_fd(), most, |entry| {
            let Some(kind) = kind_of(folder.as_fd(), &entry)? else { return Ok(()) };
            let start = self.names.len();
            self.names.extend_from_slice(entry.name.as_bytes());
            self.entries.push((start..self.names.len(), kind, entry.inode));
            Ok(())
        })
    }

    /// Reads all of a folder that the caller tried to open, and keeps the folder open. One that is
    /// gone, or is no folder any more, has no entries.
    pub fn read_opened(&mut self, opened: io::Result<OwnedFd>) -> io::Result<()> {
        self.clear();
        match opened {
            Err(error) if is_absence(&error) => {}
            opened => {
                let folder = opened?;
                self.read(&folder, usize::MAX)?;
                self.folder = Some(folder);
            }
        }
        Ok(())
    }

    /// The folder that [`Self::read_opened`] found, in which to examine or open the entries.
    pub fn folder(&self) -> Option<BorrowedFd<'_>> {
        self.folder.as_ref().map(AsFd::as_fd)
    }

    /// Examines an entry of [`Self::folder`] as it is now.
    pub fn stat(&self, entry: &Entry) -> Option<Stat> {
        Stat::at(self.folder()?, entry.name).ok()
    }

    fn clear(&mut self) {
        self.folder = None;
        self.names.clear();
        self.entries.clear();
    }

    /// What the last reading found.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.entries.iter().map(|(name, kind, inode)| Entry {
            name: OsStr::from_bytes(&self.names[name.clone()]),
            kind: *kind,
            inode: *inode,
        })
    }
}

/// Some file systems do not list kinds. This gives `None` if the name has gone meanwhile.
fn kind_of(folder: BorrowedFd<'_>, entry: &Entry) -> io::Result<Option<FileType>> {
    if entry.kind != FileType::Unknown {
        return Ok(Some(entry.kind));
    }
    match Stat::at(folder, entry.name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        stat => Ok(Some(stat?.kind)),
    }
}

/// The names in `folder`, in no order. A descriptor opened with `O_PATH` will do.
pub fn names_in(folder: impl AsFd) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    each_entry(open_folder(folder, Path::new("."))?.as_fd(), usize::MAX, |entry| {
        names.push(entry.name.to_owned());
        Ok(())
    })?;
    Ok(names)
}

// Not inlined, or its buffer would lie in every frame of a caller that recurses.
#[inline(never)]
fn each_entry(
    folder: BorrowedFd<'_>,
    mut most: usize,
    mut each: impl FnMut(Entry<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = [MaybeUninit::uninit(); 32 << 10];
    let mut entries = RawDir::new(folder, &mut buffer);
    while most > 0
        && let Some(entry) = entries.next()
    {
        let entry = match entry {
            // The folder has been removed.
            Err(Errno::NOENT) => break,
            entry => entry?,
        };
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." {
            each(Entry { name, kind: entry.file_type(), inode: entry.ino() })?;
            most -= 1;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rustix::fs::OFlags;

    use super::*;
    use crate::testing::{Scratch, errno};

    fn listed(folder: impl AsFd, most: usize) -> Vec<(String, FileType)> {
        let mut listing = Listing::default();
        listing.read(folder, most).unwrap();
        let entries = listing.entries().map(|it| (it.name.to_str().unwrap().to_owned(), it.kind));
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries
    }

    #[test]
    fn each_name_has_its_own_kind_up_to_the_limit() {
        let scratch = Scratch::with(&["a/file", "b"]);
        scratch.link("c", "a");
        let top = || open_folder(&scratch.root, "".as_ref()).unwrap();
        let kinds =
            [("a", FileType::Directory), ("b", FileType::RegularFile), ("c", FileType::Symlink)];
        assert_eq!(listed(top(), 3), kinds.map(|(name, kind)| (name.to_owned(), kind)));
        assert_eq!(listed(top(), 2).len(), 2);
    }

    #[test]
    fn a_kind_that_is_not_listed_is_asked_for() {
        let scratch = Scratch::with(&["folder/file"]);
        scratch.link("link", "folder");
        let kind = |name: &str| {
            let entry = Entry { name: name.as_ref(), kind: FileType::Unknown, inode: 0 };
            kind_of(scratch.root.as_fd(), &entry).unwrap()
        };
        let kinds = [Some(FileType::Directory), Some(FileType::Symlink), None];
        assert_eq!(["folder", "link", "gone"].map(kind), kinds);
    }

    #[test]
    fn a_folder_that_was_removed_is_empty_and_a_symlink_is_no_folder() {
        let scratch = Scratch::with(&["folder/file"]);
        scratch.link("link", "folder");
        let handle = |name| crate::open(&scratch.at(name), OFlags::PATH).unwrap();
        assert_eq!(names_in(handle("folder")).unwrap(), ["file"]);
        assert_eq!(errno(names_in(handle("link"))), Some(Errno::NOTDIR));
        let folder = open_folder(&scratch.root, "folder".as_ref()).unwrap();
        std::fs::remove_dir_all(scratch.at("folder")).unwrap();
        assert_eq!(listed(folder, 9), []);
    }
}
