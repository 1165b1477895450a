//! Turns paths into descriptors, following no symlink and waiting for nothing.
//!
//! With `O_PATH`, a path may end in a symlink, and the descriptor then names that symlink.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat, openat2};
use rustix::io::Errno;

use crate::Stat;

/// Opens an absolute path that has no symlink in it.
pub fn open(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(openat2(CWD, path, careful(flags), Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// Opens a relative path that has no symlink in it and does not lead out of `root`. The empty path
/// is `root` itself.
pub fn open_beneath(root: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    Ok(openat2(root, path, careful(flags), Mode::empty(), resolve)?)
}

/// Opens one `name` in `folder`, for callers that go a name at a time. The name may be `..`. This
/// needs no `openat2`, which the runtime of a container may lack.
pub fn open_name(folder: impl AsFd, name: &OsStr, flags: OFlags) -> Result<OwnedFd, Errno> {
    openat(folder, name, careful(flags), Mode::empty())
}

fn careful(flags: OFlags) -> OFlags {
    // Without NONBLOCK, a FIFO or the holder of a lease could make us wait. PATH opens nothing,
    // and `openat2` refuses such flags beside it.
    let for_content = OFlags::NONBLOCK | OFlags::NOCTTY;
    let for_content = if flags.contains(OFlags::PATH) { OFlags::empty() } else { for_content };
    flags | for_content | OFlags::NOFOLLOW | OFlags::CLOEXEC
}

/// Opens a folder beneath `root`, to list it or to change it.
pub fn open_folder(root: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    open_beneath(root, path, OFlags::RDONLY | OFlags::DIRECTORY)
}

/// Opens a regular file beneath `root` for reading. Anything else gives `None` and is never opened,
/// because opening a FIFO or a device has effects.
pub fn open_file(root: impl AsFd, path: &Path) -> io::Result<Option<File>> {
    let handle = open_beneath(root, path, OFlags::PATH)?;
    Stat::of(&handle)?.kind.is_file().then(|| open_content(&handle)).transpose()
}

/// Opens for reading what `handle` names, if that is a regular file.
pub fn reopen(handle: OwnedFd) -> io::Result<File> {
    if Stat::of(&handle)?.kind.is_file() { open_content(&handle) } else { Err(not_a_file()) }
}

/// The caller has seen that `handle` names a regular file.
pub(crate) fn open_content(handle: &OwnedFd) -> io::Result<File> {
    let flags = careful(OFlags::RDONLY).difference(OFlags::NOFOLLOW);
    let open = |flags| rustix::fs::open(handle_path(handle), flags, Mode::empty());
    // Work must not see our look in the file's time of access. Only its owner may ask for that.
    Ok(open(flags | OFlags::NOATIME).or_else(|_| open(flags))?.into())
}

pub(crate) fn not_a_file() -> io::Error {
    io::Error::other("not a regular file")
}

/// A path that leads to an open file whatever its name, for the calls that take no descriptor.
pub fn handle_path(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

/// Whether `error` says that nothing is at a path, or that the way there has a file or a symlink
/// in place of a folder.
pub fn is_absence(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

/// Whether `error` says that we lack a right. Something may well be there.
pub fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Scratch, errno, obey_modes};

    #[test]
    fn no_symlink_is_followed_on_the_way_or_at_the_end() {
        let scratch = Scratch::with(&["real/file"]);
        scratch.link("way", "real");
        scratch.link("end", "real/file");
        let both = |path: &str| {
            let beneath = open_beneath(&scratch.root, path.as_ref(), OFlags::RDONLY);
            [errno(open(&scratch.at(path), OFlags::RDONLY)), errno(beneath)]
        };
        assert_eq!(both("real/file"), [None; 2]);
        assert_eq!(both("way/file"), [Some(Errno::LOOP); 2]);
        assert_eq!(both("end"), [Some(Errno::LOOP); 2]);
        let named = |name: &str, flags| open_name(&scratch.root, name.as_ref(), flags);
        assert_eq!(named("end", OFlags::RDONLY).err(), Some(Errno::LOOP));
        assert!(Stat::of(named("end", OFlags::PATH).unwrap()).unwrap().kind.is_symlink());
    }

    #[test]
    fn no_path_leads_out_of_the_root() {
        let scratch = Scratch::with(&["inner/file", "outer"]);
        let inner = open_folder(&scratch.root, "inner".as_ref()).unwrap();
        let opened = |path: &Path| errno(open_beneath(&inner, path, OFlags::PATH));
        assert_eq!([opened("file".as_ref()), opened("".as_ref())], [None; 2]);
        assert_eq!(opened("../outer".as_ref()), Some(Errno::XDEV));
        assert_eq!(opened(&scratch.at("outer")), Some(Errno::XDEV));
    }

    #[test]
    fn only_a_regular_file_is_opened_as_one() {
        obey_modes();
        let scratch = Scratch::with(&["file"]);
        scratch.fifo("fifo");
        scratch.link("link", "file");
        // An attempt to open this one would be refused.
        scratch.chmod("fifo", 0);
        let opened = |name: &str| open_file(&scratch.root, name.as_ref()).unwrap();
        assert_eq!(io::read_to_string(opened("file").unwrap()).unwrap(), "file");
        assert!(opened("fifo").is_none() && opened("link").is_none() && opened("").is_none());
        assert_eq!(errno(open(&scratch.at("fifo"), OFlags::RDONLY)), Some(Errno::ACCESS));
        let unopened = reopen(open(&scratch.at("fifo"), OFlags::PATH).unwrap());
        assert_eq!(unopened.unwrap_err().kind(), io::ErrorKind::Other);
        assert!(reopen(open(&scratch.at("file"), OFlags::PATH).unwrap()).is_ok());
    }

    #[test]
    fn a_fifo_with_no_writer_makes_nobody_wait() {
        let scratch = Scratch::with(&[]);
        scratch.fifo("fifo");
        assert!(open(&scratch.at("fifo"), OFlags::RDONLY).is_ok());
        assert!(open_beneath(&scratch.root, "fifo".as_ref(), OFlags::RDONLY).is_ok());
        assert!(open_name(&scratch.root, "fifo".as_ref(), OFlags::RDONLY).is_ok());
    }

    #[test]
    fn a_closed_folder_is_not_taken_for_absence() {
        obey_modes();
        let scratch = Scratch::with(&["closed/file", "file"]);
        scratch.link("link", "closed");
        scratch.chmod("closed", 0);
        let judged = |path| {
            let error = open(&scratch.at(path), OFlags::PATH).unwrap_err();
            (is_absence(&error), is_refusal(&error))
        };
        assert_eq!(["gone", "file/x", "link/file"].map(judged), [(true, false); 3]);
        assert_eq!(judged("closed/file"), (false, true));
    }
}
