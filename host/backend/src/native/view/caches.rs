//! The package caches, which the work trees of one repository share.
//!
//! A cache that the host has gets a copy-on-write layer in the repository's state. One that the
//! host lacks lies in the lasting home of the main work tree, and a linked one mounts it from there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_places::{make_private_folder, resolved};
use hotcell_policy::Mode;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::Source;
use hotcell_text::escaped_path;
use rustix::fs::{CWD, FileType, OFlags, mkdirat, mknodat};

use super::catalogue::Toolchain;
use super::layout::Entry;
use super::planner::Planner;
use super::uppers::Slot;

/// Which entries of a layout are caches.
pub struct Caches {
    /// The state folder of the repository.
    pub state: PathBuf,
    /// The host's, each with the starts of the names in it that a cell must not get.
    layered: BTreeMap<PathBuf, Vec<String>>,
    /// Those from the main work tree's home.
    borrowed: BTreeSet<PathBuf>,
}

impl Caches {
    pub fn new(state: PathBuf) -> Self {
        Self { state, layered: BTreeMap::new(), borrowed: BTreeSet::new() }
    }

    /// What to mount for `entry`, if it is a cache. `own` may have an earlier layer of it.
    pub fn source(
        &self,
        (guest, entry): (&Path, &Entry),
        shared: &Slot,
        own: &Slot,
    ) -> Option<Result<Source>> {
        match entry {
            Entry::Lasting(kept) if self.borrowed.contains(guest) => {
                Some(Ok(Source::Home { path: WirePath::new(kept) }))
            }
            Entry::Tree { host, mode: Mode::Cow } => {
                let omitted = self.layered.get(guest)?;
                shared.take_over(host, guest, own);
                Some(shared.source(host, guest).and_then(|source| omit(source, omitted)))
            }
            _ => None,
        }
    }
}

impl Planner<'_> {
    /// Notes which of the toolchain's caches the cell got from the host.
    pub(super) fn note_layered(&mut self, root: &Path, toolchain: &Toolchain, caches: &mut Caches) {
        let found = toolchain.cache.iter().filter_map(|part| self.resolve(&root.join(part)));
        caches.layered.extend(found.map(|found| (found.real, toolchain.omitted.clone())));
    }

    /// Gives a linked work tree the main one's `cache`, where its own home would have that.
    pub(super) fn borrow_cache(&mut self, cache: &Path, caches: &mut Caches) {
        let own_state = self.policy.cell_state(self.places);
        if own_state == caches.state {
            return;
        }
        let (guest, own_home) = (resolved(cache), own_state.join("home"));
        let Some((Entry::Lasting(kept), rest)) = self.layout.cover(&guest) else { return };
        if *kept != own_home || self.layout.has_entry_within(&guest) {
            return;
        }
        // What this work tree has fetched into a cache of its own stays in reach.
        let own = hotcell_fs::open(&own_home.join(rest), OFlags::RDONLY | OFlags::DIRECTORY);
        let own = own.and_then(|own| fs::read_dir(hotcell_fs::handle_path(&own)));
        let has_own = own.is_ok_and(|mut names| names.next().is_some());
        let home = caches.state.join("home");
        if !has_own && make_beneath(&home, rest).is_some() {
            self.layout.put(&guest, Entry::Lasting(home.join(rest)));
            caches.borrowed.insert(guest);
        }
    }
}

/// Makes a folder in a lasting `home`, where cells may have put symlinks.
fn make_beneath(home: &Path, path: &Path) -> Option<()> {
    let flags = OFlags::PATH | OFlags::DIRECTORY;
    if hotcell_fs::open(&home.join(path), flags).is_ok() {
        return Some(());
    }
    make_private_folder(home).ok()?;
    let step = |folder, name| {
        let _ = mkdirat(&folder, name, 0o755.into());
        hotcell_fs::open_beneath(&folder, Path::new(name), flags).ok()
    };
    path.iter().try_fold(hotcell_fs::open(home, flags).ok()?, step).map(drop)
}

/// Hides the host's files whose names start with one of `starts`, as if the cell had removed them.
fn omit(source: Source, starts: &[String]) -> Result<Source> {
    let Source::Overlay { lower, upper, .. } = &source else { return Ok(source) };
    let hide = || -> io::Result<()> {
        for entry in fs::read_dir(lower.as_path())? {
            let name = entry?.file_name();
            let above = upper.as_path().join(&name);
            if starts.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
                && !hotcell_fs::exists(&above)
            {
                mknodat(CWD, above, FileType::CharacterDevice, 0.into(), 0)?;
            }
        }
        Ok(())
    };
    if !starts.is_empty() {
        hide().with_context(|| format!("cannot prepare {}", escaped_path(lower.as_path())))?;
    }
    Ok(source)
}
