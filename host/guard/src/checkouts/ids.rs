//! Jujutsu's config ids, each of which picks a file of settings in the person's home folder.
//!
//! They cannot be covered. A cell has its own home, and jj fails unless it can write the same id
//! again when it finds no settings there. So the person's ids are put back if work changes them.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use hotcell_fs::Stat;

use super::LARGEST;
use crate::Activity;
use crate::pass::Pass;
use crate::quarantine::tree;

const REASON: &str = "it chooses which settings the host's jj obeys";

/// The content of the person's id files.
#[derive(Default)]
pub struct ConfigIds(HashMap<PathBuf, Vec<u8>>);

impl ConfigIds {
    pub fn visit(&mut self, file: &Path, stat: &Stat, pass: &mut Pass) {
        let id = hotcell_fs::read(file, LARGEST).ok();
        let is_persons =
            pass.by_person(file) || pass.state.quarantine.was_restored(file, stat.identity);
        // A write through a hard link raises no event.
        pass.revisit_at_settling(file);
        match (id, self.0.get(file)) {
            (Some(id), _) if is_persons => drop(self.0.insert(file.to_owned(), id)),
            (None, _) if is_persons => {}
            (Some(id), Some(known)) if id == *known => {}
            (Some(id), Some(known)) => {
                pass.replace_content(file, stat, &id, known, "was put back", REASON)
            }
            // The repository was moved or copied.
            (Some(id), None) if self.0.values().any(|known| *known == id) => {
                self.0.insert(file.to_owned(), id);
            }
            _ => {
                pass.quarantine(file, REASON);
                self.missing(file, pass);
            }
        }
    }

    /// Nothing is at `path`. An id is put back unless its folder went too.
    pub fn missing(&mut self, path: &Path, pass: &mut Pass) {
        let Some(id) = self.0.get(path) else { return };
        match pass.activity {
            Activity::Idle => drop(self.0.remove(path)),
            Activity::Working => pass.revisit_at_settling(path),
            Activity::Settling => {
                if tree::at(path, |spot| spot.create(0o600)?.write_all(id)).is_ok() {
                    let name = pass.state.search.mounts.shown(path);
                    pass.note(format!("{name} was put back, because {REASON}."));
                }
            }
        }
    }
}
