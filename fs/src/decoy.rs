//! Makes the files that stand for private ones.

use std::fs::File;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, fchmod};

/// Gives the empty `file` the size, the time and the executable bit that git's index expects. It
/// stays sparse, and nobody may read it.
pub fn make_decoy(file: &File, size: u64, mtime: i64, executable: bool) -> io::Result<()> {
    file.set_len(size)?;
    let age = Duration::from_secs(mtime.try_into().unwrap_or_default());
    file.set_modified(SystemTime::UNIX_EPOCH.checked_add(age).unwrap_or(SystemTime::UNIX_EPOCH))?;
    Ok(fchmod(file, if executable { Mode::XUSR } else { Mode::empty() })?)
}

/// As [`make_decoy`], for a file that anyone may read, and that starts with `bytes`.
pub fn make_readable_decoy(
    mut file: &File,
    bytes: &[u8],
    size: u64,
    mtime: i64,
    executable: bool,
) -> io::Result<()> {
    file.write_all(bytes)?;
    make_decoy(file, size, mtime, executable)?;
    Ok(fchmod(file, Mode::from(if executable { 0o755 } else { 0o644 }))?)
}
