//! The stage is the tmpfs at the root of the mount namespace. It holds the hands' own files and
//! mounts, and work cannot see it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use hotcell_protocol::message::Notice;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatVfsMountFlags};
use rustix::fs::{fchmod, fstat, fstatvfs, mkdirat, openat, renameat, statat};
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};
use rustix::process::{fchdir, pivot_root};

use super::tree::{self, Access};

const NULL: &str = "null";
const VOID: &str = "void";
const PUBLISHED: &str = "published";

pub struct Stage {
    top: OwnedFd,
    /// Names what is made here.
    made: u64,
}

impl Stage {
    pub fn new() -> Result<Self> {
        // Nothing that the host mounts later may show up in the cell.
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .context("cannot make the cell's mounts private")?;
        let top = tree::tmpfs(&[("mode", "755")])?;
        // On top of the host's root. Absolute paths still start beneath it, so the host stays in view.
        tree::attach(&top, openat(CWD, "/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
            .context("cannot attach the cell's root")?;
        mkdirat(&top, VOID, Mode::empty())?;
        mkdirat(&top, PUBLISHED, Mode::RWXU)?;
        let stage = Self { top, made: 0 };
        tree::attach(tree::of_host("/dev/null".as_ref(), Access::ReadOnly)?, stage.create(NULL)?)?;
        Ok(stage)
    }

    /// Makes the stage the root of the namespace, and drops the host's mounts.
    pub fn leave_host(&self) -> Result<()> {
        fchdir(&self.top)?;
        pivot_root(".", ".").context("pivot_root")?;
        Ok(unmount(".", UnmountFlags::DETACH)?)
    }

    /// Attaches a mount here, out of sight. Only an attached mount can be copied or mounted on.
    pub fn keep(&mut self, mount: &OwnedFd, is_folder: bool) -> io::Result<()> {
        let point = if is_folder { self.folder()? } else { self.new_file()?.into() };
        Ok(tree::attach(mount, point)?)
    }

    /// A new empty folder.
    pub fn folder(&mut self) -> io::Result<OwnedFd> {
        let name = self.next_name();
        mkdirat(&self.top, &name, Mode::from(0o755))?;
        Ok(openat(&self.top, &name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
    }

    /// A read-only mount of a new file.
    pub fn file(&mut self, content: &[u8]) -> io::Result<OwnedFd> {
        self.stand_in(content, false)
    }

    /// As [`Self::file`], for one that may have to be a program.
    pub fn stand_in(&mut self, content: &[u8], executable: bool) -> io::Result<OwnedFd> {
        let mut file = self.new_file()?;
        file.write_all(content)?;
        if executable {
            fchmod(&file, Mode::from(0o755))?;
        }
        tree::copy(file, "", Access::ReadOnly)
    }

    /// A mount that refuses every access, from uid 0 too: a device where
    /// devices are off, or a read-only folder of mode 000.
    pub fn mask(&self, is_folder: bool) -> io::Result<OwnedFd> {
        tree::copy(&self.top, if is_folder { VOID } else { NULL }, Access::ReadOnly)
    }

    /// Whether `what` is a mask or a decoy.
    pub fn is_mask(&self, what: &OwnedFd) -> io::Result<bool> {
        let (found, null) = (fstat(what)?, statat(&self.top, NULL, AtFlags::empty())?);
        let unreadable = found.st_mode & 0o666 == 0;
        let no_devices = fstatvfs(what)?.f_flag.contains(StatVfsMountFlags::NODEV);
        Ok(no_devices && (found.st_dev, found.st_ino) == (null.st_dev, null.st_ino)
            || unreadable && found.st_dev == fstat(&self.top)?.st_dev)
    }

    /// A mask that looks like a regular file. It is sparse, and nobody may read it.
    pub fn decoy(&mut self, size: u64, mtime: i64, executable: bool) -> io::Result<OwnedFd> {
        let file = self.new_file()?;
        hotcell_fs::make_decoy(&file, size, mtime, executable)?;
        tree::copy(file, "", Access::ReadOnly)
    }

    /// A mask that work can read.
    pub fn notice(&mut self, it: &Notice) -> io::Result<OwnedFd> {
        let file = self.new_file()?;
        hotcell_fs::make_readable_decoy(&file, &it.bytes(), it.size(), it.mtime, it.executable)?;
        tree::copy(file, "", Access::ReadOnly)
    }

    /// A read-only mount of the folder that [`Self::publish`] writes to.
    pub fn published(&self) -> io::Result<OwnedFd> {
        tree::copy(&self.top, PUBLISHED, Access::ReadOnly)
    }

    pub fn publish(&mut self, name: &str, content: &[u8]) -> Result<()> {
        ensure!(!name.contains('/'), "{name} is not a file name");
        let staged = self.next_name();
        self.create(&staged)?.write_all(content)?;
        Ok(renameat(&self.top, &staged, &self.top, format!("{PUBLISHED}/{name}"))?)
    }

    fn new_file(&mut self) -> io::Result<File> {
        let name = self.next_name();
        self.create(&name)
    }

    fn create(&self, name: &str) -> io::Result<File> {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        Ok(openat(&self.top, name, flags, Mode::from(0o644))?.into())
    }

    fn next_name(&mut self) -> String {
        self.made += 1;
        self.made.to_string()
    }
}
