//! A scratch folder for the unit tests, which all run on the real kernel.

use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::{fs, io};

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

pub struct Scratch {
    /// It has no symlink in it.
    pub top: PathBuf,
    pub root: OwnedFd,
}

impl Scratch {
    /// Each of `files` holds its own name.
    pub fn with(files: &[&str]) -> Self {
        let top = tempfile::tempdir().unwrap().keep().canonicalize().unwrap();
        for name in files {
            fs::create_dir_all(top.join(name).parent().unwrap()).unwrap();
            fs::write(top.join(name), name).unwrap();
        }
        Self { root: crate::open(&top, OFlags::PATH).unwrap(), top }
    }

    pub fn at(&self, name: &str) -> PathBuf {
        self.top.join(name)
    }

    pub fn link(&self, name: &str, target: &str) {
        symlink(target, self.at(name)).unwrap();
    }

    pub fn fifo(&self, name: &str) {
        rustix::fs::mknodat(CWD, self.at(name), FileType::Fifo, Mode::RWXU, 0).unwrap();
    }

    pub fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.at(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    pub fn mode(&self, name: &str) -> u32 {
        fs::symlink_metadata(self.at(name)).unwrap().permissions().mode() & 0o7777
    }

    pub fn names(&self) -> Vec<String> {
        let names = fs::read_dir(&self.top).unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
        names.sort();
        names
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = crate::remove_tree(&self.top);
    }
}

/// Makes modes bind the calling thread, even if root runs the tests.
pub fn obey_modes() {
    let mut sets = capabilities(None).unwrap();
    sets.effective = CapabilitySet::empty();
    set_capabilities(None, sets).unwrap();
}

pub fn errno<T>(result: io::Result<T>) -> Option<Errno> {
    Errno::from_io_error(&result.err()?)
}
