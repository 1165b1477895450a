//! Gets past modes that lock the owner out, and puts them back.
//!
//! Work in a cell runs as the user, so it can close a folder to hide what it put there.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::open::open_content;
use crate::{Stat, handle_path, open, open_beneath};

/// Work may set a mode just as we do. That it does so this many times running is no accident.
const MOST_UNLOCKINGS: usize = 16;

static LOCKOUTS: AtomicU64 = AtomicU64::new(0);

/// Runs `operation`, which concerns the absolute `path`. If a mode refuses it, this gives the
/// owner's rights back to `path` and the folders above it, tries again, and restores their modes.
pub fn forced<T>(path: &Path, operation: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let is_refused = |result: &io::Result<T>| {
        result.as_ref().is_err_and(|error| Errno::from_io_error(error) == Some(Errno::ACCESS))
    };
    let mut result = operation();
    let mut relocked = false;
    for _ in 0..MOST_UNLOCKINGS {
        if !is_refused(&result) {
            return result;
        }
        let unlocked = Unlocked::down_to(path);
        result = operation();
        // Work can set no mode on this way, so another try would end the same.
        if unlocked.0.is_empty() {
            break;
        }
        relocked |= unlocked.was_undone();
    }
    if relocked && is_refused(&result) {
        LOCKOUTS.fetch_add(1, Ordering::Relaxed);
    }
    result
}

/// How often [`forced`] has lost to a program that kept taking the rights away. To most callers
/// that looks as if nothing were there, so no conclusion holds during which this number rose.
pub fn lockouts() -> u64 {
    LOCKOUTS.load(Ordering::Relaxed)
}

/// As [`open_file`](crate::open_file), but a mode that keeps the file's owner from reading it is
/// lifted for a moment.
pub fn open_own_file(root: impl AsFd, path: &Path) -> io::Result<Option<File>> {
    let handle = open_beneath(root, path, OFlags::PATH)?;
    let (stat, mut unlocked) = (Stat::of(&handle)?, Unlocked::default());
    if !stat.kind.is_file() {
        return Ok(None);
    }
    match open_content(&handle) {
        Err(error) if crate::is_refusal(&error) => {
            unlocked.widen(&handle, &stat, 0o400)?;
            open_content(&handle).map(Some)
        }
        file => file.map(Some),
    }
}

/// Sets the mode of an open file. Unlike `fchmod`, this takes a descriptor opened with `O_PATH`.
pub fn set_mode(handle: impl AsFd, mode: u32) -> io::Result<()> {
    Ok(rustix::fs::chmod(handle_path(handle), Mode::from_raw_mode(mode))?)
}

/// Files of the user's whose modes are wider for now. Dropping this puts the old modes back.
#[derive(Default)]
pub struct Unlocked(Vec<Widened>);

struct Widened {
    handle: OwnedFd,
    old: u32,
    wider: u32,
}

impl Unlocked {
    /// Gives a handle on the folder at an absolute `path`, and its owner `rights` in it.
    pub fn top(&mut self, path: &Path, rights: u32) -> io::Result<OwnedFd> {
        self.grant(open(path, OFlags::PATH | OFlags::DIRECTORY)?, rights)
    }

    /// Gives a handle on a folder beneath `root`, and its owner `rights` in it.
    pub fn folder(&mut self, root: impl AsFd, path: &Path, rights: u32) -> io::Result<OwnedFd> {
        self.grant(open_beneath(root, path, OFlags::PATH | OFlags::DIRECTORY)?, rights)
    }

    fn grant(&mut self, handle: OwnedFd, rights: u32) -> io::Result<OwnedFd> {
        let stat = Stat::of(&handle)?;
        // Nothing has been refused yet, and no mode keeps root out.
        if stat.owner != 0 {
            self.widen(&handle, &stat, rights)?;
        }
        Ok(handle)
    }

    fn widen(&mut self, handle: &OwnedFd, stat: &Stat, rights: u32) -> io::Result<()> {
        let (old, wider) = (stat.mode, stat.mode | rights);
        if old != wider && stat.owner == geteuid().as_raw() {
            let handle = handle.try_clone()?;
            set_mode(&handle, wider)?;
            self.0.push(Widened { handle, old, wider });
        }
        Ok(())
    }

