//! Covers private and protected paths with mounts, at the start and while the cell runs.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_protocol::message::{Cover, Shields};
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, fstat, statx};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};

use super::root::{Root, WalkCache, kind_of};
use super::tree::{self, Access};

/// How often the host may replace a file under us before we give up.
const TRIES: usize = 64;

pub struct Shielding {
    root: Root,
    /// By mount id. The kernel drops a cover when the host replaces the file
    /// under it, so only the mount on top can say whether one still stands.
    covers: HashMap<u64, Cover>,
    /// By their files' identities, which also their copies within a read-only folder have.
    stand_ins: HashMap<(u64, u64), Cover>,
    /// What must be read-only once a mask comes off it.
    protected: HashSet<PathBuf>,
}

impl Shielding {
    pub(super) fn new(root: Root) -> Self {
        Self { root, covers: HashMap::new(), stand_ins: HashMap::new(), protected: HashSet::new() }
    }

    pub(super) fn root_mut(&mut self) -> &mut Root {
        &mut self.root
    }

    pub fn apply(&mut self, shields: &Shields) -> Result<()> {
        for path in &shields.lift {
            self.lift(path.as_path()).with_context(|| format!("cannot uncover {path}"))?;
        }
        let mut cache = WalkCache::default();
        for shield in &shields.raise {
            self.raise(&mut cache, shield.path.as_path(), &shield.cover)
                .with_context(|| format!("cannot cover {}", shield.path))?;
        }
        for (name, content) in &shields.publish {
            self.root
                .stage
                .publish(name, content)
                .with_context(|| format!("cannot publish {name}"))?;
        }
        Ok(())
    }

    fn lift(&mut self, path: &Path) -> Result<()> {
        while let Some(top) = self.root.reach(path)? {
            if !self.cover_on(&top)?.is_some_and(Cover::is_mask) {
                break;
            }
            match unmount(hotcell_fs::handle_path(&top), UnmountFlags::DETACH) {
                Ok(()) => {}
                // The host replaced the file, which dropped the mask.
                Err(Errno::INVAL | Errno::NOENT) => break,
                Err(cause) => return Err(cause.into()),
            }
        }
        match self.protected.contains(path) {
            true => self.raise(&mut WalkCache::default(), path, &Cover::ReadOnly),
            false => Ok(()),
        }
    }

    fn raise(&mut self, cache: &mut WalkCache, path: &Path, cover: &Cover) -> Result<()> {
        if *cover == Cover::ReadOnly {
            self.protected.insert(path.to_owned());
        }
        let mut tries = 0;
        loop {
            tries += 1;
            let Some(target) = self.root.reach_along(cache, path)? else { return Ok(()) };
            match self.cover(path, &target, cover) {
                Err(cause) if tries < TRIES && was_replaced(&target, &cause) => {
                    *cache = WalkCache::default()
                }
                outcome => return Ok(outcome?),
            }
        }
    }

    fn cover(&mut self, path: &Path, target: &OwnedFd, cover: &Cover) -> std::io::Result<()> {
        let kind = kind_of(target)?;
        let mount = match (cover, self.cover_on(target)?) {
            (_, Some(standing)) if standing == cover => return Ok(()),
            (Cover::ReadOnly | Cover::Pin, Some(_)) => return Ok(()),
            (Cover::Pin, None) => return self.root.pin(path, target),
            _ if kind.is_symlink() => return self.root.pin(path, target),
            (Cover::ReadOnly, None) => tree::copy(target, "", Access::ReadOnly)?,
            (Cover::Decoy { size, mtime, executable }, _) if !kind.is_dir() => {
                self.root.stage.decoy(*size, *mtime, *executable)?
            }
            (Cover::StandIn { content, executable }, _) if !kind.is_dir() => {
                let mount = self.root.stage.stand_in(content, *executable)?;
                self.stand_ins.insert(identity(&mount)?, cover.clone());
                return Ok(tree::attach(&mount, target)?);
            }
            (Cover::Hide | Cover::Decoy { .. } | Cover::StandIn { .. }, _) => {
                self.root.stage.mask(kind.is_dir())?
            }
        };
        tree::attach(&mount, target)?;
        self.covers.extend(mount_rooted_at(&mount)?.map(|id| (id, cover.clone())));
        Ok(())
    }

    /// A cover's id can come back on a mount that is no cover, such as the
    /// copy of a mask inside a read-only folder. So a mask must also look like one.
    fn cover_on(&self, what: &OwnedFd) -> std::io::Result<Option<&Cover>> {
        let Some(id) = mount_rooted_at(what)? else { return Ok(None) };
        if let Some(stand_in) = self.stand_ins.get(&identity(what)?) {
            return Ok(Some(stand_in));
        }
        let is_mask = self.root.stage.is_mask(what)?;
        Ok(match self.covers.get(&id) {
            Some(decoy @ Cover::Decoy { .. }) if is_mask => Some(decoy),
            _ if is_mask => Some(&Cover::Hide),
            _ if rustix::fs::fstatvfs(what)?
                .f_flag
                .contains(rustix::fs::StatVfsMountFlags::RDONLY) =>
            {
                self.covers.get(&id).filter(|cover| **cover == Cover::ReadOnly)
            }
            _ => None,
        })
    }
}

fn mount_rooted_at(what: &OwnedFd) -> std::io::Result<Option<u64>> {
    let status = statx(what, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?;
    Ok(status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT).then_some(status.stx_mnt_id))
}

fn identity(what: &OwnedFd) -> std::io::Result<(u64, u64)> {
    Ok(fstat(what).map(|status| (status.st_dev, status.st_ino))?)
}

fn was_replaced(target: &OwnedFd, cause: &std::io::Error) -> bool {
    matches!(Errno::from_io_error(cause), Some(Errno::NOENT | Errno::INVAL))
        || fstat(target).is_ok_and(|status| status.st_nlink == 0)
}
