//! Decides which of the folders around a program the guard searches for private files.
//!
//! A project's folders are searched, and so is any small one. A large installation is not: that
//! would slow every start.

use std::path::Path;

use hotcell_policy::Mode;

use super::planner::Planner;
use super::resolve::{Node, Resolved};

/// A folder that is no project's, and has more entries beneath it, counts as an installation.
const MOST_ENTRIES: usize = 256;
const STORES: [&str; 3] = [".git", ".jj", ".hg"];

impl Planner<'_> {
    /// Shows `found` read-only, and has it searched if the cell would not see it otherwise.
    pub fn offer_searched(&mut self, found: &Resolved) -> bool {
        let is_new = self.layout.shows(&found.real).is_none();
        let is_shown = self.offer_resolved(found, Mode::Ro);
        self.searched.extend((is_new && is_shown).then(|| found.real.clone()));
        is_shown
    }

    /// As [`Self::offer_searched`], but an installation is not searched.
    pub fn offer_folder(&mut self, found: &Resolved) -> bool {
        let real = &found.real;
        if self.layout.shows(real).is_none() && (self.is_of_a_project(real) || is_small(real)) {
            return self.offer_searched(found);
        }
        self.offer_resolved(found, Mode::Ro)
    }

    /// Whether the real `folder` is or lies in a workspace, or a repository below the home folder.
    fn is_of_a_project(&mut self, folder: &Path) -> bool {
        let home = &self.places.home;
        let mut around = folder.ancestors().take_while(|above| !home.starts_with(above));
        around.any(|top| STORES.iter().any(|it| self.resolver.node(&top.join(it)) != Node::Absent))
            || self.is_cells(&folder.join("any"))
    }
}

fn is_small(folder: &Path) -> bool {
    let (mut due, mut count) = (vec![folder.to_owned()], 0);
    while let Some(folder) = due.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            count += 1;
            if count > MOST_ENTRIES {
                return false;
            }
            due.extend(entry.file_type().is_ok_and(|it| it.is_dir()).then(|| entry.path()));
        }
    }
    true
}
