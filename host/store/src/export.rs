//! Copies some of a store's checkpoints into a store of their own, for a run's bundle.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hotcell_places::{make_private_folder, write_private_file};

use super::log::LogEntry;
use super::needed::Needed;
use super::pack::SpanReader;
use super::writer::STAGED_PACK;
use super::{FORMAT, FORMAT_TEXT, Id, LOG, PACKS, PackWriter, Store, Trees, Why};

impl Store {
    /// Writes these changes, with the checkpoint before each, as a store of their own.
    pub fn export(&self, ids: &[Id], folder: &Path) -> Result<()> {
        let log = self.ends_of(ids)?;
        let (reader, mut needed) = (self.read_in_memory()?, Needed::default());
        write_private_file(&folder.join(FORMAT), FORMAT_TEXT)?;
        for logged in &log {
            needed.add(&reader.objects, self.load(logged)?.tree);
            let copy = folder.join(LOG).join(logged.file_name());
            write_private_file(&copy, &fs::read(self.path_of(logged))?)?;
        }
        needed.doubt.map_or(Ok(()), Err)?;
        let mut pack = PackWriter::new(folder.join(STAGED_PACK));
        for (digest, size) in needed.order {
            let (file, span) = reader.objects.find(digest)?;
            let (found, _) = pack.add_stream(SpanReader(&file, span), size, |_| true)?;
            ensure!(found == digest, "the stored object {digest:.12} is damaged");
        }
        if !pack.is_empty() {
            make_private_folder(&folder.join(PACKS))?;
            pack.finish(&folder.join(PACKS), false)?;
        }
        Ok(())
    }

    /// Lists the files that an export of these changes would hold, although the newest checkpoint
    /// leaves them out as private.
    pub fn private_by_now(&self, ids: &[Id]) -> Result<BTreeSet<PathBuf>> {
        let (log, mut found) = (self.ends_of(ids)?, BTreeSet::new());
        let Some(newest) = self.newest_first()?.flatten().next() else { return Ok(found) };
        let reader = self.read()?;
        let trees = Trees::of(&reader.objects);
        let mut private = trees.left_out(newest.tree)?;
        private.retain(|(_, why)| *why == Why::Private);
        for logged in &log {
            let tree = self.load(logged)?.tree;
            for (path, _) in &private {
                if trees.entry(tree, path)?.is_some_and(|entry| entry.totals().size > 0) {
                    found.insert(path.clone());
                }
            }
        }
        Ok(found)
    }

    fn ends_of(&self, changes: &[Id]) -> Result<Vec<LogEntry>> {
        let mut log = self.log()?;
        log.retain(|logged| changes.contains(&logged.id) || changes.contains(&(logged.id + 1)));
        Ok(log)
    }
}
