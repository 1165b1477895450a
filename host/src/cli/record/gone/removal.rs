//! Removes the state that was set aside. The record of a copy goes only after the copy itself.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hotcell_backend::CopyRemover;
use hotcell_fs::remove_tree;
use hotcell_places::{Places, resolved};
use hotcell_text::{escaped, escaped_path};

use super::{Report, aside, folders_in};
use crate::cli::block_on;

impl Report {
    /// The `gc` that runs by itself has no note for a machine that is away.
    pub fn remove(&mut self, places: &Places, is_unattended: bool, notes: &mut Vec<String>) {
        let mut left = Vec::new();
        for state in folders_in(&aside(places)) {
            // Another `gc` may be at it.
            let Some(lock) = File::open(&state).ok().filter(|it| it.try_lock().is_ok()) else {
                continue;
            };
            let slots = CopyRemover::slots(&state);
            let emptied = self.remove_all_but(&state, slots.first().map(|(slot, _)| &**slot));
            if let Err(error) = emptied {
                self.fail(&state, &error.into(), notes);
            }
            if !slots.is_empty() {
                left.push((state, slots, lock));
            }
        }
        if left.is_empty() {
            return;
        }
        // `gc` runs anywhere, so the folder that it is in must add no policy and rule out no program.
        let empty = tempfile::tempdir();
        let places = &places.at(&empty.as_ref().map_or(aside(places), |it| resolved(it.path())));
        let policy = hotcell_policy::load(places, &Default::default());
        let mut remover = CopyRemover::new(places, policy.ok());
        for (state, slots, _lock) in left {
            for slot in slots {
                match block_on(remover.remove(&slot)) {
                    Ok(()) => {
                        self.copies.removed += 1;
                        self.remove_or_fail(&slot.0, notes);
                    }
                    Err(error) => {
                        self.copies.kept += 1;
                        notes.extend((!is_unattended).then(|| kept(&slot.1, &state, &error)));
                    }
                }
            }
            if CopyRemover::slots(&state).is_empty() {
                self.remove_or_fail(&state, notes);
            }
        }
    }

    /// Removes `state`, or with a `slot` all of it but the folder of the slots.
    fn remove_all_but(&mut self, state: &Path, slot: Option<&Path>) -> io::Result<()> {
        let Some(slot) = slot else { return self.remove_counting(state) };
        let entries = fs::read_dir(state)?.flatten().map(|it| it.path());
        let others = entries.filter(|path| !slot.starts_with(path));
        // One that fails must not keep the rest.
        others.map(|path| self.remove_counting(&path)).collect::<Vec<_>>().into_iter().collect()
    }

    fn remove_or_fail(&mut self, folder: &Path, notes: &mut Vec<String>) {
        if let Err(error) = self.remove_counting(folder) {
            self.fail(folder, &error.into(), notes);
        }
    }

    fn remove_counting(&mut self, path: &Path) -> io::Result<()> {
        let before = bytes_in(path);
        let removed = remove_tree(path);
        self.workspaces.freed_bytes += before.saturating_sub(bytes_in(path));
        removed
    }
}

fn kept(copy: &str, state: &Path, error: &anyhow::Error) -> String {
    let why = format!("{error:#}");
    let why = escaped(why.lines().next().unwrap_or_default().trim_end_matches('.'));
    format!(
        "The copy {copy}, whose workspace is gone, is kept for the next `gc`: {why}. To give it up, \
         remove {}.",
        escaped_path(state)
    )
}

/// The room that a tree takes, without what is in its closed folders.
fn bytes_in(top: &Path) -> u64 {
    let (mut bytes, mut left) = (0, vec![top.to_owned()]);
    while let Some(path) = left.pop() {
        let Ok(about) = path.symlink_metadata() else { continue };
        bytes += about.blocks() * 512;
        if about.is_dir() {
            left.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.path()));
        }
    }
    bytes
}
