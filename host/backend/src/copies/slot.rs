//! This machine's record of one copy on another. A cell has a slot to itself, and leaves it to the next.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use anyhow::{Context, Result};
use hotcell_places::{Places, make_private_folder, write_private_file};
use hotcell_policy::Policy;
use hotcell_text::{escaped_path, hex};
use sha2::{Digest, Sha256};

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
        // A cell that may not write must not come upon work that is still to be brought back.
        let kind = serde_json::to_vec(&(way, policy.workspace_writable))?;
        let all = policy.cell_state(places).join("remote").join(short_hash(&kind));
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
        let file = folder.join("copy");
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

pub fn short_hash(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes)[..8])
}
