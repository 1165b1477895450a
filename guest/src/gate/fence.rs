//! Holds work to the [`Fence`] that its client asked for.
//!
//! The gate has resolved each path by the time that it is judged here, and then makes the call on
//! that very file. Only a change of times is left to the kernel after its check.

use std::path::{Path, PathBuf};

use anyhow::Context;
use globset::{Glob, GlobBuilder, GlobSet};
use hotcell_protocol::message::{
    DRAFT_PREFIX, Fence, HANDS_FOLDER, PUBLISHED, PathAccess, RemarkKind,
};
use rustix::fs::{self, AtFlags};
use rustix::io::{Errno, Result};

use super::find::{Handle, Spot};
use super::{Answer, Call};

/// Programs do not run without these, and the cell's own walls hold there.
const ALWAYS_OPEN: [&str; 4] = ["/dev", "/proc", HANDS_FOLDER, PUBLISHED];

/// A fence whose paths were resolved when its work started.
pub struct Bounds {
    rules: Vec<(PathBuf, PathAccess)>,
    closed: GlobSet,
}

impl Bounds {
    pub fn of(fence: &Fence) -> anyhow::Result<Self> {
        let mut rules = Vec::from(ALWAYS_OPEN.map(|path| (path.into(), PathAccess::Write)));
        for rule in &fence.rules {
            let path = rule.path.as_path();
            if !rule.needs_path || path.symlink_metadata().is_ok() {
                rules.extend([path.to_owned(), resolved(path)].map(|it| (it, rule.access)));
            }
        }
        let globs = fence.closed_globs.iter().flat_map(|(base, it)| globs(base.as_path(), it));
        let closed =
            globs.collect::<anyhow::Result<Vec<_>>>().and_then(|all| Ok(GlobSet::new(all)?));
        let closed = closed.context("cannot read a pattern of the sandbox")?;
        Ok(Self { rules, closed })
    }

    fn access(&self, path: &Path) -> PathAccess {
        if path.ancestors().any(|it| self.closed.is_match(it)) {
            return PathAccess::Closed;
        }
        let above = self.rules.iter().filter(|(top, _)| path.starts_with(top));
        let nearest = above.map(|(top, access)| (top.components().count(), *access)).max();
        nearest.map_or(PathAccess::Closed, |(_, access)| access)
    }

    /// A path beneath `folder` that would lose its rule if the folder got another name.
    fn held_beneath(&self, folder: &Path) -> Option<PathBuf> {
        let mut held = self.rules.iter().filter(|(_, access)| *access != PathAccess::Write);
        let by_rule = held.find(|(path, _)| path.starts_with(folder)).map(|it| it.0.clone());
        by_rule.or_else(|| {
            let is_folder = folder.symlink_metadata().is_ok_and(|about| about.is_dir());
            let is_searched = is_folder && !self.closed.is_empty();
            let mut walk = is_searched.then(|| ignore::WalkBuilder::new(folder))?;
            let mut paths = walk.standard_filters(false).build().flatten().map(|it| it.into_path());
            paths.find(|path| self.closed.is_match(path))
        })
    }
}

/// The pattern beneath `base`, as it is spelled and where the symlinks before its first wildcard lead.
fn globs(base: &Path, pattern: &str) -> [anyhow::Result<Glob>; 2] {
    let plain = &pattern[..pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len())];
    let (folders, rest) = pattern.split_at(plain.rfind('/').map_or(0, |slash| slash + 1));
    let head = hotcell_fs::without_dots(&base.join(folders));
    [resolved(&head), head].map(|head| {
        let head = head.to_str().context("its folder's name is not UTF-8")?.trim_end_matches('/');
        let whole = format!("{}/{rest}", globset::escape(&head.replace('\\', "\\\\")));
        Ok(GlobBuilder::new(&whole).literal_separator(true).build()?)
    })
}

/// Follows the symlinks in as much of `path` as exists.
fn resolved(path: &Path) -> PathBuf {
    let real = |head: &Path| Some(head.canonicalize().ok()?.join(path.strip_prefix(head).ok()?));
    path.ancestors().find_map(real).unwrap_or_else(|| path.to_owned()).components().collect()
}

