//! The single steps by which a file gets new content or a new name.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::rc::Rc;

use rustix::fs::{
    AtFlags, CWD, FallocateFlags, FlockOperation, Mode, OFlags, RenameFlags, XattrFlags, fallocate,
    fchmod, fgetxattr, flistxattr, flock, fremovexattr, fsetxattr, linkat, openat, renameat,
    renameat_with, unlinkat,
};
use rustix::io::Errno;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::files::cause::Cause;
use crate::files::locate::handle;

/// The bits of a mode that a changed file keeps.
pub const KEPT_MODE: u32 = 0o1777;

/// Renames, unless `new` exists.
pub fn rename_to_free(from: &OwnedFd, old: &OsStr, to: &OwnedFd, new: &OsStr) -> Result<(), Errno> {
    match renameat_with(from, old, to, new, RenameFlags::NOREPLACE) {
        // NFS and some FUSE file systems know no flags.
        Err(Errno::INVAL) if handle(to, new).is_ok() => Err(Errno::EXIST),
        Err(Errno::INVAL) => renameat(from, old, to, new),
        renamed => renamed,
    }
}

pub fn overwrite(file: &File, content: &[u8]) -> Result<(), Cause> {
    let length = content.len() as u64;
    // Space is claimed first, so that a full disk leaves the old content whole.
    if let Err(full @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) =
        fallocate(file, FallocateFlags::KEEP_SIZE, 0, length)
    {
        return Err(full.into());
    }
    file.write_all_at(content, 0)?;
    Ok(file.set_len(length)?)
}

pub fn copy_metadata(old: &File, new: &File) -> Result<(), Cause> {
    let (wanted, present) = (old.metadata()?, new.metadata()?);
    if (wanted.uid(), wanted.gid()) != (present.uid(), present.gid()) {
        fchown(new, Some(wanted.uid()), Some(wanted.gid()))?;
    }
    let (kept, inherited) = (attributes(old)?, attributes(new)?);
    for name in inherited.keys().filter(|name| !kept.contains_key(*name)) {
        fremovexattr(new, name.as_slice())?;
    }
    for (name, value) in kept.iter().filter(|&(name, value)| inherited.get(name) != Some(value)) {
        fsetxattr(new, name.as_slice(), value, XattrFlags::empty())?;
    }
    // Last, because an ACL sets the mode too. As after any write by work, no set-id bit stays.
    Ok(fchmod(new, Mode::from_raw_mode(wanted.mode() & KEPT_MODE))?)
}

fn attributes(file: &File) -> Result<BTreeMap<Vec<u8>, Vec<u8>>, Errno> {
    // The kernel's limit, both for the list of names and for one value.
    let mut buffer = vec![0; 64 << 10];
    let names = match flistxattr(file, &mut buffer[..]) {
        Err(Errno::NOTSUP) => Vec::new(),
        length => buffer[..length?].to_vec(),
    };
    let mut attributes = BTreeMap::new();
    for name in names.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let length = fgetxattr(file, name, &mut buffer[..])?;
        attributes.insert(name.to_vec(), buffer[..length].to_vec());
    }
    Ok(attributes)
}

/// A file on its way to a name. It has none where the file system allows, so
/// that a worker that is killed leaves nothing behind.
pub struct Staged {
    folder: Rc<OwnedFd>,
    pub file: Rc<File>,
    temporary_name: Option<OsString>,
}

impl Staged {
    pub fn new(folder: &Rc<OwnedFd>, mode: u32) -> Result<Self, Errno> {
        let (access, mode) = (OFlags::WRONLY | OFlags::CLOEXEC, Mode::from(mode));
        let (file, temporary_name) = match openat(folder, ".", access | OFlags::TMPFILE, mode) {
            Err(Errno::NOTSUP | Errno::ISDIR) => {
                let name = random_name()?;
                (openat(folder, &name, access | OFlags::CREATE | OFlags::EXCL, mode)?, Some(name))
            }
            file => (file?, None),
        };
        // Locked before it has its name, so that no tool builds on what may be taken back.
        let _ = flock(&file, FlockOperation::NonBlockingLockExclusive);
        Ok(Self { folder: folder.clone(), file: Rc::new(file.into()), temporary_name })
    }

    /// Takes a name that must be free.
    pub fn create(mut self, name: &OsStr) -> Result<(), Errno> {
        let Some(temporary) = &self.temporary_name else { return self.link(name) };
        rename_to_free(&self.folder, temporary, &self.folder, name)?;
        self.temporary_name = None;
        Ok(())
    }

    /// Takes another file's name. With `keep`, that file lives on under the name that is returned.
    pub fn replace(mut self, name: &OsStr, keep: bool) -> Result<Option<OsString>, Errno> {
        let temporary = match self.temporary_name.clone() {
            Some(temporary) => temporary,
            None => {
                let temporary = random_name()?;
                self.link(&temporary)?;
                self.temporary_name.insert(temporary).clone()
            }
        };
        let flags = if keep { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
        renameat_with(&self.folder, temporary, &self.folder, name, flags)?;
        Ok(self.temporary_name.take().filter(|_| keep))
    }

    fn link(&self, name: &OsStr) -> Result<(), Errno> {
        // Before Linux 6.10, AT_EMPTY_PATH needs a capability.
        let own = hotcell_fs::handle_path(&self.file);
        linkat(CWD, own, &self.folder, name, AtFlags::SYMLINK_FOLLOW)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(name) = &self.temporary_name {
            let _ = unlinkat(&self.folder, name, AtFlags::empty());
        }
    }
}

pub fn random_name() -> Result<OsString, Errno> {
    let mut random = [0; 8];
    getrandom(&mut random, GetRandomFlags::empty())?;
    Ok(format!(".hotcell-{:016x}", u64::from_ne_bytes(random)).into())
}
