//! Where a cell's changes to copy-on-write mounts are kept.
//!
//! Two overlays on one upper folder corrupt each other. So the uppers come in
//! numbered slots, and a cell holds a lock on the first free one for its life.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_fs::remove_tree;
use hotcell_places::make_private_folder;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::Source;
use hotcell_text::{escaped_path, hex};
use sha2::{Digest, Sha256};

use super::stale::{drop_stale, is_opaque};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// A file in each slot in use, with the id of the boot that wrote the slot.
const STAMP: &str = "boot";
/// Beside the slots: what the kernel left in the work folders of earlier cells.
pub const TRASH: &str = "spent";

pub struct Slot {
    folder: PathBuf,
    lock: File,
    trash: PathBuf,
    /// The free slots after this one that cells have used, until they are cleared.
    spares: Vec<Slot>,
}

impl Slot {
    /// Takes the first free slot in `slots`, and holds the free ones after it.
    pub fn take(slots: &Path, trash: &Path) -> Result<Self> {
        let mut folders = (0u32..).map(|number| slots.join(number.to_string()));
        let mut slot = loop {
            let folder = folders.next().context("every slot for overlays is taken")?;
            make_private_folder(&folder)?;
            if let Some(slot) = Self::lock(folder, trash)? {
                break slot;
            }
        };
        slot.forget_earlier_boots()
            .with_context(|| format!("cannot prepare {}", escaped_path(&slot.folder)))?;
        let used = folders.take_while(|at| at.exists()).filter(|at| at.join(STAMP).exists());
        let free = used.filter_map(|folder| Self::lock(folder, trash).ok().flatten());
        slot.spares = free.filter(|spare| spare.forget_earlier_boots().is_ok()).collect();
        Ok(slot)
    }

    /// Empties the spare slots, and lets them go.
    pub fn clear_spares(&mut self) {
        for spare in self.spares.drain(..) {
            // Whoever next needs that slot reports what is wrong with it.
            let _ = spare.empty();
        }
    }

    /// Adds to this slot's layer of a cache what the spare slots and `other` have beyond it. If that
    /// fails, something is only fetched again.
    pub fn take_over(&self, lower: &Path, guest: &Path, other: &Self) {
        let name = folder_name(&[lower, guest]);
        let layer = self.folder.join(&name);
        let theirs = self.spares.iter().chain([other]).map(|slot| slot.folder.join(&name));
        for theirs in theirs.filter(|theirs| theirs.exists()) {
            if fs::rename(&theirs, &layer).is_err() {
                let upper = theirs.join("upper");
                // First, since moving a file makes it look new.
                let _ =
                    drop_stale(&upper, lower).and_then(|()| merge(&upper, &layer.join("upper")));
                let _ = self.discard(&theirs);
            }
        }
    }

    fn lock(folder: PathBuf, trash: &Path) -> Result<Option<Self>> {
        let failed = || format!("cannot lock {}", escaped_path(&folder));
        let lock = File::open(&folder).with_context(failed)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self { folder, lock, trash: trash.into(), spares: Vec::new() })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(failed),
        }
    }

    /// The overlays are volatile: nothing was synced, so a crash may have left any file torn.
    fn forget_earlier_boots(&self) -> io::Result<()> {
        let (boot, stamp) = (fs::read(BOOT_ID)?, self.folder.join(STAMP));
        if fs::read(&stamp).is_ok_and(|stamped| stamped == boot) {
            return Ok(());
        }
        self.empty()?;
        fs::write(stamp, boot)
    }

    fn empty(&self) -> io::Result<()> {
        let entries = fs::read_dir(&self.folder)?.collect::<io::Result<Vec<_>>>()?;
        entries.iter().try_for_each(|entry| self.discard(&entry.path()))
    }

    /// A cell can build a tree that defies removal, and that must not stop the next cell.
    fn discard(&self, path: &Path) -> io::Result<()> {
        remove_tree(path).or_else(|_| {
            let aside = tempfile::Builder::new().prefix("discarded").tempdir_in(&self.folder)?;
            fs::rename(path, aside.keep())
        })
    }

    /// What to mount at `guest` for a copy-on-write view of the host's folder `lower`.
    pub fn source(&self, lower: &Path, guest: &Path) -> Result<Source> {
        let layer = self.folder.join(folder_name(&[lower, guest]));
        let trash = &self.trash;
        overlay(lower, &layer, trash)
            .or_else(|_| self.discard(&layer).and_then(|()| overlay(lower, &layer, trash)))
            .with_context(|| format!("cannot prepare a copy-on-write {}", escaped_path(lower)))
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.lock.as_fd()
    }

    pub fn release(&self) {
        let _ = self.lock.unlock();
    }
}

