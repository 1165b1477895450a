//! Looking beneath a root, with no symlink followed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Duration;

pub use hotcell_fs::{handle_path, random_name};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Node, NodeKind};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

/// Whether nothing changed from one to the other, on one machine.
pub fn alike(a: Option<&Node>, b: Option<&Node>) -> bool {
    let (Some(a), Some(b)) = (a, b) else { return a.is_none() && b.is_none() };
    (&a.kind, a.mode, a.size, a.mtime, a.inode) == (&b.kind, b.mode, b.size, b.mtime, b.inode)
        && a.ctime.zip(b.ctime).is_none_or(|(a, b)| a == b)
}

pub fn is_file(node: Option<&Node>) -> bool {
    node.is_some_and(|node| node.kind == NodeKind::File)
}

pub fn is_folder(node: Option<&Node>) -> bool {
    node.is_some_and(|node| node.kind == NodeKind::Folder)
}

/// A node with no content and no history.
pub fn bare(kind: NodeKind, mode: u32) -> Node {
    Node { kind, mode, size: 0, mtime: (0, 0), inode: 0, ctime: None }
}

/// A folder stays open to its owner, or nothing could be brought into it.
pub fn folder_mode(mode: u32) -> u32 {
    mode & 0o777 | 0o700
}

pub fn is_absence(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

/// The empty path is `root` itself.
pub fn open(root: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    Ok(fs::openat2(root, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve)?)
}

pub fn open_folder(root: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    open(root, path, OFlags::RDONLY | OFlags::DIRECTORY)
}

/// Anything but a regular file counts as absent, and is not opened.
pub fn open_file(root: impl AsFd, path: &Path) -> io::Result<File> {
    let handle = open(root, path, OFlags::PATH)?;
    if !FileType::from_raw_mode(fs::fstat(&handle)?.st_mode).is_file() {
        return Err(Errno::NOENT.into());
    }
    // Without NONBLOCK, whoever holds a lease on the file could make us wait.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(fs::open(handle_path(&handle), flags, Mode::empty())?.into())
}

pub fn look(root: impl AsFd, path: &Path) -> io::Result<Option<Node>> {
    match open(root, path, OFlags::PATH | OFlags::NOFOLLOW) {
        Err(cause) if is_absence(&cause) => Ok(None),
        handle => node_of(handle?),
    }
}

pub fn node_of(file: impl AsFd) -> io::Result<Option<Node>> {
    node_at(file, OsStr::new(""))
}

/// Sockets, pipes and devices have none.
pub fn node_at(folder: impl AsFd, name: &OsStr) -> io::Result<Option<Node>> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
    let stat = match fs::statx(&folder, name, flags, StatxFlags::BASIC_STATS) {
        Err(Errno::NOENT) => return Ok(None),
        stat => stat?,
    };
    let mode = u32::from(stat.stx_mode);
    Ok(match FileType::from_raw_mode(mode) {
        FileType::RegularFile => Some(Node {
            kind: NodeKind::File,
            mode: mode & 0o777,
            size: stat.stx_size,
            mtime: (stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec),
            inode: stat.stx_ino,
            ctime: (stat.stx_nlink == 1).then_some((stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec)),
        }),
        FileType::Directory => Some(bare(NodeKind::Folder, folder_mode(mode))),
        FileType::Symlink => match fs::readlinkat(&folder, name, Vec::new()) {
            Err(Errno::NOENT | Errno::INVAL) => None,
            to => {
                let to = WirePath::new(OsString::from_vec(to?.into_bytes()));
                Some(bare(NodeKind::Symlink(to), 0))
            }
        },
        _ => None,
    })
}

/// Before Linux 6.13, writes within one tick of the clock get the same time. Once the tick of
/// `node` is over, any write shows.
pub fn outwait(node: &Node) {
    const LONGEST_TICK_MS: u32 = 10;
    let written = node.ctime.unwrap_or(node.mtime);
    for _ in 0..LONGEST_TICK_MS {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        if written != (now.tv_sec, now.tv_nsec as u32) {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
