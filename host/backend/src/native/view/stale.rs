//! Keeps what an earlier cell wrote to an overlay from hiding the host's newer files.
//!
//! An upper folder is a cell's work, so no symlink in it is followed. The slot's
//! lock ensures that nothing changes it meanwhile.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use hotcell_fs::remove_tree;

/// Beyond this many entries, a hidden host folder is taken to have changed.
const MOST_COMPARED: usize = 2000;

/// Removes from `upper` whatever hides something in `lower` that changed after it.
pub fn drop_stale(upper: &Path, lower: &Path) -> io::Result<()> {
    for entry in fs::read_dir(upper)? {
        let entry = entry?;
        let (above, below) = (entry.path(), lower.join(entry.file_name()));
        let Ok(hidden) = fs::symlink_metadata(&below) else { continue };
        let kept = entry.metadata()?;
        if kept.is_dir() && hidden.is_dir() && !is_opaque(&above) {
            drop_stale(&above, &below)?;
        } else if is_stale(&kept, &below) {
            remove_tree(&above)?;
        }
    }
    Ok(())
}

/// Whether anything at or beneath the host's `hidden` changed since `kept` did.
///
/// It goes by ctime, as unpacking an archive sets mtime back. A tie is the host's.
fn is_stale(kept: &Metadata, hidden: &Path) -> bool {
    // Whiteouts are hard links to one inode, whose ctime moves with each new one.
    let is_whiteout = kept.file_type().is_char_device();
    let since = if is_whiteout { (kept.mtime(), kept.mtime_nsec()) } else { changed(kept) };
    let mut pending = vec![hidden.to_owned()];
    for _ in 0..MOST_COMPARED {
        let Some(path) = pending.pop() else { return false };
        let Ok(about) = fs::symlink_metadata(&path) else { continue };
        if changed(&about) >= since {
            return true;
        }
        if about.is_dir() {
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            pending.extend(entries.take(MOST_COMPARED).map(|entry| entry.path()));
        }
    }
    true
}

fn changed(about: &Metadata) -> (i64, i64) {
    (about.ctime(), about.ctime_nsec())
}

/// Whether the folder replaces the host's, instead of merging with it.
pub fn is_opaque(folder: &Path) -> bool {
    let mut value = [0];
    rustix::fs::lgetxattr(folder, "user.overlay.opaque", &mut value).is_ok() && value == *b"y"
}
