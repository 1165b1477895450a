//! Attaches mounts in the cell's root, which it walks one name at a time. No walk follows a
//! symlink, because earlier cells and running work decide what lies there.

mod pending;
mod walk_cache;

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags, fstat};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MountPropagationFlags};

use self::pending::{PendingMount, TREE};
pub use self::walk_cache::WalkCache;
use super::pins::Pins;
use super::stage::Stage;
use super::tree::{self, Access};
use crate::sys::{MountChange, change_mount};

/// What kind of mount a path lies in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Region {
    /// Made by the hands, and read-only by the time that work runs.
    Skeleton,
    /// Writable and the cell's own, so mount points may be made in it.
    Own,
    /// Writable and the user's. Nothing is made in it.
    Shared,
    ReadOnly,
}

impl Region {
    fn is_writable(self) -> bool {
        matches!(self, Self::Own | Self::Shared)
    }

    fn takes_mount_points(self) -> bool {
        matches!(self, Self::Skeleton | Self::Own)
    }
}

pub struct Root {
    pub stage: Stage,
    top: Rc<OwnedFd>,
    /// The folder of the stage that lies under `top`.
    skeleton: OwnedFd,
    pending: Option<PendingMount>,
    /// In the order of attaching, so the last that matches a path is the one on top.
    regions: Vec<(PathBuf, Region)>,
    writable: Vec<OwnedFd>,
    pins: Pins,
    /// Of the mounts that the cell is built from.
    built: WalkCache,
}

impl Root {
    pub fn new(mut stage: Stage) -> Result<Self> {
        let folder = stage.folder()?;
        let top = tree::copy(&folder, "", Access::ReadWrite)?;
        tree::attach(&top, &folder)?;
        let (regions, writable, pins, built) = Default::default();
        Ok(Self {
            stage,
            top: top.into(),
            built,
            skeleton: folder,
            pending: None,
            regions,
            writable,
            pins,
        })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.top.as_fd()
    }

    pub fn take_writable(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.writable)
    }

    /// Makes the skeleton read-only. Later masks must reach read-only work in
    /// its own mount namespaces, so the mounts become shared.
    pub fn seal(&mut self) -> io::Result<()> {
        self.built = WalkCache::default();
        let none = MountPropagationFlags::empty();
        change_mount(
            &self.top,
            MountChange {
                set: MountAttrFlags::MOUNT_ATTR_RDONLY,
                propagation: none,
                recursive: false,
            },
        )?;
        change_mount(
            &self.top,
            MountChange {
                set: MountAttrFlags::empty(),
                propagation: MountPropagationFlags::SHARED,
                recursive: true,
            },
        )
    }

    pub fn attach(&mut self, target: &Path, mount: OwnedFd, region: Region) -> Result<()> {
        let is_folder = kind_of(&mount)?.is_dir();
        let (parent, name, above) = self.make_parent(target)?;
        let point = make_entry(&parent, name, is_folder, above)?;
        tree::attach(&mount, point)?;
        self.regions.push((target.to_owned(), region));
        if region.is_writable() {
            self.writable.push(mount);
        }
        Ok(())
    }

    pub fn symlink(&mut self, path: &Path, to: &Path) -> Result<()> {
        let (parent, name, region) = self.make_parent(path)?;
        match fs::readlinkat(&parent, name, Vec::new()) {
            Ok(present) if present.as_bytes() == to.as_os_str().as_bytes() => return Ok(()),
            _ if !region.takes_mount_points() => bail!("it lies in a folder of the host"),
            Err(Errno::NOENT) => {}
            _ => move_aside(&parent, name)?,
        }
        match fs::symlinkat(to, &parent, name) {
            // A second cell on this home made it meanwhile.
            Ok(()) | Err(Errno::EXIST) => Ok(()),
            Err(cause) => Err(cause.into()),
        }
    }

    /// Opens `path` without following it. `None` if work cannot reach it either.
    pub fn reach(&mut self, path: &Path) -> Result<Option<OwnedFd>> {
        self.walk(&mut WalkCache::default(), path, false)
    }

    /// As [`Self::reach`], for one path of many, and pins the folders above it.
    pub fn reach_and_pin(&mut self, cache: &mut WalkCache, path: &Path) -> Result<Option<OwnedFd>> {
        self.walk(cache, path, true)
    }

    fn walk(&mut self, cache: &mut WalkCache, path: &Path, pins: bool) -> Result<Option<OwnedFd>> {
        let way = names(path)?;
        let pending = self.pending.as_ref().filter(|pending| path.starts_with(&pending.target));
        let (mut walked, mut at) = match (cache.resume(path), pending) {
            (Some(resumed), _)
                if pending.is_none_or(|pending| resumed.0.starts_with(&pending.target)) =>
            {
                resumed
            }
            (_, Some(pending)) => {
                (pending.target.clone(), open_entry(&pending.folder, OsStr::new(TREE))?.into())
            }
            _ => (PathBuf::from("/"), self.top.clone()),
        };
        for name in &way[depth(&walked)..] {
            let next = match open_entry(&at, name) {
                Ok(next) => next,
                Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
                // Work could change the mode of a folder that is its own.
                Err(Errno::ACCESS) if fstat(&at)?.st_uid != rustix::process::geteuid().as_raw() => {
                    return Ok(None);
                }
                Err(cause) => return Err(cause.into()),
            };
            if pins && !cache.has(&walked) {
                self.pin(&walked, &at)?;
                cache.extend(&walked, &at);
            }
            walked.push(name);
            at = next.into();
        }
        Ok(Some(Rc::try_unwrap(at).or_else(|top| top.try_clone())?))
    }

    /// Holds `what`, which is at `path`, in place if work could move it.
    pub fn pin(&mut self, path: &Path, what: &OwnedFd) -> io::Result<()> {
        match self.mount_of(path) {
            (top, region) if region.is_writable() && top != path => {
                self.pins.hold(&mut self.stage, what)
            }
            _ => Ok(()),
        }
    }

    fn mount_of(&self, path: &Path) -> (&Path, Region) {
        let above = self.regions.iter().rev().find(|(top, _)| path.starts_with(top));
        above.map_or((Path::new("/"), Region::Skeleton), |(top, region)| (top, *region))
    }

    fn make_parent<'a>(&mut self, path: &'a Path) -> Result<(Rc<OwnedFd>, &'a OsStr, Region)> {
        let names = names(path)?;
        let (last, above) = names.split_last().context("the cell's root cannot be replaced")?;
        let (mut walked, mut at) =
            self.built.resume(path).unwrap_or_else(|| ("/".into(), self.top.clone()));
        for name in &above[depth(&walked)..] {
            let (_, region) = self.mount_of(&walked);
            walked.push(name);
            at = make_entry(&at, name, true, region)
                .with_context(|| format!("at {}", walked.display()))?
                .into();
            // An earlier cell may have locked everyone out of a folder on the way to the workspace.
            if self.mount_of(&walked).1 == Region::Own
                && let mode = Mode::from_raw_mode(fstat(&at)?.st_mode)
                && !mode.contains(Mode::RWXU)
            {
                let _ = fs::chmodat(&at, ".", mode | Mode::RWXU, AtFlags::empty());
            }
            self.pin(&walked, &at)?;
            self.built.extend(&walked, &at);
        }
        Ok((at, last, self.mount_of(&walked).1))
    }
}

