//! Lists the files that processes have open, and the room that each takes.

use std::os::fd::AsFd;

use rustix::fs::{self, AtFlags, CWD, Statx, StatxFlags};

use crate::processes::{Process, Processes};

/// The folders under `limits.tmp`.
pub const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

pub struct OpenFile {
    /// Its link, beneath `/proc`.
    link: String,
    pub device: u64,
    pub inode: u64,
    /// Without its holes.
    pub bytes: u64,
    pub length: u64,
}

impl OpenFile {
    /// The link's own mode shows how the file was opened.
    pub fn is_for_writing(&self, processes: &Processes) -> bool {
        let link = fs::statat(processes, &self.link, AtFlags::SYMLINK_NOFOLLOW);
        link.is_ok_and(|link| link.st_mode & libc::S_IWUSR != 0)
    }

    pub fn is_memfd(&self, processes: &Processes) -> bool {
        let name = fs::readlinkat(processes, &self.link, Vec::new());
        name.is_ok_and(|name| name.as_bytes().starts_with(b"/memfd:"))
    }
}

/// The regular files of `process`, deleted ones too.
pub fn open_files(processes: &Processes, process: &Process) -> impl Iterator<Item = OpenFile> {
    processes.descriptor_links(process).into_iter().filter_map(move |link| {
        let stat = cached_stat(processes, &link)?;
        (u32::from(stat.stx_mode) & libc::S_IFMT == libc::S_IFREG).then(|| OpenFile {
            link,
            device: device_of(&stat),
            inode: stat.stx_ino,
            bytes: stat.stx_blocks.saturating_mul(512),
            length: stat.stx_size,
        })
    })
}

/// The device of a temporary folder, unless the policy has mounted a disk in its place.
pub fn temporary_device(folder: &str) -> Option<u64> {
    let device = device_of(&cached_stat(CWD, folder)?);
    let is_in_memory = fs::statfs(folder).is_ok_and(|it| it.f_type == libc::TMPFS_MAGIC);
    is_in_memory.then_some(device)
}

pub fn is_temporary(device: u64) -> bool {
    TEMPORARY.into_iter().any(|folder| temporary_device(folder) == Some(device))
}

/// What the kernel knows of a file without asking a server, which could be dead.
pub fn cached_stat(folder: impl AsFd, path: &str) -> Option<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    fs::statx(folder, path, flags, StatxFlags::BASIC_STATS).ok()
}

pub fn device_of(stat: &Statx) -> u64 {
    fs::makedev(stat.stx_dev_major, stat.stx_dev_minor)
}
