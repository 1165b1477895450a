//! Covers paths with masks and drafts, which are mounts, at the start and while the cell runs.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::Path;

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
    /// Stand-ins, notices and drafts by their files' identities, each with whether it lies on another mask.
    stand_ins: HashMap<(u64, u64), (Cover, bool)>,
    drafts: Option<OwnedFd>,
}

impl Shielding {
    pub(super) fn new(root: Root, drafts: Option<OwnedFd>) -> Self {
        Self { root, covers: HashMap::new(), stand_ins: HashMap::new(), drafts }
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
            if !self.take_off(&top)? {
                break;
            }
        }
        Ok(())
    }

    /// False if the host has replaced the file, which dropped the mask.
    fn take_off(&mut self, top: &OwnedFd) -> std::io::Result<bool> {
        self.stand_ins.remove(&identity(top)?);
        match unmount(hotcell_fs::handle_path(top), UnmountFlags::DETACH) {
            Ok(()) => Ok(true),
            Err(Errno::INVAL | Errno::NOENT) => Ok(false),
            Err(cause) => Err(cause.into()),
        }
    }

    fn raise(&mut self, cache: &mut WalkCache, path: &Path, cover: &Cover) -> Result<()> {
        let mut tries = 0;
        loop {
            tries += 1;
            let target = match cover {
                Cover::Draft(_) => self.root.reach(path)?,
                _ => self.root.reach_and_pin(cache, path)?,
            };
            let Some(target) = target else { return Ok(()) };
            // A masked file keeps its lowest cover throughout, and only those above it are exchanged.
            // Nothing can be mounted on a draft that has lost its name.
            let is_spent = |(old, is_upper): &(Cover, bool)| {
                let is_nameless = || fstat(&target).is_ok_and(|status| status.st_nlink == 0);
                old != cover && (*is_upper || (matches!(old, Cover::Draft(_)) && is_nameless()))
            };
            if cover.is_mask() && self.stand_ins.get(&identity(&target)?).is_some_and(is_spent) {
                self.take_off(&target)?;
                continue;
            }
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
        let standing = self.cover_on(target)?;
        let is_upper = standing.is_some();
        let mount = match (cover, standing) {
            (_, Some(standing)) if standing == cover => return Ok(()),
            (Cover::Pin, Some(_)) => return Ok(()),
            (Cover::Pin, None) => return self.root.pin(path, target),
            (Cover::Draft(name), _) => {
                let drafts =
                    self.drafts.as_ref().filter(|_| !name.contains('/')).ok_or(Errno::INVAL)?;
                match tree::copy(drafts, name, Access::ReadWrite) {
                    // The brain has dropped it since, or the person has made a folder there.
                    Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(()),
                    _ if kind.is_dir() => return Ok(()),
                    draft => draft?,
                }
            }
            _ if kind.is_symlink() && !is_upper => return self.root.pin(path, target),
            (Cover::Decoy { size, mtime, executable }, _) if !kind.is_dir() => {
                self.root.stage.decoy(*size, *mtime, *executable)?
            }
            (Cover::StandIn { content, executable }, _) if !kind.is_dir() => {
                self.root.stage.stand_in(content, *executable)?
            }
            (Cover::Notice(notice), _) if !kind.is_dir() => self.root.stage.notice(notice)?,
            (Cover::Hide | Cover::Decoy { .. } | Cover::StandIn { .. } | Cover::Notice(_), _) => {
                self.root.stage.mask(kind.is_dir())?
            }
        };
        tree::attach(&mount, target)?;
        match cover {
            Cover::StandIn { .. } | Cover::Notice(_) | Cover::Draft(_) if !kind.is_dir() => {
                self.stand_ins.insert(identity(&mount)?, (cover.clone(), is_upper));
            }
            _ => self.covers.extend(mount_rooted_at(&mount)?.map(|id| (id, cover.clone()))),
        }
        Ok(())
    }

    /// A cover's id can come back on a mount that is no cover, such as the
    /// copy of a mask within a granted folder. So a mask must also look like one.
    fn cover_on(&self, what: &OwnedFd) -> std::io::Result<Option<&Cover>> {
        let Some(id) = mount_rooted_at(what)? else { return Ok(None) };
        if let Some((stand_in, _)) = self.stand_ins.get(&identity(what)?) {
            return Ok(Some(stand_in));
        }
        let is_mask = self.root.stage.is_mask(what)?;
        Ok(match self.covers.get(&id) {
            Some(decoy @ Cover::Decoy { .. }) if is_mask => Some(decoy),
            _ if is_mask => Some(&Cover::Hide),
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
