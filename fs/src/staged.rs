//! Writes a file out of sight, and gives it its name only when it is whole.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, RenameFlags, linkat, openat, renameat, renameat_with, statat,
    symlinkat, unlinkat,
};
use rustix::io::{Errno, Result};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::handle_path;

/// Sixteen hexadecimal digits that nobody can guess.
pub fn random_name() -> Result<String> {
    // In a static program the `getrandom` crate reads /dev/urandom, which the hands may not have.
    let mut random = [0; 8];
    getrandom(&mut random, GetRandomFlags::empty())?;
    Ok(format!("{:016x}", u64::from_ne_bytes(random)))
}

/// Renames `old` in the folder `from` to `new` in the folder `to`. It fails with `EEXIST` if that
/// name is taken.
pub fn rename_to_free(from: impl AsFd, old: &OsStr, to: impl AsFd, new: &OsStr) -> Result<()> {
    match renameat_with(&from, old, &to, new, RenameFlags::NOREPLACE) {
        // NFS and some FUSE file systems know no flags.
        Err(Errno::INVAL) => rename_if_seen_free(from, old, to, new),
        renamed => renamed,
    }
}

fn rename_if_seen_free(from: impl AsFd, old: &OsStr, to: impl AsFd, new: &OsStr) -> Result<()> {
    match statat(&to, new, AtFlags::SYMLINK_NOFOLLOW) {
        Ok(_) => Err(Errno::EXIST),
        Err(Errno::NOENT) => renameat(from, old, to, new),
        Err(error) => Err(error),
    }
}

/// A file or symlink under a random name. Dropping this removes it.
pub struct TemporaryName<Folder: AsFd> {
    folder: Folder,
    /// It is empty once the name is no longer ours to remove.
    name: OsString,
}

impl<Folder: AsFd> TemporaryName<Folder> {
    /// Makes a symlink to `target` in `folder`, under a name that starts with `prefix`.
    pub fn symlink(folder: Folder, prefix: &str, target: &Path) -> Result<Self> {
        let name = prefixed(prefix)?;
        symlinkat(target, &folder, &name)?;
        Ok(Self { folder, name })
    }

    /// The folder, and the name in it.
    pub fn place(&self) -> (&Folder, &OsStr) {
        (&self.folder, &self.name)
    }

    /// Takes `name` in `folder`, in place of whatever has it.
    pub fn replace(mut self, folder: impl AsFd, name: &OsStr) -> Result<()> {
        renameat(&self.folder, &self.name, folder, name).map(|()| self.name.clear())
    }

    /// Swaps names with `name` in the same folder. What had that name lives on under the one that
    /// is returned, and is the caller's to remove.
    pub fn exchange(mut self, name: &OsStr) -> Result<OsString> {
        renameat_with(&self.folder, &self.name, &self.folder, name, RenameFlags::EXCHANGE)?;
        Ok(std::mem::take(&mut self.name))
    }
}

impl<Folder: AsFd> Drop for TemporaryName<Folder> {
    fn drop(&mut self) {
        if !self.name.is_empty() {
            let _ = unlinkat(&self.folder, &self.name, AtFlags::empty());
        }
    }
}

fn prefixed(prefix: &str) -> Result<OsString> {
    Ok(format!("{prefix}{}", random_name()?).into())
}

/// A new file on its way to a name. Where the file system allows, it has no name until then, so not
/// even SIGKILL leaves a part of it behind. `Folder` and `Content` may be shared pointers.
pub struct Staged<Folder: AsFd, Content = File> {
    file: Content,
    prefix: &'static str,
    /// Its name is empty while the file has none.
    temporary: TemporaryName<Folder>,
}