    /// It also holds the user's files on the way that were open already, to see if work closes them.
    fn down_to(path: &Path) -> Self {
        let user = geteuid().as_raw();
        let mut unlocked = Self::default();
        let steps: Vec<_> = path.ancestors().enumerate().collect();
        for (height, step) in steps.into_iter().rev() {
            let Ok(handle) = open(step, OFlags::PATH) else { break };
            let Ok(stat) = Stat::of(&handle) else { break };
            let needed = match stat.kind {
                FileType::Directory if height <= 1 => 0o700,
                FileType::Directory => 0o100,
                FileType::RegularFile => 0o400,
                _ => 0,
            };
            let (old, wider) = (stat.mode, stat.mode | needed);
            if stat.owner == user && (wider == old || set_mode(&handle, wider).is_ok()) {
                unlocked.0.push(Widened { handle, old, wider });
            }
        }
        unlocked
    }

    fn was_undone(&self) -> bool {
        self.0.iter().any(|file| Stat::of(&file.handle).is_ok_and(|now| now.mode != file.wider))
    }
}

impl Drop for Unlocked {
    fn drop(&mut self) {
        // The last comes first, so that a file that was widened twice ends with its first mode.
        for Widened { handle, old, wider } in self.0.iter().rev() {
            // Work may have set a mode of its own meanwhile.
            if old != wider && Stat::of(handle).is_ok_and(|now| now.mode == *wider) {
                let _ = set_mode(handle, *old);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Scratch, errno, obey_modes};

    #[test]
    fn closed_modes_are_lifted_and_put_back() {
        obey_modes();
        let scratch = Scratch::with(&["a/b/file"]);
        ["a/b/file", "a/b", "a"].iter().for_each(|name| scratch.chmod(name, 0));
        let file = scratch.at("a/b/file");
        assert_eq!(errno(std::fs::read(&file)), Some(Errno::ACCESS));
        assert_eq!(crate::read(&file, 100).unwrap(), b"a/b/file");
        for name in ["a", "a/b", "a/b/file"] {
            assert_eq!(scratch.mode(name), 0, "{name}");
            scratch.chmod(name, 0o700);
        }
    }

    #[test]
    fn no_mode_is_changed_behind_a_symlink() {
        obey_modes();
        let scratch = Scratch::with(&["real/file"]);
        scratch.link("link", "real");
        scratch.chmod("real/file", 0);
        let read = |name| forced(&scratch.at(name), || std::fs::read(scratch.at(name)));
        assert_eq!(errno(read("link/file")), Some(Errno::ACCESS));
        assert_eq!(errno(read("real/file")), None);
    }

    #[test]
    fn a_closed_file_is_opened_and_a_closed_fifo_is_not() {
        obey_modes();
        let scratch = Scratch::with(&["file"]);
        scratch.fifo("fifo");
        ["file", "fifo"].iter().for_each(|name| scratch.chmod(name, 0));
        assert_eq!(errno(crate::open_file(&scratch.root, "file".as_ref())), Some(Errno::ACCESS));
        assert!(open_own_file(&scratch.root, "file".as_ref()).unwrap().is_some());
        assert!(open_own_file(&scratch.root, "fifo".as_ref()).unwrap().is_none());
        assert_eq!(scratch.mode("file"), 0);
    }

    #[test]
    fn a_mode_that_work_set_meanwhile_stays() {
        let scratch = Scratch::with(&["kept", "changed"]);
        let mut unlocked = Unlocked::default();
        for name in ["kept", "changed"] {
            scratch.chmod(name, 0);
            let handle = open(&scratch.at(name), OFlags::PATH).unwrap();
            for rights in [0o400, 0o200] {
                unlocked.widen(&handle, &Stat::of(&handle).unwrap(), rights).unwrap();
            }
        }
        scratch.chmod("changed", 0o640);
        assert_eq!(scratch.mode("kept"), 0o600);
        drop(unlocked);
        assert_eq!([scratch.mode("kept"), scratch.mode("changed")], [0, 0o640]);
    }

    #[test]
    fn losing_to_a_program_that_keeps_locking_is_counted() {
        obey_modes();
        let scratch = Scratch::with(&["file"]);
        let (file, before) = (scratch.at("file"), lockouts());
        scratch.chmod("file", 0);
        assert!(forced(&file, || File::open(&file)).is_ok());
        assert_eq!(lockouts(), before);
        let relocking = || {
            scratch.chmod("file", 0);
            File::open(&file)
        };
        assert_eq!(errno(forced(&file, relocking)), Some(Errno::ACCESS));
        assert_eq!(lockouts(), before + 1);
    }
}
