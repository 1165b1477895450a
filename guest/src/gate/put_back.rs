//! Lets a copy of the workspace be put back over it, though some of its files are read-only covers.
//!
//! An archiver, or a program that copies the cover's own bytes, is told that it succeeded, and writes
//! to a file that nobody keeps. The host's file is never touched, so no safety rests on these
//! guesses. The brain hears of each, and any other write to a cover stays an error.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hotcell_protocol::message::RemarkKind;
use rustix::fs::{self, MemfdFlags, OFlags, StatVfsMountFlags};
use rustix::io::{Errno, Result};

use super::caller::Named;
use super::find::{Found, Handle};
use super::line::locked;
use super::{Answer, Call, DONE};

/// These remove a file and write it anew, and their bytes come from where we cannot see them.
const ARCHIVERS: [&str; 6] = ["tar", "gtar", "bsdtar", "cpio", "bsdcpio", "unzip"];
/// Any other program that has such a file open is taken to unpack it.
const ARCHIVES: [&str; 7] = ["tar", "tgz", "gz", "bz2", "xz", "zst", "zip"];
/// A program that copies a file has few others open.
const MOST_DESCRIPTORS: u64 = 256;
/// Two files of one size count as the same if so many of their first bytes are.
const COMPARED: usize = 1 << 20;
/// Of the files that were skipped. A program is done with each before it begins the next.
const MOST_REMEMBERED: usize = 64;

impl Call<'_> {
    pub(super) fn is_by_archiver(&self) -> bool {
        self.caller.file("comm").is_ok_and(|name| ARCHIVERS.contains(&name.trim_end()))
    }

    /// What the caller gets to write to, if its opening of `file` puts that back.
    pub(super) fn sink_for(&self, path: &Path, file: &Handle) -> Result<Option<OwnedFd>> {
        let is_source = |number| {
            self.descriptor(number).is_ok_and(|(name, source)| {
                let is_archive =
                    name.extension().is_some_and(|it| ARCHIVES.iter().any(|end| it == *end));
                is_archive || self.is_copy((&name, &source), file)
            })
        };
        if !self.is_read_only_cover(path, file)
            || !(self.is_by_archiver() || (0..MOST_DESCRIPTORS).any(is_source))
        {
            return Ok(None);
        }
        self.skip(path);
        fs::memfd_create("skipped", MemfdFlags::CLOEXEC).map(Some)
    }

    /// As [`Self::sink_for`], for an exclusive opening that has failed.
    pub(super) fn create_in_vain(&self, named: &Named) -> Result<OwnedFd> {
        let Ok(Found::At(spot, file)) = self.find(named, false) else { return Err(Errno::EXIST) };
        self.sink_for(&spot.path, &file)?.ok_or(Errno::EXIST)
    }

    /// For a removal that has failed with `cause`.
    pub(super) fn remove_in_vain(&self, named: &Named, cause: Errno) -> Result<Answer> {
        let (path, _) = self.cover_that_refused(named, cause)?;
        self.is_by_archiver().then(|| self.skip(&path)).map(|()| DONE).ok_or(cause)
    }

    /// For a rename that has failed with `cause`, as rsync's of the file that it has just written.
    pub(super) fn rename_in_vain(
        &mut self,
        from: &Named,
        to: &Named,
        cause: Errno,
    ) -> Result<Answer> {
        let (path, cover) = self.cover_that_refused(to, cause)?;
        if !matches!(self.find(from, false), Ok(Found::At(at, new)) if self.is_copy((&at.path, &new), &cover))
        {
            return Err(cause);
        }
        self.remove(from, 0).inspect(|_| self.skip(&path))
    }

    /// Whether the caller has put back the file at `path`, whose mode and times it then sets.
    pub(super) fn has_skipped(&self, path: &Path) -> bool {
        locked(&self.gate.skipped).iter().any(|it| it.0 == self.caller.thread && it.1 == path)
    }

    /// As [`Self::has_skipped`], for a call that names its file by a folder, a path and flags.
    pub(super) fn has_skipped_at(&self, (folder, path, flags): (u64, u64, u64)) -> bool {
        let target = || self.target(&self.caller.path(folder as i32, path)?, flags);
        let has_any = !locked(&self.gate.skipped).is_empty();
        has_any && target().is_ok_and(|(path, _)| self.has_skipped(&path))
    }

    fn skip(&self, path: &Path) {
        let mut skipped = locked(&self.gate.skipped);
        skipped.truncate(MOST_REMEMBERED - 1);
        skipped.push_front((self.caller.thread, path.to_owned()));
        self.gate.remarks.add(RemarkKind::Skipped, path);
    }

    fn cover_that_refused(&self, named: &Named, cause: Errno) -> Result<(PathBuf, Handle)> {
        let is_refusal = matches!(cause, Errno::BUSY | Errno::ROFS | Errno::ACCESS);
        match is_refusal.then(|| self.find(named, false)) {
            Some(Ok(Found::At(spot, file))) if self.is_read_only_cover(&spot.path, &file) => {
                Ok((spot.path, file))
            }
            _ => Err(cause),
        }
    }

    fn is_read_only_cover(&self, path: &Path, file: &Handle) -> bool {
        let is_read_only = || match self.view.substitute(path) {
            Some(substitute) => substitute.is_mask(),
            None => {
                fs::fstatvfs(&file.fd).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY))
            }
        };
        file.is_cover
            && file.kind().is_file()
            && !self.gate.terms.read_only
            && self.gate.surroundings.holds(path)
            && is_read_only()
    }

    fn is_copy(&self, (path, file): (&Path, &Handle), cover: &Handle) -> bool {
        let size = cover.about.stx_size;
        let start = |file: &Handle| {
            let mut bytes = vec![0; COMPARED.min(size as usize)];
            File::from(self.reopen(file, OFlags::CLOEXEC).ok()?)
                .read_exact_at(&mut bytes, 0)
                .ok()?;
            Some(bytes)
        };
        file.kind().is_file()
            // Two private files can have the same notice.
            && !self.is_read_only_cover(path, file)
            && (size > 0 && file.about.stx_size == size)
            && start(file).is_some_and(|bytes| Some(bytes) == start(cover))
    }
}
