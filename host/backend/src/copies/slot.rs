//! This machine's record of one copy on another. A cell has a slot to itself, and leaves it to the next.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hotcell_places::{Places, make_private_folder, write_private_file};
use hotcell_policy::Policy;
use hotcell_text::{escaped_path, hex};
use sha2::{Digest, Sha256};

use super::Route;

const SLOTS: &str = "remote";
const COPY: &str = "copy";

/// The locked folder in which this machine records what one cell's copies hold.
pub struct CopySlot {
    folder: PathBuf,
    /// The copy's name on the other machine. Other brains may have a workspace at the same path.
    pub(crate) copy: String,
    _lock: File,
}

impl CopySlot {
    /// `way` tells one machine from another.
    pub(crate) fn take(places: &Places, way: &[String], policy: &Policy) -> Result<Self> {
        let kind = kind_name(way, policy.workspace_writable);
        let all = policy.cell_state(places).join(SLOTS).join(kind);
        let mut number = 0;
        let (folder, lock) = loop {
            let folder = all.join(number.to_string());
            make_private_folder(&folder)?;
            let locking = || format!("cannot lock {}", escaped_path(&folder));
            let lock = File::open(&folder).with_context(locking)?;
            match lock.try_lock() {
                Ok(()) => break (folder, lock),
                Err(TryLockError::WouldBlock) => number += 1,
                Err(TryLockError::Error(cause)) => return Err(cause).with_context(locking),
            }
        };
        Route::of(policy.backend, policy).save(&folder)?;
        let file = folder.join(COPY);
        let copy = match fs::read_to_string(&file) {
            Ok(name) if !name.is_empty() => name,
            _ => {
                let name = format!("{}-{}", places.workspace_key(), hotcell_fs::random_name()?);
                write_private_file(&file, name.as_bytes())?;
                name
            }
        };
        Ok(Self { folder, copy, _lock: lock })
    }

    /// The file that records what both sides last agreed on for the copy named `area`.
    pub fn ledger(&self, area: &str) -> PathBuf {
        self.folder.join(format!("{area}.ledger"))
    }
}

/// Names the folder of the slots for one machine. A cell that may not write must not come upon
/// work that is still to be brought back, so it has slots of its own.
pub fn kind_name(way: &[String], is_writable: bool) -> String {
    short_hash(serde_json::json!([way, is_writable]).to_string().as_bytes())
}

/// Lists the folders of the slots in a workspace's `state`.
pub fn slots_in(state: &Path) -> Vec<PathBuf> {
    let folders_in = |folder: &Path| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path())
    };
    folders_in(&state.join(SLOTS)).flat_map(|kind| folders_in(&kind)).collect()
}

/// The name of the copy that the slot in `folder` describes. It is safe in a path and in a shell.
pub fn copy_in(folder: &Path) -> Option<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let name = fs::read_to_string(folder.join(COPY)).ok()?;
    (!name.is_empty() && name.bytes().all(is_plain)).then_some(name)
}

pub fn short_hash(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes)[..8])
}
