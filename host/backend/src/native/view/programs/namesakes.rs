//! Tells when a program of `PATH` is withheld and a later one has its name. That one then runs, so
//! no failure would bring a note.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hotcell_text::escaped_path;

use super::super::planner::Planner;
use super::super::resolve::Resolved;
use super::unmet::Why;

const MOST_NOTES: usize = 8;

impl Planner<'_> {
    /// `entries` are those of `PATH`, in its order.
    pub fn note_namesakes(&mut self, entries: &[PathBuf]) {
        let unmet = std::mem::take(&mut self.unmet);
        let withheld = unmet.iter().filter(|it| {
            !matches!(it.why, Why::MoreThanPrograms | Why::Mentioned)
                && self.layout.shows(&it.path).is_none()
        });
        let withheld: BTreeMap<_, _> = withheld.rev().map(|it| (&it.program, it)).collect();
        let mut notes = Vec::new();
        for (program, unmet) in withheld {
            let Some(name) = program.file_name() else { continue };
            let Some(itself) = self.resolver.resolve(program) else { continue };
            let namesakes = entries.iter().map(|entry| entry.join(name));
            let found = namesakes.filter_map(|it| Some((self.resolver.resolve(&it)?, it)));
            let found: Vec<_> = found.filter(|(it, _)| !it.is_folder).collect();
            if found.first().is_some_and(|(first, _)| first.real == itself.real)
                && let Some((_, other)) =
                    found.iter().find(|(it, _)| it.real != itself.real && self.lacks(it).is_none())
            {
                let (other, program, need) =
                    (escaped_path(other), escaped_path(program), unmet.need());
                notes.push(format!("{other} may run in place of {program}. That program {need}"));
            }
        }
        let more = notes.len().saturating_sub(MOST_NOTES);
        self.notes.extend(notes.into_iter().take(MOST_NOTES));
        self.notes.extend(
            (more > 0).then(|| {
                format!("Namesakes may also run in place of {more} more programs on PATH.")
            }),
        );
        self.unmet = unmet;
    }

    /// What the cell lacks of `found`: the file, or the folder of a symlink on the way.
    pub fn lacks<'a>(&self, found: &'a Resolved) -> Option<&'a Path> {
        if self.layout.shows(&found.real).is_none() {
            return Some(&found.real);
        }
        let mut links = found.links.iter().map(|(at, _)| at);
        links.find(|at| self.layout.shows(at).is_none() && !self.layout.has_entry_at(at))?.parent()
    }
}
