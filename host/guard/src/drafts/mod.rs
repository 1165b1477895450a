//! A cell's own versions of guarded files.
//!
//! Work never writes to such a file. It writes to a draft, which covers the file in that cell alone,
//! and which is judged when it is closed. A draft that has landed stays until the host's file
//! changes, so that git finds the very file that it wrote.

mod folder;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotcell_fs::Stat;
use hotcell_protocol::message::DRAFT_PREFIX;

pub use self::folder::{DraftFolder, NamesLocked};
use crate::version::Version;

pub struct Draft {
    pub name: String,
    /// The host's file as the guard last left it, and the digest of its version.
    pub host: (Option<Stat>, Option<String>),
    /// The digest and mode of the version that was judged last.
    pub judged: Option<(String, crate::version::Form)>,
    /// How often it was opened for writing and not heard to close.
    pub writers: u32,
    /// Whether the host has another version.
    pub is_own: bool,
    /// Whether it lies on a mask.
    is_upper: bool,
}

/// The drafts by the host paths that they cover. A cell that works on copies has no folder for any.
#[derive(Default)]
pub struct Drafts {
    pub folder: Option<Arc<DraftFolder>>,
    pub table: BTreeMap<PathBuf, Draft>,
    paths: HashMap<String, PathBuf>,
    /// Those with `writers`.
    pub open: BTreeSet<PathBuf>,
    /// The stand-ins that were made or seen.
    pub stand_ins: BTreeSet<PathBuf>,

    made: u64,
}

impl Drafts {
    pub fn in_folder(folder: Option<Arc<DraftFolder>>) -> Self {
        Self { folder, ..Self::default() }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.table.contains_key(path)
    }

    /// The path that the draft of this name covers.
    pub fn path_of(&self, name: &OsStr) -> Option<&PathBuf> {
        self.paths.get(name.to_str()?)
    }

    /// Makes a draft for `path` in the place of any other, and returns it.
    pub fn make(
        &mut self,
        path: &Path,
        version: &Version,
        is_masked: bool,
    ) -> io::Result<&mut Draft> {
        self.made += 1;
        let name = format!("{DRAFT_PREFIX}{}", self.made);
        self.folder.as_ref().ok_or(io::ErrorKind::Unsupported)?.write(&name, version)?;
        let is_upper = self.table.get(path).map_or(is_masked, |old| old.is_upper);
        self.remove(path, false);
        self.paths.insert(name.clone(), path.to_owned());
        let judged = Some((version.digest(), version.form));
        let draft = Draft { name, host: (None, None), judged, writers: 0, is_own: false, is_upper };
        Ok(self.table.entry(path.to_owned()).or_insert(draft))
    }

    /// What the draft for `path` holds now.
    pub fn read(&self, path: &Path) -> io::Result<Version> {
        let (folder, draft) =
            self.folder.as_ref().zip(self.table.get(path)).ok_or(io::ErrorKind::NotFound)?;
        Version::of(&folder.path().join(&draft.name))?.ok_or(io::ErrorKind::NotFound.into())
    }

    /// If a mask `is_due` in its place, that goes on top of a draft which lies on none. The kernel
    /// would drop the mask with the draft's name, so that one's file stays.
    pub fn remove(&mut self, path: &Path, is_due: bool) {
        let Some((folder, draft)) = self.folder.as_ref().zip(self.table.remove(path)) else {
            return;
        };
        if draft.is_upper || !is_due {
            let _ = std::fs::remove_file(folder.path().join(&draft.name));
        }
        self.paths.remove(&draft.name);
        self.open.remove(path);
    }

    /// The file at `from` is at `to` now, with its folder.
    pub fn carry(&mut self, from: &Path, to: &Path) {
        let Some(draft) = self.table.remove(from) else { return };
        self.paths.insert(draft.name.clone(), to.to_owned());
        self.table.insert(to.to_owned(), draft);
        for set in [&mut self.open, &mut self.stand_ins] {
            if set.remove(from) {
                set.insert(to.to_owned());
            }
        }
    }
}
