//! Describes files as the protocol's [`Node`]s, and compares those.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Duration;

use hotcell_fs::{Stat, is_absence, open_beneath};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Node, NodeKind};
use rustix::fs::{self, FileType, OFlags};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

/// Whether two descriptions of a path, both made on one machine, show that it did not change.
/// `None` says that nothing is there.
pub fn alike(a: Option<&Node>, b: Option<&Node>) -> bool {
    let (Some(a), Some(b)) = (a, b) else { return a.is_none() && b.is_none() };
    (&a.kind, a.mode, a.size, a.mtime, a.inode) == (&b.kind, b.mode, b.size, b.mtime, b.inode)
        && a.ctime.zip(b.ctime).is_none_or(|(a, b)| a == b)
}

/// Whether something is there, and is a regular file.
pub fn is_file(node: Option<&Node>) -> bool {
    node.is_some_and(|node| node.kind == NodeKind::File)
}

/// Whether something is there, and is a folder.
pub fn is_folder(node: Option<&Node>) -> bool {
    node.is_some_and(|node| node.kind == NodeKind::Folder)
}

/// A node with no size, times or inode, as folders and symlinks have.
pub fn bare(kind: NodeKind, mode: u32) -> Node {
    Node { kind, mode, size: 0, mtime: (0, 0), inode: 0, ctime: None }
}

/// A folder stays open to its owner, or nothing could be brought into it.
pub fn folder_mode(mode: u32) -> u32 {
    mode & 0o777 | 0o700
}

/// Anything but a regular file counts as absent, and is not opened.
pub fn open_file(root: impl AsFd, path: &Path) -> io::Result<File> {
    hotcell_fs::open_file(root, path)?.ok_or(Errno::NOENT.into())
}

/// Describes `path` beneath `root`. What lies behind a symlink counts as absent.
pub fn node_beneath(root: impl AsFd, path: &Path) -> io::Result<Option<Node>> {
    match open_beneath(root, path, OFlags::PATH) {
        Err(cause) if is_absence(&cause) => Ok(None),
        handle => node_of(handle?),
    }
}

pub fn node_of(file: impl AsFd) -> io::Result<Option<Node>> {
    node_at(file, OsStr::new(""))
}

/// Describes `name` in `folder`. Sockets, FIFOs and devices count as absent.
pub fn node_at(folder: impl AsFd, name: &OsStr) -> io::Result<Option<Node>> {
    let stat = match Stat::at(&folder, name) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        stat => stat?,
    };
    Ok(match stat.kind {
        FileType::RegularFile => Some(Node {
            kind: NodeKind::File,
            mode: stat.mode & 0o777,
            size: stat.size,
            mtime: stat.modified,
            inode: stat.identity.inode,
            ctime: (stat.links == 1).then_some(stat.changed),
        }),
        FileType::Directory => Some(bare(NodeKind::Folder, folder_mode(stat.mode))),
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

/// Before Linux 6.13, writes within one tick of the clock get the same time. This waits until the
/// tick in which `node` was written is over, so that any later write shows.
pub fn wait_out_tick(node: &Node) {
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
