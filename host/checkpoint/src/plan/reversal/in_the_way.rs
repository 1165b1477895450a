//! Frees a name that work has given to a new folder. No undo deletes what it has not kept, so such a
//! folder is set aside if it is a build's, or holds something that the change does not have.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_guard::{is_bulk, is_rebuilt};
use hotcell_store::{Cause, Edit, Entry, Move, Why};

use super::Reversal;
use crate::plan::is_of_journal;

impl Reversal<'_, '_> {
    /// Sees to it that nothing is at `name` once the phase has ended. What a build has left there
    /// is set aside. Anything else is a conflict, unless the undo is forced.
    pub(super) fn clear_the_way_to(&mut self, name: &Path) -> Result<()> {
        if self.folder_on_disk(name).is_none() {
            return Ok(());
        }
        self.end_phase(None)?;
        let staying = self.staying_in(name);
        for path in &staying {
            if !self.request.force && !path.file_name().is_some_and(is_rebuilt) {
                self.conflicts.insert(path.clone());
            }
            for folder in path.ancestors().skip(1).take_while(|it| it.starts_with(name)) {
                let mut phases = self.plan.phases.iter_mut().rev();
                phases.find_map(|phase| phase.writes.remove(folder));
            }
        }
        if staying.is_empty() { Ok(()) } else { self.set_aside(name) }
    }

    /// If `edit` has put a build folder in the place of a file or a symlink, or the reverse, sees to
    /// that folder. Returns what is then left to take back.
    pub(super) fn without_built_folder(&mut self, edit: &Edit) -> Result<Option<Edit>> {
        let path = &edit.path;
        // A whole checkpoint leaves out ignored files too, and the journal only folders.
        let is_journals = self.plan.cause == Cause::Undo && is_of_journal(&self.plan.target);
        if !is_journals || !self.request.selects(path) {
            return Ok(None);
        }
        use Entry::{File, Folder, LeftOut, Symlink};
        match (&edit.before, &edit.after) {
            (Some(LeftOut(Why::Ignored)), Some(File { .. } | Symlink { .. })) => {
                self.not_restored.insert(path.clone(), Why::Ignored.name());
                return Ok(Some(Edit { before: None, ..edit.clone() }));
            }
            (Some(File { .. } | Symlink { .. }), Some(LeftOut(Why::Ignored))) => {}
            // While git tracks the file, only what is beneath the folder is left out.
            (Some(File { .. } | Symlink { .. }), Some(Folder { .. }))
                if self.has_built_folder(path) && !self.staying_in(path).is_empty() => {}
            _ => return Ok(None),
        }
        if self.has_built_folder(path) {
            self.set_aside(path)?;
        }
        Ok(Some(Edit { after: None, ..edit.clone() }))
    }

    /// Ends the phase by giving the folder `name` another name.
    pub(super) fn set_aside(&mut self, name: &Path) -> Result<()> {
        let numbered = (2..).map(|number| format!("set-aside-{number}"));
        let endings = ["set-aside".to_owned()].into_iter().chain(numbered);
        let free = endings.map(|it| name.with_added_extension(it)).find(|it| !self.exists(it));
        self.end_phase(free.map(|to| Move { from: name.to_owned(), to }))
    }

    /// Whether a folder of dependencies or of a build is at `path`, or a part of one.
    pub(super) fn has_built_folder(&self, path: &Path) -> bool {
        (path.file_name().is_some_and(is_rebuilt) || path.iter().any(is_bulk))
            && self.exists(path)
            && self.folder_on_disk(path).is_some()
    }

    /// What the plan leaves in `folder`, or in the folders there that it means to remove.
    fn staying_in(&self, folder: &Path) -> Vec<PathBuf> {
        let (mut staying, mut due) = (Vec::new(), vec![folder.to_owned()]);
        while let Some(folder) = due.pop() {
            let real = self.folder_on_disk(&folder);
            for entry in real.into_iter().flat_map(std::fs::read_dir).flatten().flatten() {
                let path = folder.join(entry.file_name());
                if self.exists(&path) { staying.push(path) } else { due.push(path) }
            }
        }
        staying
    }

    /// Where the host now has the folder that the renames so far bring to `path`.
    fn folder_on_disk(&self, path: &Path) -> Option<PathBuf> {
        let real = self.looker.tops.join(&self.plan.before_renames(path)?);
        hotcell_fs::stat(&real).is_some_and(|it| it.kind.is_dir()).then_some(real)
    }
}
