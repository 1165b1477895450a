//! The file that says which version a store has.

use std::fs;

use anyhow::{Context, Result};
use hotcell_places::write_private_file;

use super::{Store, refuse_newer, sync};

pub const FORMAT: &str = "format.json";
pub const CURRENT: &[u8] = br#"{"version":2}"#;
/// A store has this until its first write.
pub const PREVIOUS: &[u8] = br#"{"version":1}"#;

impl Store {
    pub(super) fn check_version(&self) -> Result<()> {
        let json = fs::read(self.folder.join(FORMAT)).unwrap_or_default();
        let format: serde_json::Value = serde_json::from_slice(&json).unwrap_or_default();
        refuse_newer(format["version"].as_u64().unwrap_or(0))
            .with_context(|| format!("cannot use the checkpoints in {}", self.name()))
    }

    /// Marks a new or an older store as current. A damaged file stays for `verify` to find.
    pub(super) fn upgrade(&self) -> Result<()> {
        let path = self.folder.join(FORMAT);
        match fs::read(&path) {
            Ok(text) if text == PREVIOUS => {
                write_private_file(&path, CURRENT)?;
                // An older hotcell would take a pack of version 2 for a damaged one.
                sync(&path).and_then(|()| sync(&self.folder))
            }
            Err(_) if !path.exists() => write_private_file(&path, CURRENT),
            _ => Ok(()),
        }
    }
}
