//! Replaces a login's file in one step, with its owner and mode.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use anyhow::{Context, Result};
use hotcell_fs::Staged;
use hotcell_policy::Login;
use hotcell_text::escaped_path;
use rustix::io::Errno;

/// Tries all but the last step, so that no token is spent whose successor could not be kept.
pub fn check_writable(login: &Login) -> Result<()> {
    let trial = || {
        let room = vec![b' '; fs::metadata(&login.file)?.len() as usize];
        stage(&folder_of(&login.file)?, &login.file, &room).map(drop)
    };
    trial().with_context(|| format!("{} cannot be replaced", escaped_path(&login.file)))
}

pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    let folder = folder_of(path)?;
    let staged = stage(&folder, path, text.as_bytes())?;
    staged.file().sync_all()?;
    match staged.close()?.replace(&folder, path.file_name().unwrap_or_default()) {
        // The file is a mount, as in a development container that borrows its host's login.
        Err(Errno::BUSY) => fs::write(path, text),
        replaced => replaced.map(|()| drop(folder.sync_all())).map_err(Into::into),
    }
}

fn folder_of(path: &Path) -> io::Result<File> {
    File::open(path.parent().unwrap_or(path))
}

fn stage<'a>(folder: &'a File, like: &Path, content: &[u8]) -> io::Result<Staged<&'a File>> {
    let old = fs::metadata(like)?;
    let staged: Staged<_> = Staged::new(folder, ".hotcell-login-", 0o600)?;
    let mut file = staged.file();
    // Only root can give a file away, and only root would otherwise take it from its owner.
    let _ = fchown(file, Some(old.uid()), Some(old.gid()));
    file.set_permissions(old.permissions())?;
    file.write_all(content)?;
    Ok(staged)
}
