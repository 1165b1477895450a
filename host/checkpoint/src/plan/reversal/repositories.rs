//! Takes away a repository that the change has made, whole or not at all.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_git::undo::{Part, part_of};

use super::{Reversal, Source};

impl Reversal<'_, '_> {
    /// If the phase removes a git folder at `top`, sees to what the change does not have there.
    ///
    /// Objects that nothing names go too, since the undo of a later call leaves its objects behind.
    /// Anything else says that others have worked in the repository, and would lose that work.
    pub(super) fn finish_repository(&mut self, top: &Path) -> Result<()> {
        let goes =
            |path: &Path| self.phase.writes.get(path).is_some_and(|it| it.step.after.is_none());
        if !(goes(top) && goes(&top.join("HEAD")) && goes(&top.join("objects"))) {
            return Ok(());
        }
        let (folders, files) = self.unplanned_in(top);
        let part = |path: &Path| part_of(path).map(|(_, part)| part);
        let has = |wanted| files.iter().any(|it| part(it) == Some(wanted));
        let is_work = |path: &PathBuf| {
            !matches!(part(path), Some(Part::Scratch | Part::Index | Part::Object))
        };
        if files.iter().any(is_work) || (has(Part::Index) && has(Part::Object)) {
            self.conflicts.extend((!self.request.force).then(|| top.to_owned()));
            return Ok(());
        }
        for path in folders.iter().chain(&files).filter(|it| part(it) == Some(Part::Object)) {
            let now = self.seen(path)?;
            if now.entry().is_some_and(|it| it.left_out().is_none()) {
                self.write(path, now, None, false, false);
            }
        }
        Ok(())
    }

    /// The folders and the other paths beneath `top` that the plan has no word on.
    fn unplanned_in(&self, top: &Path) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let (mut folders, mut files) = (Vec::new(), Vec::new());
        let Source::Disk(real) = self.source(top, false) else { return (folders, files) };
        let mut due = vec![PathBuf::new()];
        while let Some(folder) = due.pop() {
            let entries = std::fs::read_dir(self.looker.tops.join(&real).join(&folder));
            for entry in entries.into_iter().flatten().flatten() {
                let within = folder.join(entry.file_name());
                let (path, is_folder) =
                    (top.join(&within), entry.file_type().is_ok_and(|it| it.is_dir()));
                due.extend(is_folder.then_some(within));
                if !self.phase.writes.contains_key(&path) && !self.not_restored.contains_key(&path)
                {
                    if is_folder { folders.push(path) } else { files.push(path) }
                }
            }
        }
        (folders, files)
    }
}
