//! A new mount waits on the stage until its covers stand. Meanwhile, walks to its future place lead
//! to it.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{StatVfsMountFlags, fstat, fstatvfs};
use rustix::mount::{MountAttrFlags, MountPropagationFlags, OpenTreeFlags, UnmountFlags};
use rustix::mount::{open_tree, unmount};

use super::{Region, Root, WalkCache, kind_of, make_entry, names, open_entry};
use crate::boot::tree;
use crate::sys::{MountChange, change_mount, make_writable};

pub const TREE: &str = "tree";

pub struct PendingMount {
    pub target: PathBuf,
    /// The folder of the stage that has the tree, under the name [`TREE`].
    pub folder: OwnedFd,
    point: OwnedFd,
    /// The outermost mounts beneath the target, as peers of the originals. So a later cover also
    /// reaches the work that stands in an original.
    inner: Vec<(PathBuf, OwnedFd)>,
    regions_before: Vec<(PathBuf, Region)>,
}

impl Root {
    pub fn begin_pending(&mut self, target: &Path, tree: &OwnedFd, region: Region) -> Result<()> {
        let is_folder = kind_of(tree)?.is_dir();
        if self.mount_of(target).1 == Region::Skeleton {
            self.make_in_skeleton(target, is_folder)?;
        }
        let parent = self.make_parent(target);
        // It serves only while the cell is built.
        self.built = WalkCache::default();
        let (parent, name, above) = parent?;
        let point = make_entry(&parent, name, is_folder, above)?;
        // Work could have moved the place before it was pinned, and later covers would miss it.
        self.pin(target, &point)?;
        let (meant, found) = (fstat(&point)?, self.reach(target)?.map(fstat).transpose()?);
        let stayed = found.is_some_and(|it| (it.st_dev, it.st_ino) == (meant.st_dev, meant.st_ino));
        ensure!(stayed, "work moved its place in the cell");

        let is_inner = |top: &Path| top != target && top.starts_with(target);
        let (within, outside): (Vec<_>, Vec<_>) =
            self.regions.iter().cloned().partition(|(top, _)| is_inner(top));
        let mut tops: Vec<_> = within.iter().map(|(top, _)| top.clone()).collect();
        tops.sort();
        tops.dedup_by(|later, earlier| later.starts_with(earlier));
        let mut inner = Vec::new();
        for top in tops {
            let flags = OpenTreeFlags::OPEN_TREE_CLONE
                | OpenTreeFlags::OPEN_TREE_CLOEXEC
                | OpenTreeFlags::AT_EMPTY_PATH
                | OpenTreeFlags::AT_RECURSIVE;
            if let Some(mount) = self.reach(&top)? {
                inner.push((top, open_tree(mount, "", flags)?));
            }
        }

        let folder = self.stage.folder()?;
        tree::attach(tree, make_entry(&folder, OsStr::new(TREE), is_folder, Region::Own)?)?;
        let regions = [outside, vec![(target.to_owned(), region)], within].concat();
        let regions_before = std::mem::replace(&mut self.regions, regions);
        self.pending =
            Some(PendingMount { target: target.to_owned(), folder, point, inner, regions_before });
        Ok(())
    }

    /// Puts into the pending tree the mounts that it would otherwise hide, such as the workspace.
    pub fn carry_inner_mounts(&mut self) -> Result<()> {
        let inner = self.pending.as_mut().map(|pending| std::mem::take(&mut pending.inner));
        for (top, mount) in inner.into_iter().flatten() {
            let lacking = || format!("it has no place for the cell's mount at {}", top.display());
            tree::attach(mount, self.reach(&top)?.with_context(lacking)?).with_context(lacking)?;
        }
        Ok(())
    }

    /// Moves `tree` into the cell. Read-only work gets a copy of it as it is at that moment, so
    /// for its sake the tree arrives read-only, and ours is made writable afterwards.
    pub fn commit_pending(&mut self, tree: &OwnedFd, for_read_only_work: bool) -> Result<()> {
        let mut writable = Vec::new();
        if for_read_only_work {
            writable = self.writable_in_pending()?;
            let (set, propagation) =
                (MountAttrFlags::MOUNT_ATTR_RDONLY, MountPropagationFlags::empty());
            change_mount(tree, MountChange { set, propagation, recursive: true })?;
        }
        tree::attach(tree, &self.pending.as_ref().context("no mount is pending")?.point)?;
        self.pending = None;
        // Work has the tree now, so nothing may say that adding it failed.
        writable.iter().for_each(|mount| drop(make_writable(mount)));
        Ok(())
    }

    pub fn abandon_pending(&mut self) {
        let Some(pending) = self.pending.take() else { return };
        self.regions = pending.regions_before;
        if let Ok(tree) = open_entry(&pending.folder, OsStr::new(TREE)) {
            // Or unmounting the peers would take the covers off their originals.
            let (set, propagation) = (MountAttrFlags::empty(), MountPropagationFlags::PRIVATE);
            if change_mount(&tree, MountChange { set, propagation, recursive: true }).is_ok() {
                let _ = unmount(hotcell_fs::handle_path(&tree), UnmountFlags::DETACH);
            }
        }
    }

    fn writable_in_pending(&mut self) -> Result<Vec<OwnedFd>> {
        let target = &self.pending.as_ref().context("no mount is pending")?.target;
        let regions = self.regions.iter().filter(|(top, _)| top.starts_with(target));
        let tops: Vec<_> = regions.map(|(top, _)| top.clone()).collect();
        let mut writable = Vec::new();
        for top in tops {
            if let Some(mount) = self.reach(&top)?
                && !fstatvfs(&mount)?.f_flag.contains(StatVfsMountFlags::RDONLY)
            {
                writable.push(mount);
            }
        }
        Ok(writable)
    }

    /// The cell's root is sealed, but the stage has the same folder writable.
    fn make_in_skeleton(&self, path: &Path, is_folder: bool) -> Result<()> {
        let names = names(path)?;
        let mut at = self.skeleton.try_clone()?;
        for (index, name) in names.iter().enumerate() {
            at = make_entry(&at, name, is_folder || index + 1 < names.len(), Region::Skeleton)?;
        }
        Ok(())
    }
}
