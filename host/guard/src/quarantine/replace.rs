//! Leaving a harmless version of a file in its place, and keeping the original.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use hotcell_fs::Stat;

use super::tree::{self, Spot};
use super::{ITEM, Quarantine, new_id};
use crate::pass::Pass;

impl Pass<'_> {
    /// Puts `harmless` in the place of the `file` that had `original` when it looked like `look`,
    /// with a note. `change` completes "it …", and `reason` completes "because …".
    pub fn replace_content(
        &mut self,
        file: &Path,
        stat: &Stat,
        original: &[u8],
        harmless: &[u8],
        change: &str,
        reason: &str,
    ) {
        let why = format!("it {change}: {reason}");
        let entry = self.state.quarantine.replace(file, stat, original, harmless, &why);
        let name = self.state.search.mounts.shown(file);
        let what = format!("{name} {change}, because {reason}. The original is in the quarantine");
        self.report(entry, &what);
    }
}

impl Quarantine {
    /// Does nothing if the file has changed since `look`, for that change brings another visit.
    fn replace(
        &self,
        path: &Path,
        stat: &Stat,
        original: &[u8],
        harmless: &[u8],
        reason: &str,
    ) -> Result<Option<String>> {
        let id = new_id()?;
        let replace = || -> Result<bool> {
            let entry = self.describe(&id, path, reason, true)?;
            Spot::new(&entry, ITEM).create(stat.mode | 0o600)?.write_all(original)?;
            tree::swap(path, stat, harmless)
        };
        let replaced = replace();
        if let Ok(true) = replaced {
            return Ok(Some(id));
        }
        let _ = fs::remove_dir_all(self.folder.join(&id));
        if replaced.is_ok() { Ok(None) } else { self.take(path, reason) }
    }
}
