//! Finds and reads the files that a policy is made of. A cell may have tampered with any part of
//! a path that lies in the workspace, and may still be at it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hotcell_places::Places;
use hotcell_text::{decode, escaped_path};
use rustix::fs::{Mode, OFlags};

use super::wording::quoted;

pub const LARGEST_FILE: u64 = 256 * 1024;

/// A path on the host. It need not exist.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Located {
    /// Absolute, with no symlink in it.
    pub path: PathBuf,
    /// A symlink in the workspace led here, so a cell may have chosen the target.
    pub redirected: bool,
    /// Where the symlinks on the way lie that are outside the workspace.
    pub outer_links: Vec<PathBuf>,
}

/// The absolute form of a path in a policy file whose folder is `base`.
pub fn expand(text: &str, base: &Path, places: &Places) -> Result<PathBuf> {
    ensure!(!text.is_empty() && !text.contains('\0'), "{} is not a path", quoted(text));
    ensure!(
        !text.starts_with('$'),
        "{} starts with a variable, and none is expanded\nWrite ~/ for the home folder.",
        quoted(text)
    );
    match Path::new(text).strip_prefix("~") {
        Ok(rest) => Ok(places.home.join(rest)),
        Err(_) if text.starts_with('~') => {
            bail!("{} names another user's home folder\nWrite the absolute path.", quoted(text))
        }
        Err(_) => Ok(base.join(text)),
    }
}

/// Resolves the absolute path `named`, and refuses it if a symlink in the workspace leads it out.
pub fn locate(named: &Path, workspace: &Path) -> Result<Located> {
    let found = follow(named, workspace)?;
    ensure!(
        !found.redirected || found.path.starts_with(workspace),
        "{} leads out of the workspace through a symlink\n\
         A cell can change such a link. If you mean its target, name that instead.",
        escaped_path(named)
    );
    Ok(found)
}

/// As [`locate`], wherever the path leads.
pub fn follow(named: &Path, workspace: &Path) -> Result<Located> {
    let trace = hotcell_fs::follow_links(named, |step| fs::read_link(step).ok());
    ensure!(!trace.is_loop, "{} is a loop of symlinks", escaped_path(named));
    let mut folders = trace.links.iter().filter_map(|link| link.parent());
    let redirected = folders.any(|folder| folder.starts_with(workspace));
    let outer_links = trace.links.into_iter().filter(|link| !link.starts_with(workspace)).collect();
    Ok(Located { path: trace.end, redirected, outer_links })
}

/// Whether anything has this name. A dangling link or a closed folder is not absence: skipping
/// such a layer would drop its restrictions.
pub fn is_present(path: &Path) -> Result<bool> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match fs::symlink_metadata(path) {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(false),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", escaped_path(path))),
    }
}

/// Reads and [decodes](decode) a file of up to 256 KiB whose path has no symlink in the workspace.
pub fn read_text(path: &Path, workspace: &Path) -> Result<String> {
    read_text_within(LARGEST_FILE, path, workspace)
}

/// As [`read_text`], for a file of up to `largest` bytes.
pub fn read_text_within(largest: u64, path: &Path, workspace: &Path) -> Result<String> {
    let read = || {
        let file = open(path, workspace)?;
        ensure!(file.metadata()?.is_file(), "it is not a regular file");
        let mut bytes = Vec::new();
        file.take(largest + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= largest, "it is over {} KiB", largest / 1024);
        Ok(decode(&bytes)?)
    };
    read().with_context(|| format!("cannot read {}", escaped_path(path)))
}

/// Follows no symlink in the workspace, where one may have appeared since the path was located,
/// and does not wait for a FIFO's writer.
pub fn open(path: &Path, workspace: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let (start, beneath) = match path.strip_prefix(workspace) {
        Ok(beneath) => (workspace, beneath),
        Err(_) => (path, Path::new("")),
    };
    let mut opened = rustix::fs::open(start, flags, Mode::empty())?;
    for name in beneath {
        opened = rustix::fs::openat(&opened, name, flags | OFlags::NOFOLLOW, Mode::empty())?;
    }
    Ok(opened.into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_that_appears_after_locating_is_not_followed() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let workspace = root.join("workspace");
        fs::create_dir_all(workspace.join("conf")).unwrap();
        fs::write(workspace.join("conf/file"), "inside").unwrap();
        fs::write(root.join("file"), "outside").unwrap();
        let found = locate(&workspace.join("conf/file"), &workspace).unwrap();
        assert_eq!(read_text(&found.path, &workspace).unwrap(), "inside");

        fs::remove_dir_all(workspace.join("conf")).unwrap();
        symlink(&root, workspace.join("conf")).unwrap();
        assert!(read_text(&found.path, &workspace).is_err());
        assert!(locate(&found.path, &workspace).is_err());
    }
}
