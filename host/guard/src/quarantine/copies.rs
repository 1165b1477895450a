//! Keeping a file that a cell made in its copy of the workspace, and that may not come back.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};

use super::tree::Spot;
use super::{ITEM, new_id};
use crate::Guard;

/// It also tells these entries from the others, which are never replaced.
const REASON: &str = "a cell wrote it in its copy of the workspace, at a private or protected path";
const MOST_KEPT: usize = 256;

impl Guard {
    /// Quarantines the `bytes` that a cell wrote to `path` in its copy of the workspace. Returns
    /// the id of the entry, which takes the place of an earlier one for `path`.
    pub fn keep_copy(&self, path: &Path, mode: u32, bytes: &[u8]) -> Result<String> {
        let quarantine = &self.state.quarantine;
        let copies = quarantine.entries()?.0.into_iter().filter(|it| it.reason == REASON);
        let (earlier, others): (Vec<_>, Vec<_>) = copies.partition(|it| it.path == path);
        ensure!(others.len() < MOST_KEPT, "it holds {MOST_KEPT} such files already");
        let id = new_id()?;
        let write = || -> Result<()> {
            let entry = quarantine.describe(&id, path, REASON, false)?;
            Ok(Spot::new(&entry, ITEM).create((mode & 0o777) | 0o600)?.write_all(bytes)?)
        };
        write().inspect_err(|_| _ = fs::remove_dir_all(quarantine.folder.join(&id)))?;
        earlier.iter().try_for_each(|entry| quarantine.discard(entry))?;
        Ok(id)
    }
}