impl Call<'_> {
    pub(super) fn is_fenced(&self) -> bool {
        self.gate.bounds.is_some()
    }

    pub(super) fn fence_allows(&self, path: &Path, wanted: PathAccess) -> Result<()> {
        let Some(bounds) = &self.gate.bounds else { return Ok(()) };
        // The gate's path of a folder may end in `..`, after names that are no symlinks.
        let path = hotcell_fs::without_dots(path);
        let refusal = match (bounds.access(&path), wanted) {
            (PathAccess::Closed, _) => Errno::ACCESS,
            (PathAccess::Read, PathAccess::Write) => Errno::ROFS,
            _ => return Ok(()),
        };
        self.gate.remarks.add(RemarkKind::Fenced, &path);
        Err(refusal)
    }

    /// As on a read-only mount, a pipe or a device can still be written.
    pub(super) fn fence_allows_open(&self, path: &Path, file: &Handle, writes: bool) -> Result<()> {
        let writes = writes && file.kind().is_file();
        self.fence_allows_on(path, file, if writes { PathAccess::Write } else { PathAccess::Read })
    }

    /// No rule is about a pipe or a memfd, which have no name. A draft was judged when it was opened.
    pub(super) fn fence_allows_on(&self, path: &Path, file: &Handle, to: PathAccess) -> Result<()> {
        let is_named = self.is_fenced() && path.is_absolute() && file.about.stx_nlink > 0;
        match is_named && !self.is_draft(path, file) {
            true => self.fence_allows(path, to),
            false => Ok(()),
        }
    }

    /// Whether `path` is the name that `file` has in the folder of drafts.
    fn is_draft(&self, path: &Path, file: &Handle) -> bool {
        let name = path.file_name().and_then(|it| it.to_str());
        let place = self.gate.line.as_ref().zip(name.filter(|it| it.starts_with(DRAFT_PREFIX)));
        let draft =
            place.and_then(|(line, name)| fs::statat(&line.drafts, name, AtFlags::empty()).ok());
        let identity = |it: fs::Stat| (it.st_dev, it.st_ino);
        draft.is_some_and(|draft| fs::fstat(&file.fd).map(identity) == Ok(identity(draft)))
    }

    /// Where a name is taken the caller hears that, or `mkdir -p` would stop at the first folder.
    pub(super) fn fence_allows_new(&self, spot: &Spot) -> Result<()> {
        let is_kept = |it: &Bounds| it.access(&spot.path) != PathAccess::Write;
        if self.gate.bounds.as_ref().is_some_and(is_kept) && exists(spot) {
            return Err(Errno::EXIST);
        }
        self.fence_allows(&spot.path, PathAccess::Write)
    }

    /// Where there is nothing the caller hears that, or `rm -f` would fail.
    pub(super) fn fence_allows_removal(&self, spot: &Spot) -> Result<()> {
        if self.is_fenced() && !exists(spot) {
            return Err(Errno::NOENT);
        }
        self.fence_allows(&spot.path, PathAccess::Write)
    }

    pub(super) fn fence_allows_move(&self, ends: [&Spot; 2]) -> Result<()> {
        let Some(bounds) = &self.gate.bounds else { return Ok(()) };
        ends.into_iter().try_for_each(|spot| {
            self.fence_allows(&spot.path, PathAccess::Write)?;
            let held = bounds.held_beneath(&spot.path);
            held.map_or(Ok(()), |path| self.fence_allows(&path, PathAccess::Write))
        })
    }

    /// For a call that names its file by a folder, a path and flags.
    pub(super) fn fence_allows_times(&self, (folder, path, flags): (u64, u64, u64)) -> Result<()> {
        if !self.is_fenced() {
            return Ok(());
        }
        let (path, file) = self.target(&self.caller.path(folder as i32, path)?, flags)?;
        self.fence_allows_on(&path, &file, PathAccess::Write)
    }

    /// Seccomp refers an IP socket only where the fence allows none.
    pub(super) fn refuse_socket(&self) -> Result<Answer> {
        self.gate.remarks.add(RemarkKind::KeptOffline, Path::new(""));
        Err(Errno::PERM)
    }
}

fn exists(spot: &Spot) -> bool {
    fs::statat(&spot.folder, &spot.name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
}
