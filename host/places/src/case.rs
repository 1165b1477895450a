//! Disks on which a file answers to its name in any case.
//!
//! No rule holds on one. A cover is a mount on a name, and FUSE and network disks give each spelling
//! a name of its own, so `.ENV` opens a covered `.env`.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use hotcell_text::escaped_path;

/// Refuses a folder on a disk that ignores case.
pub fn require_exact_names(folder: &Path) -> Result<()> {
    ensure!(
        !ignores_case(folder),
        "{} is on a disk that ignores case, where `.ENV` would reach a private `.env`\n\
         Move it to a disk that tells upper from lower case.",
        escaped_path(folder)
    );
    Ok(())
}

/// A folder in which no name has a letter is judged by those above it on the same disk.
fn ignores_case(folder: &Path) -> bool {
    let device = |path: &Path| path.metadata().ok().map(|about| about.dev());
    let mut same_disk =
        folder.ancestors().take_while(|it| *it == folder || device(it) == device(folder));
    same_disk.find_map(answers_to_unlisted_name).unwrap_or(false)
}

fn answers_to_unlisted_name(folder: &Path) -> Option<bool> {
    let names = || fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.file_name());
    let other = names().find_map(|name| respelled(&name))?;
    Some(folder.join(&other).symlink_metadata().is_ok() && names().all(|name| name != other))
}

fn respelled(name: &OsStr) -> Option<OsString> {
    [name.to_ascii_uppercase(), name.to_ascii_lowercase()].into_iter().find(|other| other != name)
}
