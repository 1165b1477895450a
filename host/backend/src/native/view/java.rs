//! Has the machine's Java trust the cell's authorities.

use std::path::Path;

use hotcell_policy::Mode;

use super::layout::Entry;
use super::planner::Planner;
use crate::java::with_authorities;

impl Planner<'_> {
    /// Puts a copy with `authorities` in the place of each store that the cell only reads.
    pub fn extend_java_stores(&mut self, authorities: &[Vec<u8>]) {
        if authorities.is_empty() {
            return;
        }
        let is_shown = |store: &Path| {
            self.layout.shows(store) == Some(Mode::Ro)
                && self.policy.explain(store, self.places).is_ok_and(|it| it.access != "private")
        };
        for (path, store) in hotcell_fs::java_stores(&self.places.home, is_shown) {
            if let Some(store) = with_authorities(&store, authorities) {
                self.layout.put(&path, Entry::File(store));
            }
        }
    }
}
