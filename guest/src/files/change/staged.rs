//! The single steps by which a file gets new content or a new name.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::rc::Rc;

use rustix::fs::{
    FallocateFlags, FlockOperation, Mode, XattrFlags, fallocate, fchmod, fgetxattr, flistxattr,
    flock, fremovexattr, fsetxattr,
};
use rustix::io::Errno;

use crate::files::cause::Cause;

/// The bits of a mode that a changed file keeps.
pub const KEPT_MODE: u32 = 0o1777;
/// Starts each temporary name.
const PREFIX: &str = ".hotcell-";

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

/// A file on its way to a name. A worker that is killed leaves nothing of it behind, where the file
/// system allows.
pub type Staged = hotcell_fs::Staged<Rc<OwnedFd>, Rc<File>>;

pub fn stage(folder: &Rc<OwnedFd>, mode: u32) -> Result<Staged, Errno> {
    let staged = Staged::new(folder.clone(), PREFIX, mode)?;
    // Locked before it has its name, so that no tool builds on what may be taken back.
    let _ = flock(staged.file(), FlockOperation::NonBlockingLockExclusive);
    Ok(staged)
}

/// Gives `staged` another file's name. With `keep`, that file lives on under the name that is returned.
pub fn replace(staged: Staged, name: &OsStr, keep: bool) -> Result<Option<OsString>, Errno> {
    let temporary = staged.close()?;
    if keep {
        return temporary.exchange(name).map(Some);
    }
    let folder = temporary.place().0.clone();
    temporary.replace(folder, name).map(|()| None)
}

pub fn random_name() -> Result<OsString, Errno> {
    Ok(format!("{PREFIX}{}", hotcell_fs::random_name()?).into())
}
