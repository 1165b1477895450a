//! Describes a path for a note, or finds that the brain must.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use hotcell_protocol::message::journal::{LARGEST_NOTED, Look, Sight};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::fs::{Statx, StatxAttributes};
use rustix::io::Errno;

use super::Scribe;
use super::book::Book;
use super::places::{Place, wire};
use crate::gate::find::{ABOUT, claim_on, examine};
use crate::gate::line::locked;

/// A file that is closed over and over, such as a log, has no more bytes in its `After`s.
const MOST_AFTER_BYTES: u64 = 2 << 20;
const MOST_FOLDERS: usize = 4096;

/// What the cell has at a path.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub about: Option<Statx>,
    /// Whether the host may have something else there, so that only the brain can describe it.
    pub is_for_brain: bool,
    /// Whether work is known to be allowed the file's content.
    pub is_readable: bool,
}

impl Seen {
    pub fn file(&self) -> Option<&Statx> {
        self.about.as_ref().filter(|about| kind_of(about).is_file())
    }

    pub fn is_folder(&self) -> bool {
        self.about.is_some_and(|about| kind_of(&about).is_dir())
    }
}

impl Scribe<'_> {
    pub(super) fn see(&self, guest: &Path) -> Seen {
        let found = fs::statx(CWD, guest, AtFlags::SYMLINK_NOFOLLOW, ABOUT);
        let is_unknown = match &found {
            Ok(about) => about.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
            Err(cause) => !matches!(*cause, Errno::NOENT | Errno::NOTDIR),
        };
        let seen = Seen { about: found.ok(), ..Seen::default() };
        Seen { is_for_brain: is_unknown || self.is_guarded(guest, seen.is_folder()), ..seen }
    }

    /// A protected folder has no draft, and is the host's own. No note has the workspace's folder.
    pub(super) fn is_guarded(&self, guest: &Path, is_folder: bool) -> bool {
        let interest = self.view.interest(guest);
        let is_brains = match is_folder {
            true => interest.is_private || self.view.is_workspace(guest),
            false => interest.is_guarded,
        };
        is_brains || self.view.substitute(guest).is_some()
    }

    /// `None` if the brain must describe it.
    pub(super) fn sight(&self, place: &Place, seen: &Seen, with_bytes: bool) -> Option<Sight> {
        if seen.is_for_brain {
            return None;
        }
        let Some(about) = &seen.about else { return Some(Sight::Nothing) };
        let (mode, look) = state_of(about);
        Some(match kind_of(about) {
            FileType::RegularFile if with_bytes => Sight::File {
                mode,
                look,
                bytes: Some(self.bytes(&place.guest, about, seen.is_readable)?),
            },
            FileType::RegularFile => Sight::File { mode, look, bytes: None },
            FileType::Directory if place.is_left_out => Sight::LeftOut,
            FileType::Directory => Sight::Folder(mode),
            FileType::Symlink => {
                Sight::Symlink(wire(fs::readlink(&place.guest, Vec::new()).ok()?.as_bytes()))
            }
            _ => Sight::Special,
        })
    }

    /// Notes that the author has left `place` as it is `seen`.
    pub(super) fn note_after(&self, book: &mut Book, place: &Place, seen: &Seen) {
        let record = book.records.entry(place.path.clone()).or_default();
        let size = seen.file().map(|file| file.stx_size).filter(|size| {
            record.existed && *size <= LARGEST_NOTED && record.noted_bytes < MOST_AFTER_BYTES
        });
        record.noted_bytes += size.unwrap_or(0);
        (record.left, record.is_changed) = (seen.file().map(state_of), false);
        if seen.about.is_none() && !record.existed && record.calls == 0 {
            book.records.remove(&place.path);
        }
        match self.sight(place, seen, size.is_some()) {
            Some(sight) => book.stage_after(&place.path, sight),
            None => book.leave_to_brain(&place.path),
        }
    }

    /// What the file holds, if it is small, work may read it, and it stays as `about` says.
    fn bytes(&self, guest: &Path, about: &Statx, is_readable: bool) -> Option<Vec<u8>> {
        if about.stx_size == 0 {
            return Some(Vec::new());
        }
        if about.stx_size > LARGEST_NOTED || !(is_readable || self.may_read(guest, about)) {
            return None;
        }
        let flags = OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = fs::openat2(CWD, guest, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()?;
        let (mut file, mut bytes) = (File::from(file), vec![0; about.stx_size as usize]);
        file.read_exact(&mut bytes).ok()?;
        let now = examine(&file).ok()?;
        (claim_on(&now) == claim_on(about) && state_of(&now) == state_of(about)).then_some(bytes)
    }

    /// Work's own changes renew a folder's change time. So each folder is looked at on the way to
    /// its first file, and that time counts for as long as the folder keeps its path.
    fn may_read(&self, guest: &Path, about: &Statx) -> bool {
        let interest = self.view.interest(guest);
        let mut folders = locked(&self.gate.journal.folders);
        if folders.len() >= MOST_FOLDERS {
            folders.clear();
        }
        for folder in guest.ancestors().take(interest.depth).skip(1) {
            if !folders.contains_key(folder)
                && let Ok(first) = fs::statx(CWD, folder, AtFlags::SYMLINK_NOFOLLOW, ABOUT)
            {
                folders.insert(folder.to_owned(), first);
            }
        }
        let has_stayed = |folder: &Path, now: &Statx| {
            let first = folders.get(folder).filter(|first| claim_on(first) == claim_on(now));
            first.is_some_and(|first| self.line.was_judged(first))
        };
        !self.line.must_judge(guest, about, interest, has_stayed)
    }
}

/// The permission bits and the look.
pub fn state_of(about: &Statx) -> (u32, Look) {
    let nanoseconds = |(seconds, rest): (i64, u32)| {
        seconds.saturating_mul(1_000_000_000).saturating_add(rest.into())
    };
    let [born, modified] =
        [claim_on(about).born, (about.stx_mtime.tv_sec, about.stx_mtime.tv_nsec)].map(nanoseconds);
    let look = Look { inode: about.stx_ino, born, size: about.stx_size, modified };
    (u32::from(about.stx_mode) & 0o7777, look)
}

fn kind_of(about: &Statx) -> FileType {
    FileType::from_raw_mode(about.stx_mode.into())
}
