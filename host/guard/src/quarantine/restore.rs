//! Putting an entry back, so that a cell that is working does not take it again.
//!
//! The copy is made under another name and gets a receipt before it takes its own. A guard that
//! sees it appear finds the receipt, and covers it as the person's.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hotcell_fs::{Identity, Stat};
use hotcell_places::write_private_file;
use hotcell_text::{escaped_path, hex};
use rustix::fs::{Mode, OFlags};
use sha2::{Digest, Sha256};

use super::tree::Spot;
use super::{Entry, ITEM, Quarantine, new_id, open_folder, staging_name};

/// A guard needs a second. After this long an inode number may be another file's.
const RECEIPT_LASTS: Duration = Duration::from_secs(600);

impl Quarantine {
    /// Puts `entry` back where it was. If a harmless version stood there, returns the id of the
    /// entry that now holds that version.
    pub fn restore(&self, entry: &Entry) -> Result<Option<String>> {
        let name = escaped_path(&entry.path);
        if !entry.replaced && entry.path.symlink_metadata().is_ok() {
            bail!(
                "cannot restore {name}, because something else has that name now\n\
                 Move that away first. The entry stays in the quarantine."
            );
        }
        self.drop_old_receipts();
        let displaced = self.put_back(entry).with_context(|| format!("cannot restore {name}"))?;
        self.discard(entry)?;
        Ok(displaced)
    }

    fn put_back(&self, entry: &Entry) -> Result<Option<String>> {
        // Folders that are missing above it arrive with it, in one rename.
        let missing =
            entry.path.ancestors().skip(1).take_while(|above| above.symlink_metadata().is_err());
        let top = missing.last().unwrap_or(&entry.path);
        let (Some(parent), Some(top_name)) = (top.parent(), top.file_name()) else {
            bail!("its path is not valid");
        };
        let folder =
            hotcell_fs::open(parent, OFlags::PATH | OFlags::DIRECTORY).with_context(|| {
                format!("{} is no plain folder, or a symlink leads to it", escaped_path(parent))
            })?;
        let staged_name = staging_name(&new_id()?);
        let staged = Spot::new(&folder, &staged_name);
        let arrive = || {
            self.stage(entry, staged, entry.path.strip_prefix(top)?)?;
            self.vouch(top, &folder, staged.name)?;
            let displaced = if entry.replaced && top == entry.path {
                self.take(top, "a restored version took its place")?
            } else {
                None
            };
            staged.rename(Spot::new(&folder, top_name))?;
            Ok(displaced)
        };
        arrive().inspect_err(|_| drop(staged.remove()))
    }

    /// Copies the item to `below` in `spot`. Work may hold the item itself open.
    fn stage(&self, entry: &Entry, spot: Spot<'_>, below: &Path) -> Result<()> {
        let mut parts = below.iter();
        let Some(next) = parts.next() else {
            let folder = open_folder(&self.folder.join(&entry.id))?;
            return Ok(Spot::new(&folder, ITEM).copy(spot, &mut { u64::MAX })?);
        };
        rustix::fs::mkdirat(spot.folder, spot.name, Mode::from_raw_mode(0o777))?;
        self.stage(entry, Spot::new(&spot.handle()?, next), parts.as_path())
    }

    /// Tells the guards that `staged` in `folder` is the person's when it arrives at `path`.
    pub fn vouch(&self, path: &Path, folder: &OwnedFd, staged: &OsStr) -> Result<()> {
        write_private_file(&self.receipt(path, Stat::at(folder, staged)?.identity), b"")
    }

    pub(crate) fn was_restored(&self, path: &Path, file: Identity) -> bool {
        is_fresh(&self.receipt(path, file))
    }

    fn receipt(&self, path: &Path, file: Identity) -> PathBuf {
        let (seconds, nanoseconds) = file.born.unwrap_or_default();
        let identity = format!("{} {} {seconds} {nanoseconds} ", file.device, file.inode);
        let digest =
            Sha256::new_with_prefix(identity).chain_update(path.as_os_str().as_encoded_bytes());
        self.receipts().join(hex(&digest.finalize()))
    }

    fn receipts(&self) -> PathBuf {
        self.folder.join("restored-v1")
    }

    fn drop_old_receipts(&self) {
        for receipt in fs::read_dir(self.receipts()).into_iter().flatten().flatten() {
            if !is_fresh(&receipt.path()) {
                let _ = fs::remove_file(receipt.path());
            }
        }
    }
}

fn is_fresh(receipt: &Path) -> bool {
    let written = receipt.metadata().and_then(|metadata| metadata.modified());
    written.is_ok_and(|written| written.elapsed().unwrap_or_default() < RECEIPT_LASTS)
}
