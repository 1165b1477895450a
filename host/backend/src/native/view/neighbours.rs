//! The mount points that other cells have in this workspace's lasting folders.
//!
//! To a cell without that mount, a mount point is a plain folder, and removing
//! it would detach the other cell's mount. So cells list their mount points in
//! one file, each ended by a NUL. Every cell holds a shared lock on it, and one
//! that finds itself alone starts the list afresh, and removes the points that are no longer used.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, OFlags, statat, unlinkat};

use super::layout::{Entry, Layout};

pub struct Neighbours {
    list: File,
    /// How much of the list was dealt with.
    read: u64,
    /// Guest and host paths of listed points that their cell has not made yet.
    awaited: Vec<(PathBuf, PathBuf)>,
    known: BTreeSet<PathBuf>,
}

impl Neighbours {
    pub fn join(list: &Path, layout: &Layout) -> io::Result<Self> {
        let list = File::options().read(true).append(true).create(true).mode(0o600).open(list)?;
        let in_lasting = |guest: &&Path| {
            matches!(guest.parent().and_then(|at| layout.cover(at)), Some((Entry::Lasting(_), _)))
        };
        let guests = layout.entries().map(|(guest, _)| guest);
        let own: BTreeSet<_> = guests.filter(in_lasting).map(Path::to_owned).collect();

        if list.try_lock().is_ok()
            && let (listed, _) = read_from(&list, 0)?
            && listed != own
        {
            for point in listed.difference(&own) {
                if let Some((Entry::Lasting(kept), rest)) = layout.cover(point) {
                    remove_if_empty(&kept.join(rest));
                }
            }
            list.set_len(0)?;
        }
        list.lock_shared()?;
        let mut added = Vec::new();
        for point in own.difference(&read_from(&list, 0)?.0) {
            added.extend(point.as_os_str().as_bytes());
            added.push(0);
        }
        (&list).write_all(&added)?;
        Ok(Self { list, read: 0, awaited: Vec::new(), known: own })
    }

    /// Lists a mount that this cell gets while it runs.
    pub fn add(&mut self, point: &Path, layout: &Layout) -> io::Result<()> {
        let is_in_lasting = matches!(layout.cover(point), Some((Entry::Lasting(_), _)));
        if is_in_lasting && self.known.insert(point.to_owned()) {
            (&self.list).write_all(&[point.as_os_str().as_bytes(), &[0]].concat())?;
        }
        Ok(())
    }

    /// The others' mount points that this cell can reach, each returned once.
    pub fn news(&mut self, layout: &Layout) -> Vec<PathBuf> {
        let (points, end) =
            read_from(&self.list, self.read).unwrap_or((BTreeSet::new(), self.read));
        self.read = end;
        for point in points {
            if let Some((Entry::Lasting(kept), rest)) = layout.cover(&point)
                && self.known.insert(point.clone())
            {
                self.awaited.push((point.clone(), kept.join(rest)));
            }
        }
        let made = self.awaited.extract_if(.., |(_, host)| exists_without_symlinks(host));
        made.map(|(guest, _)| guest).collect()
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.list.as_fd()
    }

    pub fn release(&self) {
        let _ = self.list.unlock();
    }
}

/// The whole entries from `offset` on, and the offset after them.
fn read_from(list: &File, offset: u64) -> io::Result<(BTreeSet<PathBuf>, u64)> {
    let mut bytes = vec![0; list.metadata()?.len().saturating_sub(offset) as usize];
    list.read_exact_at(&mut bytes, offset)?;
    let whole = bytes.iter().rposition(|&byte| byte == 0).map_or(0, |last| last + 1);
    let entries = bytes[..whole].split(|&byte| byte == 0).filter(|entry| !entry.is_empty());
    Ok((entries.map(|entry| OsStr::from_bytes(entry).into()).collect(), offset + whole as u64))
}

fn exists_without_symlinks(path: &Path) -> bool {
    hotcell_fs::open(path, OFlags::PATH).is_ok()
}

/// Left in place, it would pass for what was mounted there: an empty file, or a folder that takes writes.
fn remove_if_empty(point: &Path) -> Option<()> {
    let parent = hotcell_fs::open(point.parent()?, OFlags::PATH | OFlags::DIRECTORY);
    let (parent, name) = (parent.ok()?, point.file_name()?);
    let about = statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    let is_hollow = FileType::from_raw_mode(about.st_mode).is_file() && about.st_size == 0;
    unlinkat(&parent, name, if is_hollow { AtFlags::empty() } else { AtFlags::REMOVEDIR }).ok()
}