fn overlay(lower: &Path, layer: &Path, trash: &Path) -> io::Result<Source> {
    let (upper, work) = (layer.join("upper"), layer.join("work"));
    if work.exists() {
        throw_away(&work.join("work"), trash)?;
        drop_stale(&upper, lower)?;
    } else {
        fs::create_dir_all(&upper)?;
        fs::create_dir(&work)?;
    }
    let [lower, upper, work] = [lower, &upper, &work].map(WirePath::new);
    Ok(Source::Overlay { lower, upper, work })
}

/// Moves what the upper folder `from` has and `to` lacks. Both are locked, and no symlink in them is
/// followed.
fn merge(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (theirs, ours) = (entry.path(), to.join(entry.file_name()));
        let about = entry.metadata()?;
        let _ = match fs::symlink_metadata(&ours) {
            Ok(kept) if kept.is_dir() && about.is_dir() && !is_opaque(&theirs) => {
                merge(&theirs, &ours)
            }
            Ok(_) => Ok(()),
            // Go makes its modules read-only, and a folder must be writable to get another parent.
            Err(_) if about.is_dir() && about.permissions().readonly() => {
                fs::set_permissions(&theirs, Permissions::from_mode(0o700))
                    .and_then(|()| fs::rename(&theirs, &ours))
                    .and_then(|()| fs::set_permissions(&ours, about.permissions()))
            }
            Err(_) => fs::rename(&theirs, &ours),
        };
    }
    Ok(())
}

/// The kernel refuses to mount again while its marker of unsynced data is in `spent`. Removing
/// those three folders can wait on the disk, so that is left to the monitor.
fn throw_away(spent: &Path, trash: &Path) -> io::Result<()> {
    // It has mode 000, and a folder must be writable to get another parent.
    match fs::set_permissions(spent, Permissions::from_mode(0o700)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    }
    let aside = trash.join(hotcell_text::random::hex::<8>()?);
    fs::rename(spent, &aside).or_else(|_| {
        fs::create_dir_all(trash)?;
        fs::rename(spent, &aside)
    })
}

/// A name that stands for `paths`, and is safe among mount options.
pub fn folder_name(paths: &[&Path]) -> String {
    let mut hash = Sha256::new();
    for path in paths {
        hash.update(path.as_os_str().as_bytes());
        hash.update([0]);
    }
    hex(&hash.finalize()[..8])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(slots: &Path) -> Slot {
        let mut slot = Slot::take(slots, &slots.join(TRASH)).unwrap();
        slot.clear_spares();
        slot
    }

    #[test]
    fn a_slot_is_reused_once_free_and_later_ones_are_emptied() {
        let slots = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| take(slots.path()));
        let [kept, left] = [&first, &second].map(|slot| slot.folder.join("layer"));
        assert_ne!(kept, left);
        fs::create_dir(&kept).unwrap();
        fs::create_dir(&left).unwrap();

        first.release();
        let third = take(slots.path());
        assert_eq!(third.folder, first.folder);
        assert!(kept.exists() && left.exists(), "the second slot is still in use");

        second.release();
        third.release();
        take(slots.path());
        assert!(kept.exists() && !left.exists());
    }

    #[test]
    fn a_reboot_discards_a_slot() {
        let slots = tempfile::tempdir().unwrap();
        let slot = take(slots.path());
        let closed = slot.folder.join("layer/closed");
        fs::create_dir_all(closed.join("inner")).unwrap();
        fs::set_permissions(&closed, fs::Permissions::from_mode(0o000)).unwrap();
        fs::write(slot.folder.join(STAMP), "an earlier boot").unwrap();
        slot.release();

        let again = take(slots.path());
        assert_eq!(again.folder, slot.folder);
        assert_eq!(fs::read_dir(&again.folder).unwrap().count(), 1, "only the stamp is left");
    }
}
