//! Replaces the content of a login's file, and keeps its owner and mode.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use hotcell_fs::Staged;
use rustix::fs::{AtFlags, CWD, FallocateFlags, OFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;

/// How many bytes a renewal may add to the file.
const GROWTH: u64 = 16 << 10;

/// The right and the room to write a login's file. Both are taken before a token is spent, so that
/// its successor can be kept.
pub enum Replacement {
    /// A new file, which takes the old one's name in one step.
    Beside { staged: Staged<File>, folder: File },
    /// The file itself, where no other can take its place. It is another user's, or it is a mount,
    /// as in a development container that borrows its host's login.
    InPlace(File),
}

impl Replacement {
    pub fn prepare(path: &Path) -> io::Result<Self> {
        let old = fs::symlink_metadata(path)?;
        let room = old.len() + GROWTH;
        let user = rustix::process::geteuid();
        if is_fixed(path) || !user.is_root() && user.as_raw() != old.uid() {
            let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
            let file = File::options().write(true).custom_flags(flags).open(path)?;
            return match rustix::fs::fallocate(&file, FallocateFlags::KEEP_SIZE, 0, room) {
                Ok(()) | Err(Errno::NOTSUP) => Ok(Self::InPlace(file)),
                Err(cause) => Err(cause.into()),
            };
        }
        let folder = File::open(path.parent().unwrap_or(path))?;
        let staged: Staged<_> = Staged::new(folder.try_clone()?, ".hotcell-login-", 0o600)?;
        let mut file = staged.file();
        // Root would otherwise take the file from its owner.
        let _ = fchown(file, Some(old.uid()), Some(old.gid()));
        file.set_permissions(old.permissions())?;
        file.write_all(&vec![b' '; room as usize])?;
        Ok(Self::Beside { staged, folder })
    }

    /// `path` is the one that this was prepared for.
    pub fn write(self, path: &Path, text: &str) -> io::Result<()> {
        match self {
            Self::InPlace(file) => overwrite(&file, text),
            Self::Beside { staged, folder } => {
                overwrite(staged.file(), text)?;
                match staged.close()?.replace(&folder, path.file_name().unwrap_or_default()) {
                    // Before Linux 5.8, only this shows that the file is a mount.
                    Err(Errno::BUSY) => overwrite(&File::options().write(true).open(path)?, text),
                    replaced => replaced.map(|()| drop(folder.sync_all())).map_err(Into::into),
                }
            }
        }
    }
}

/// Whether the kernel would refuse a rename over `path`.
fn is_fixed(path: &Path) -> bool {
    let fixed = StatxAttributes::MOUNT_ROOT | StatxAttributes::IMMUTABLE | StatxAttributes::APPEND;
    rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
        .is_ok_and(|about| about.stx_attributes.intersects(fixed))
}

/// Spaces cover the rest of the old text, so the file is valid JSON before it is cut to length.
fn overwrite(file: &File, text: &str) -> io::Result<()> {
    let mut padded = text.as_bytes().to_vec();
    padded.resize(text.len().max(file.metadata()?.len() as usize), b' ');
    file.write_all_at(&padded, 0)?;
    file.set_len(text.len() as u64)?;
    file.sync_all()
}
