//! Folders of hotcell's state that cells have mounted, and that go once no process holds them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_places::{Places, make_private_folder};
use hotcell_text::{escaped_path, random};

/// The symlink to the folder that stays even when nobody holds it.
const CURRENT: &str = "current";

/// A folder of such folders. It is locked for as long as this lives, so that no folder is swept
/// between being made or found and being held.
pub struct Shelf {
    path: PathBuf,
    _lock: File,
}

/// One folder on a [`Shelf`], which no sweep removes while this lives.
pub struct Held {
    pub path: PathBuf,
    _lock: File,
}

impl Shelf {
    /// The `v1` is the version of the layout.
    pub fn path(places: &Places, name: &str) -> PathBuf {
        places.state.join("agents/v1").join(name)
    }

    pub fn open(path: &Path) -> Result<Self> {
        make_private_folder(path)?;
        let lock = File::open(path).and_then(|folder| folder.lock().map(|()| folder));
        let lock = lock.with_context(|| format!("cannot lock {}", escaped_path(path)))?;
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    /// Makes an empty folder.
    pub fn add(&self) -> Result<Held> {
        let path = self.path.join(random::hex::<8>()?);
        make_private_folder(&path)?;
        hold(path)
    }

    pub fn current(&self) -> Result<Option<Held>> {
        self.current_path().filter(|path| path.is_dir()).map(hold).transpose()
    }

    /// Replaces the current folder in one step.
    pub fn make_current(&self, held: &Held) -> Result<()> {
        let switch = || -> std::io::Result<()> {
            let (shelf, name) =
                (File::open(&self.path)?, held.path.file_name().unwrap_or_default());
            let link = hotcell_fs::TemporaryName::symlink(&shelf, "next-", Path::new(name))?;
            Ok(link.replace(&shelf, CURRENT.as_ref())?)
        };
        switch().with_context(|| format!("cannot write to {}", escaped_path(&self.path)))
    }

    /// Removes each folder that is neither current nor held. A later sweep gets what this misses.
    pub fn sweep(&self) {
        let current = self.current_path();
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir())
                && Some(&path) != current.as_ref()
                && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok())
            {
                let _ = hotcell_fs::remove_tree(&path);
            }
        }
    }

    fn current_path(&self) -> Option<PathBuf> {
        fs::read_link(self.path.join(CURRENT)).ok().map(|name| self.path.join(name))
    }
}

fn hold(path: PathBuf) -> Result<Held> {
    let lock = File::open(&path).and_then(|folder| folder.lock_shared().map(|()| folder));
    let lock = lock.with_context(|| format!("cannot lock {}", escaped_path(&path)))?;
    Ok(Held { path, _lock: lock })
}
