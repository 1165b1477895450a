//! A folder for what one container has mounted from hotcell. It has the
//! container's name and is locked for its life, so one that can be locked
//! names a container that a killed brain may have left.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_fs::remove_tree;
use hotcell_places::{Places, make_private_folder};
use hotcell_text::escaped_path;

use super::engine::Engine;

pub struct Scratch {
    pub name: String,
    pub path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn new(engine: &Engine, places: &Places) -> Result<Self> {
        let name = format!("hotcell-{}", hotcell_text::random::hex::<8>()?);
        let all = folder(engine, places);
        // Under another name until it is locked.
        let (staged, path) = (all.join(format!(".{name}")), all.join(&name));
        make_private_folder(&staged)?;
        let lock = File::open(&staged)
            .and_then(|lock| lock.lock().and_then(|()| fs::rename(&staged, &path)).map(|()| lock));
        let lock = lock.with_context(|| format!("cannot make {}", escaped_path(&path)))?;
        Ok(Self { name, path, _lock: lock })
    }

    /// Removes the containers and folders of brains that died.
    pub async fn clear_abandoned(engine: Engine, places: Places) {
        for entry in fs::read_dir(folder(&engine, &places)).into_iter().flatten().flatten() {
            let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            if name.starts_with("hotcell-")
                && let Ok(lock) = File::open(&path)
                && lock.try_lock().is_ok()
                && engine.remove(&name).await
            {
                let _ = remove_tree(&path);
            }
        }
    }

    /// Makes or replaces a file in one step. The mode is exact, since the container's user may be another.
    pub fn file(&self, name: impl AsRef<Path>, content: &[u8], mode: u32) -> Result<PathBuf> {
        let (staged, path) = (self.path.join("staged"), self.path.join(name));
        fs::write(&staged, content)
            .and_then(|()| fs::set_permissions(&staged, Permissions::from_mode(mode)))
            .and_then(|()| fs::rename(&staged, &path))
            .with_context(|| format!("cannot write {}", escaped_path(&path)))?;
        Ok(path)
    }

    pub fn folder(&self, name: impl AsRef<Path>, mode: u32) -> Result<PathBuf> {
        let path = self.path.join(name);
        fs::create_dir_all(&path)
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(mode)))
            .with_context(|| format!("cannot make {}", escaped_path(&path)))?;
        Ok(path)
    }

    /// Only once no container of this name is left.
    pub fn remove(&self) {
        let _ = remove_tree(&self.path);
    }
}

fn folder(engine: &Engine, places: &Places) -> PathBuf {
    places.state.join("containers").join(engine.name())
}
