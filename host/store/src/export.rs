//! Copies some of a store's checkpoints into a store of their own, for a run's bundle.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hotcell_places::{make_private_folder, write_private_file};

use super::format::{CURRENT, FORMAT};
use super::log::LogEntry;
use super::needed::Needed;
use super::writer::STAGED_PACK;
use super::{Change, Edit, Entry, Id, LOG, Objects, PACKS, PackWriter, Store, Trees, Why, dropped};

impl Store {
    /// Writes these changes as a store of their own, with the checkpoint before each that is only a
    /// difference of trees.
    pub fn export(&self, ids: &[Id], folder: &Path) -> Result<()> {
        let log = self.ends_of(ids)?;
        let reader = self.read()?;
        let mut needed = Needed::without(dropped::still_absent(&self.folder, &reader.objects));
        write_private_file(&folder.join(FORMAT), CURRENT)?;
        for logged in &log {
            needed.add(&reader.objects, &self.load(logged)?);
            let copy = folder.join(LOG).join(logged.file_name());
            write_private_file(&copy, &fs::read(self.path_of(logged))?)?;
        }
        needed.doubt.map_or(Ok(()), Err)?;
        let mut pack = PackWriter::new(folder.join(STAGED_PACK));
        for digest in needed.order {
            let (file, row) = reader.objects.find(digest)?;
            let is_sound = pack.copy_row(&file, &row, &|_| false)?;
            ensure!(is_sound, "the stored object {digest:.12} is damaged");
        }
        dropped::write(folder, &needed.passed_over.into_iter().collect())?;
        if !pack.is_empty() {
            make_private_folder(&folder.join(PACKS))?;
            pack.finish(&folder.join(PACKS), false)?;
        }
        Ok(())
    }

    /// Lists the files that an export of these changes would hold, although the newest checkpoints
    /// leave them out as private.
    pub fn private_by_now(&self, ids: &[Id]) -> Result<BTreeSet<PathBuf>> {
        let (log, mut found) = (self.ends_of(ids)?, BTreeSet::new());
        let Some(first) = log.first() else { return Ok(found) };
        let mut reader = self.read()?;
        let private = self.private_now(first.id, &mut reader.objects)?;
        let trees = Trees::of(&reader.objects);
        for logged in &log {
            let checkpoint = self.load(logged)?;
            for path in &private {
                let Some(tree) = checkpoint.tree else { break };
                if trees.entry(tree, path)?.is_some_and(|entry| entry.totals().size > 0) {
                    found.insert(path.clone());
                }
            }
            let change =
                checkpoint.change.map(|it| Change::read(&reader.objects, it)).transpose()?;
            for edit in change.iter().flat_map(Change::edits).filter(|edit| edit.held_size() > 0) {
                found.extend(edit.path.ancestors().find_map(|path| private.get(path)).cloned());
            }
        }
        Ok(found)
    }

    /// The paths that the newest tree leaves out as private, and those that a later change does, from
    /// the checkpoint `first` on.
    fn private_now(&self, first: Id, objects: &mut Objects) -> Result<BTreeSet<PathBuf>> {
        let (newest_first, mut private) = (self.newest_first()?, BTreeSet::new());
        objects.refresh()?;
        for checkpoint in newest_first.flatten() {
            if let Some(tree) = checkpoint.tree {
                let left_out = Trees::of(objects).left_out(tree)?.into_iter();
                private.extend(left_out.filter(|it| it.1 == Why::Private).map(|(path, _)| path));
                break;
            }
            let change = checkpoint.change.filter(|_| checkpoint.id >= first);
            let change = change.map(|it| Change::read(objects, it)).transpose()?;
            for Edit { before, after, path, .. } in change.iter().flat_map(Change::edits) {
                if before.iter().chain(after).any(|end| *end == Entry::LeftOut(Why::Private)) {
                    private.insert(path.clone());
                }
            }
        }
        Ok(private)
    }

    fn ends_of(&self, changes: &[Id]) -> Result<Vec<LogEntry>> {
        let (mut log, mut wanted) = (self.log()?, BTreeSet::from_iter(changes.iter().copied()));
        for logged in log.iter().filter(|logged| changes.contains(&logged.id)) {
            if self.load(logged)?.change.is_none() {
                wanted.insert(logged.id.saturating_sub(1));
            }
        }
        log.retain(|logged| wanted.contains(&logged.id));
        Ok(log)
    }
}
