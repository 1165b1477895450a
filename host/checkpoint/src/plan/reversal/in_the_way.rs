//! Work has renamed a folder and made another under its name. The undo empties the second, but
//! cannot remove it while it holds something that the change does not have.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_store::Move;

use super::Reversal;

impl Reversal<'_, '_> {
    /// Sees to it that nothing is at `name` once the phase has ended. What a build has left there
    /// is set aside. Anything else is a conflict, unless the undo is forced.
    pub(super) fn clear_the_way_to(&mut self, name: &Path) -> Result<()> {
        if !self.on_disk(name).is_some_and(|it| is_folder(&it)) {
            return Ok(());
        }
        self.end_phase(None)?;
        let staying = self.staying_in(name);
        for path in &staying {
            if !self.request.force && !path.file_name().is_some_and(hotcell_guard::is_rebuilt) {
                self.conflicts.insert(path.clone());
            }
            for folder in path.ancestors().skip(1).take_while(|it| it.starts_with(name)) {
                let mut phases = self.plan.phases.iter_mut().rev();
                phases.find_map(|phase| phase.writes.remove(folder));
            }
        }
        let numbered = (2..).map(|number| format!("set-aside-{number}"));
        let endings = ["set-aside".to_owned()].into_iter().chain(numbered);
        let free = endings.map(|it| name.with_added_extension(it)).find(|it| !self.exists(it));
        match free.filter(|_| !staying.is_empty()) {
            Some(to) => self.end_phase(Some(Move { from: name.to_owned(), to })),
            None => Ok(()),
        }
    }

    /// What the plan leaves in `folder`, or in the folders there that it means to remove.
    fn staying_in(&self, folder: &Path) -> Vec<PathBuf> {
        let (mut staying, mut due) = (Vec::new(), vec![folder.to_owned()]);
        while let Some(folder) = due.pop() {
            let real = self.on_disk(&folder).filter(|it| is_folder(it));
            for entry in real.into_iter().flat_map(std::fs::read_dir).flatten().flatten() {
                let path = folder.join(entry.file_name());
                if self.exists(&path) { staying.push(path) } else { due.push(path) }
            }
        }
        staying
    }

    /// Where the host now has what the renames so far bring to `path`.
    fn on_disk(&self, path: &Path) -> Option<PathBuf> {
        let mut renames = self.plan.phases.iter().rev().filter_map(|phase| phase.rename.as_ref());
        let path =
            renames.try_fold(path.to_owned(), |path, step| match path.starts_with(&step.to) {
                true => Some(step.reversed().carry(&path)),
                false => Some(path).filter(|it| !it.starts_with(&step.from)),
            });
        path.map(|path| self.looker.tops.join(&path))
    }
}

fn is_folder(path: &Path) -> bool {
    hotcell_fs::stat(path).is_some_and(|it| it.kind.is_dir())
}
