//! Puts an entry back. Its copy is made under another name, and arrives in one step.

use anyhow::{Context, Result, bail};
use hotcell_text::escaped_path;
use rustix::fs::{Mode, OFlags};
use std::path::Path;

use super::tree::Spot;
use super::{Entry, ITEM, Quarantine, new_id, open_folder, staging_name};

impl Quarantine {
    /// Puts `entry` back where it was. If a harmless version stood there, returns the id of the
    /// entry that now holds that version.
    pub fn restore(&self, entry: &Entry) -> Result<Option<String>> {
        let name = escaped_path(&entry.path);
        if !entry.replaced && entry.path.symlink_metadata().is_ok() {
            bail!(
                "cannot restore {name}, because something else has that name now\n\
                 Move that away first. The entry stays in the quarantine."
            );
        }

        let displaced = self.put_back(entry).with_context(|| format!("cannot restore {name}"))?;
        self.discard(entry)?;
        Ok(displaced)
    }

    fn put_back(&self, entry: &Entry) -> Result<Option<String>> {
        // Folders that are missing above it arrive with it, in one rename.
        let missing =
            entry.path.ancestors().skip(1).take_while(|above| above.symlink_metadata().is_err());
        let top = missing.last().unwrap_or(&entry.path);
        let (Some(parent), Some(top_name)) = (top.parent(), top.file_name()) else {
            bail!("its path is not valid");
        };
        let folder =
            hotcell_fs::open(parent, OFlags::PATH | OFlags::DIRECTORY).with_context(|| {
                format!("{} is no plain folder, or a symlink leads to it", escaped_path(parent))
            })?;
        let staged_name = staging_name(&new_id()?);
        let staged = Spot::new(&folder, &staged_name);
        let arrive = || {
            self.stage(entry, staged, entry.path.strip_prefix(top)?)?;

            let displaced = if entry.replaced && top == entry.path {
                self.take(top, "a restored version took its place")?
            } else {
                None
            };
            staged.rename(Spot::new(&folder, top_name))?;
            Ok(displaced)
        };
        arrive().inspect_err(|_| drop(staged.remove()))
    }

    /// Copies the item to `below` in `spot`. Work may hold the item itself open.
    fn stage(&self, entry: &Entry, spot: Spot<'_>, below: &Path) -> Result<()> {
        let mut parts = below.iter();
        let Some(next) = parts.next() else {
            let folder = open_folder(&self.folder.join(&entry.id))?;
            return Ok(Spot::new(&folder, ITEM).copy(spot, &mut { u64::MAX })?);
        };
        rustix::fs::mkdirat(spot.folder, spot.name, Mode::from_raw_mode(0o777))?;
        self.stage(entry, Spot::new(&spot.handle()?, next), parts.as_path())
    }
}
