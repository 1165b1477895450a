//! A file or symlink that is not in its place yet. Dropping it leaves nothing behind.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use crate::disk;

pub const PREFIX: &str = ".hotcell-staged-";

/// A name in `folder` that nobody else uses.
pub struct Spare {
    pub folder: Arc<OwnedFd>,
    pub name: String,
}

impl Spare {
    fn new(folder: Arc<OwnedFd>) -> io::Result<Self> {
        Ok(Self { folder, name: format!("{PREFIX}{}", disk::random_name()?) })
    }

    pub fn symlink(folder: Arc<OwnedFd>, to: &Path) -> io::Result<Self> {
        let spare = Self::new(folder)?;
        fs::symlinkat(to, &spare.folder, &spare.name)?;
        Ok(spare)
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        let _ = fs::unlinkat(&self.folder, &self.name, AtFlags::empty());
    }
}

/// Where the file system allows, it has no name until it is whole, so not even SIGKILL leaves a part.
pub struct Staged {
    file: File,
    spare: Spare,
    is_named: bool,
}

impl Staged {
    pub fn new(folder: Arc<OwnedFd>) -> io::Result<Self> {
        let spare = Spare::new(folder)?;
        let open = |name: &str, flags| {
            let flags = flags | OFlags::RDWR | OFlags::CLOEXEC;
            fs::openat(&spare.folder, name, flags, Mode::RUSR | Mode::WUSR)
        };
        let (file, is_named) = match open(".", OFlags::TMPFILE) {
            Err(Errno::OPNOTSUPP) => (open(&spare.name, OFlags::CREATE | OFlags::EXCL)?, true),
            file => (file?, false),
        };
        Ok(Self { file: file.into(), spare, is_named })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn close(self) -> io::Result<Spare> {
        let Self { file, spare, is_named } = self;
        if !is_named {
            let nameless = disk::handle_path(&file);
            fs::linkat(CWD, nameless, &spare.folder, &spare.name, AtFlags::SYMLINK_FOLLOW)?;
        }
        Ok(spare)
    }
}