/// How many names an absolute path has.
fn depth(path: &Path) -> usize {
    path.components().count() - 1
}

fn names(path: &Path) -> Result<Vec<&OsStr>> {
    let mut parts = path.components();
    let absolute = parts.next() == Some(Component::RootDir);
    let names =
        parts.map(|part| if let Component::Normal(name) = part { Some(name) } else { None });
    names
        .collect::<Option<_>>()
        .filter(|_| absolute)
        .context("the path is relative or has `..` in it")
}

pub fn kind_of(what: &OwnedFd) -> rustix::io::Result<FileType> {
    Ok(FileType::from_raw_mode(fstat(what)?.st_mode))
}

fn open_entry(folder: &OwnedFd, name: &OsStr) -> rustix::io::Result<OwnedFd> {
    fs::openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Opens a folder or a file to mount on, and makes it where the region allows.
fn make_entry(folder: &OwnedFd, name: &OsStr, is_folder: bool, region: Region) -> Result<OwnedFd> {
    // Another cell on the same home may be changing this very name.
    for _ in 0..8 {
        match open_entry(folder, name) {
            Ok(entry) if kind_of(&entry)?.is_dir() == is_folder => return Ok(entry),
            Ok(_) if region.takes_mount_points() => move_aside(folder, name)?,
            Ok(_) if is_folder => bail!("a file or symlink is there, not a folder"),
            Ok(_) => bail!("a folder is there, not a file"),
            Err(Errno::NOENT) if region.takes_mount_points() => {
                let made = if is_folder {
                    fs::mkdirat(folder, name, Mode::from(0o755))
                } else {
                    fs::mknodat(folder, name, FileType::RegularFile, Mode::from(0o644), 0)
                };
                made.or_else(|cause| if cause == Errno::EXIST { Ok(()) } else { Err(cause) })?;
            }
            Err(Errno::NOENT) => {
                bail!("it does not exist, and hotcell makes nothing in a folder of the host")
            }
            Err(cause) => return Err(cause.into()),
        }
    }
    bail!("it keeps changing")
}

fn move_aside(folder: &OwnedFd, name: &OsStr) -> Result<()> {
    let mut aside = OsStr::from_bytes(&name.as_bytes()[..name.len().min(200)]).to_owned();
    aside.push(format!(".moved-aside-{}", &hotcell_fs::random_name()?[..8]));
    match fs::renameat_with(folder, name, folder, aside, RenameFlags::NOREPLACE) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(cause) => Err(cause).context("cannot move aside what is in the way"),
    }
}
