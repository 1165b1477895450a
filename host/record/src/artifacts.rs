//! The files that a run made, changed or removed.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use hotcell_store::{Difference, Edit, Entry, Store};
use serde::Deserialize;

use super::event::get_path;
use super::{Chain, Change};

/// What a run did to one path, in sum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub struct Artifact {
    /// How the path differs from before the run.
    pub change: Change,
    /// The file's length as the run left it. What was removed has none, and nor has a folder.
    pub size: Option<u64>,
    /// Whether it is a dependency or build folder, which stands for all that is in it.
    #[serde(default)]
    pub folder: bool,
}

/// What all of a run's changes come to, by their paths from the workspace.
#[derive(Debug, Default)]
pub struct Artifacts {
    /// The artifacts, by their paths from the top of the workspace.
    pub files: BTreeMap<PathBuf, Artifact>,
    /// Whether some changes may be missing.
    pub partial: bool,
    /// Whether the changes were made in a copy of the workspace, and brought back.
    pub harvested: bool,
}

impl Artifacts {
    /// Sums up the run's `files` events.
    pub fn of(chain: &Chain) -> Self {
        let mut artifacts = Self::default();
        for event in chain.events() {
            artifacts.harvested |= event.kind == "launch" && event.fields["copy"] == true;
            artifacts.partial |= event.kind == "files" && event.fields["partial"] == true;
            let files = event.fields["files"].as_array().filter(|_| event.kind == "files");
            for file in files.into_iter().flatten() {
                if let (Some(path), Ok(artifact)) =
                    (get_path(file, "path"), Artifact::deserialize(file))
                {
                    // It came and went before anybody looked.
                    let is_fleeting = file["fleeting"] == true && !artifacts.has(&path);
                    if !is_fleeting {
                        artifacts.add(path, artifact);
                    }
                }
            }
        }
        artifacts.tell_folders_by_their_files();
        artifacts
    }

    /// Adds what the run's checkpoints know better: whether a file was there before, and the changes
    /// that raise no event, such as those of a mode.
    pub fn refine(&mut self, store: &Store, run: &str) -> Result<()> {
        let (checkpoints, mut exact) = (store.checkpoints()?, Self::default());
        let reader = store.read()?;
        // Its first changes may be gone.
        if checkpoints.first().is_some_and(|it| it.parent.is_some() && it.is_work_of(run)) {
            return Ok(());
        }
        for end in checkpoints.iter().filter(|it| it.is_work_of(run)) {
            let change = store.steps_of(&reader.objects, end)?;
            let is_gits = |it: &Difference| it.path.iter().any(|name| name == ".git");
            let differences = change.edits().map(Edit::difference);
            for difference in differences.filter(|it| it.left_out().is_none() && !is_gits(it)) {
                let size = |end: &Option<Entry>| match end.as_ref()? {
                    Entry::File { size, .. } => Some(*size),
                    Entry::Symlink { target } => Some(target.len() as u64),
                    _ => None,
                };
                let (change, size) = match (size(&difference.before), size(&difference.after)) {
                    (None, None) => continue,
                    (None, size) => (Change::Made, size),
                    (_, None) => (Change::Removed, None),
                    (_, size) => (Change::Changed, size),
                };
                exact.add(difference.path, Artifact { change, size, folder: false });
            }
        }
        for (path, artifact) in exact.files {
            let is_in_bulk = |above: &Path| self.files.get(above).is_some_and(|it| it.folder);
            if path.ancestors().any(is_in_bulk) {
                continue;
            }
            let seen = self.files.entry(path).or_insert(artifact);
            if seen.change == Change::Written && artifact.change != Change::Removed {
                seen.change = artifact.change;
            }
        }
        self.tell_folders_by_their_files();
        Ok(())
    }

    fn tell_folders_by_their_files(&mut self) {
        let is_told = |(path, it): &(&PathBuf, &Artifact)| {
            it.change == Change::Removed && self.beneath(path).next().is_some()
        };
        let told: Vec<_> =
            self.files.iter().filter(is_told).map(|(path, _)| path.clone()).collect();
        for path in told {
            self.files.remove(&path);
        }
    }

    fn has(&self, path: &Path) -> bool {
        self.files.contains_key(path) || self.beneath(path).next().is_some()
    }

    /// Takes in a change that came after those so far.
    fn add(&mut self, path: PathBuf, mut next: Artifact) {
        if !path.components().all(|part| matches!(part, Component::Normal(_))) {
            return;
        }
        let mut was_ours = false;
        if next.change == Change::Removed {
            let beneath: Vec<_> = self.beneath(&path).cloned().collect();
            was_ours = !beneath.is_empty();
            beneath.into_iter().for_each(|inner| self.take_away(inner));
            was_ours &= self.beneath(&path).next().is_none();
        }
        match (self.files.get(&path).map(|earlier| earlier.change), next.change) {
            (None, Change::Removed) if was_ours => return,
            (Some(_), Change::Removed) => return self.take_away(path),
            (Some(Change::Removed), _) => next.change = Change::Changed,
            (Some(earlier), _) => next.change = earlier,
            (None, _) => {}
        }
        self.files.insert(path, next);
    }

    fn take_away(&mut self, path: PathBuf) {
        if self.files.remove(&path).is_some_and(|earlier| earlier.change != Change::Made) {
            self.files
                .insert(path, Artifact { change: Change::Removed, size: None, folder: false });
        }
    }

    fn beneath<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let later = self.files.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        later.map(|(path, _)| path).take_while(move |path| path.starts_with(folder))
    }
}