impl<Folder: AsFd, Content: AsFd + From<File>> Staged<Folder, Content> {
    /// Makes an empty file in `folder` with `mode`, less the umask. Any temporary name that it
    /// gets starts with `prefix`.
    pub fn new(folder: Folder, prefix: &'static str, mode: u32) -> Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        match openat(&folder, ".", flags, Mode::from(mode)) {
            Err(Errno::NOTSUP | Errno::ISDIR) => Self::named(folder, prefix, mode),
            file => Ok(Self::of(file?.into(), prefix, folder, OsString::new())),
        }
    }

    fn named(folder: Folder, prefix: &'static str, mode: u32) -> Result<Self> {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
        let name = prefixed(prefix)?;
        Ok(Self::of(openat(&folder, &name, flags, Mode::from(mode))?.into(), prefix, folder, name))
    }

    fn of(file: File, prefix: &'static str, folder: Folder, name: OsString) -> Self {
        Self { file: file.into(), prefix, temporary: TemporaryName { folder, name } }
    }

    /// The file, open for reading and writing.
    pub fn file(&self) -> &Content {
        &self.file
    }

    /// Gives the file `name` in its folder. It fails with `EEXIST` if that name is taken.
    pub fn create(mut self, name: &OsStr) -> Result<()> {
        let (folder, temporary) = self.temporary.place();
        if temporary.is_empty() {
            return self.link(name);
        }
        rename_to_free(folder, temporary, folder, name).map(|()| self.temporary.name.clear())
    }

    /// Lets go of the file, which keeps a temporary name from which it can replace another.
    pub fn close(mut self) -> Result<TemporaryName<Folder>> {
        if self.temporary.name.is_empty() {
            let name = prefixed(self.prefix)?;
            self.link(&name)?;
            self.temporary.name = name;
        }
        Ok(self.temporary)
    }

    fn link(&self, name: &OsStr) -> Result<()> {
        // Before Linux 6.10, AT_EMPTY_PATH needs a capability.
        linkat(CWD, handle_path(&self.file), &self.temporary.folder, name, AtFlags::SYMLINK_FOLLOW)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::read_to_string;
    use std::io::Write;
    use std::os::fd::OwnedFd;

    use super::*;
    use crate::testing::Scratch;

    /// Runs `test` with `O_TMPFILE`, and as on a file system that lacks it.
    fn both_ways(test: impl for<'a> Fn(&'a Scratch, &dyn Fn() -> Staged<&'a OwnedFd>)) {
        for is_named in [false, true] {
            let scratch = Scratch::with(&["old"]);
            test(&scratch, &|| {
                let make = if is_named { Staged::named } else { Staged::new };
                let staged: Staged<_> = make(&scratch.root, ".staged-", 0o600).unwrap();
                staged.file().write_all(b"new").unwrap();
                staged
            });
        }
    }

    #[test]
    fn what_is_dropped_leaves_nothing_behind() {
        both_ways(|scratch, stage| {
            drop(stage());
            let file = stage().close().unwrap();
            let link = TemporaryName::symlink(&scratch.root, ".staged-", "old".as_ref()).unwrap();
            assert_eq!(scratch.names().len(), 3);
            drop((file, link));
            assert_eq!(scratch.names(), ["old"]);
        });
    }

    #[test]
    fn only_a_free_name_is_created() {
        both_ways(|scratch, stage| {
            scratch.link("dangling", "nowhere");
            let created = ["old", "dangling", "free"].map(|name| stage().create(name.as_ref()));
            assert_eq!(created, [Err(Errno::EXIST), Err(Errno::EXIST), Ok(())]);
            assert_eq!(scratch.names(), ["dangling", "free", "old"]);
            assert_eq!(read_to_string(scratch.at("free")).unwrap(), "new");
        });
    }

    #[test]
    fn a_symlink_is_replaced_and_not_written_through() {
        both_ways(|scratch, stage| {
            scratch.link("link", "old");
            stage().close().unwrap().replace(&scratch.root, "link".as_ref()).unwrap();
            let content = ["link", "old"].map(|name| read_to_string(scratch.at(name)).unwrap());
            assert_eq!(content, ["new", "old"]);
            let kept = stage().close().unwrap().exchange("old".as_ref()).unwrap();
            assert_eq!(read_to_string(scratch.top.join(kept)).unwrap(), "old");
        });
    }

    #[test]
    fn a_rename_replaces_nothing_even_without_the_flag() {
        let scratch = Scratch::with(&["file"]);
        scratch.link("dangling", "nowhere");
        let root = &scratch.root;
        let rename = |to: &str| rename_if_seen_free(root, "file".as_ref(), root, to.as_ref());
        assert_eq!(["dangling", "free"].map(rename), [Err(Errno::EXIST), Ok(())]);
    }
}
