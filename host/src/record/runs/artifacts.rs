//! The files that a run made, changed or removed.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use super::event::get_path;
use super::{Chain, Change};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub struct Artifact {
    pub change: Change,
    /// As the run left it. What was removed has none, and nor has a folder.
    pub size: Option<u64>,
    /// A dependency or build folder, which stands for all that is in it.
    #[serde(default)]
    pub folder: bool,
}

/// What all of a run's changes come to, by their paths from the workspace.
#[derive(Debug, Default)]
pub struct Artifacts {
    pub files: BTreeMap<PathBuf, Artifact>,
    /// Some changes may be missing.
    pub partial: bool,
}

impl Artifacts {
    pub fn of(chain: &Chain) -> Self {
        let mut artifacts = Self::default();
        for event in chain.events() {
            artifacts.partial |= event.kind == "files" && event.fields["partial"] == true;
            let files = event.fields["files"].as_array().filter(|_| event.kind == "files");
            for file in files.into_iter().flatten() {
                if let (Some(path), Ok(artifact)) =
                    (get_path(file, "path"), Artifact::deserialize(file))
                {
                    artifacts.add(path, artifact);
                }
            }
        }
        // A folder is told by its files.
        let files = &artifacts.files;
        let told = files.iter().filter(|(path, it)| {
            it.change == Change::Removed && artifacts.beneath(path).next().is_some()
        });
        for path in told.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            artifacts.files.remove(&path);
        }
        artifacts
    }

    /// Takes in a change that came after those so far.
    pub fn add(&mut self, path: PathBuf, mut next: Artifact) {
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
