//! Mount points in a container's lasting home. Left to itself, the engine
//! would make them as root, and follow the symlinks that an earlier cell left.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

/// Makes `beneath` in `home`, and moves aside whatever is in its way.
pub fn make_mount_point(home: &Path, beneath: &Path, is_folder: bool, mode: u32) -> Result<()> {
    make_path(home, beneath, is_folder, mode).map(drop)
}

/// As [`make_mount_point`], for a symlink to `target`.
pub fn make_symlink(home: &Path, beneath: &Path, target: &Path, mode: u32) -> Result<()> {
    let (above, name) = beneath.parent().zip(beneath.file_name()).ok_or(Errno::INVAL)?;
    let folder = make_path(home, above, true, mode)?;
    match fs::readlinkat(&folder, name, Vec::new()) {
        Ok(old) if old.as_bytes() == target.as_os_str().as_bytes() => return Ok(()),
        Err(Errno::NOENT) => {}
        _ => move_aside(&folder, name)?,
    }
    // Another cell may just have made it.
    fs::symlinkat(target, &folder, name).or_else(unless_there)
}

fn make_path(home: &Path, beneath: &Path, is_folder: bool, mode: u32) -> Result<OwnedFd> {
    let mut at = fs::open(home, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let mut names = beneath.iter().peekable();
    while let Some(name) = names.next() {
        let kind = if is_folder || names.peek().is_some() {
            FileType::Directory
        } else {
            FileType::RegularFile
        };
        at = make_entry(&at, name, kind)?;
        if kind.is_dir() {
            // This fails on one that another user's cell made, who then has it already.
            let _ = fs::chmod(hotcell_fs::handle_path(&at), Mode::from(mode));
        }
    }
    Ok(at)
}

fn move_aside(folder: &OwnedFd, name: &OsStr) -> Result<()> {
    // Cut, so that the new name is not too long.
    let mut aside = OsStr::from_bytes(&name.as_bytes()[..name.len().min(200)]).to_owned();
    let suffix = hotcell_text::random::hex::<4>().map_err(|_| Errno::IO)?;
    aside.push(format!(".moved-aside-{suffix}"));
    fs::renameat(folder, name, folder, aside)
}

fn unless_there(cause: Errno) -> Result<()> {
    if cause == Errno::EXIST { Ok(()) } else { Err(cause) }
}

fn make_entry(folder: &OwnedFd, name: &OsStr, kind: FileType) -> Result<OwnedFd> {
    let kind_there = || {
        fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
            .map(|found| FileType::from_raw_mode(found.st_mode))
    };
    if kind_there().is_ok_and(|found| found != kind) {
        move_aside(folder, name)?;
    }
    let made = if kind.is_dir() {
        fs::mkdirat(folder, name, Mode::RWXU)
    } else {
        fs::mknodat(folder, name, kind, Mode::RUSR, 0)
    };
    made.or_else(unless_there)?;
    let folders_only = if kind.is_dir() { OFlags::DIRECTORY } else { OFlags::empty() };
    fs::openat(
        folder,
        name,
        OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC | folders_only,
        Mode::empty(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symlink_with_the_longest_name_is_moved_aside() {
        let (home, name) = (tempfile::tempdir().unwrap(), "n".repeat(255));
        std::os::unix::fs::symlink("elsewhere", home.path().join(&name)).unwrap();
        make_mount_point(home.path(), name.as_ref(), true, 0o700).unwrap();
        assert!(home.path().join(name).symlink_metadata().unwrap().is_dir());
        assert_eq!(home.path().read_dir().unwrap().count(), 2);
    }
}
