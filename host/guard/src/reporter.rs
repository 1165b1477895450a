//! Tells the record what work changed, what it proposed, and what it lost to the quarantine.

use std::path::Path;

use hotcell_record::Recorder;
use serde_json::json;

use super::search::{Search, is_bulk};
use super::watch::Batch;

/// The recorder of the cell's run. Nothing is reported until the cell has one.
#[derive(Default)]
pub struct Reporter(pub Option<Recorder>);

impl Reporter {
    /// `batch` came while work was running.
    pub fn changed(&self, batch: &Batch, search: &Search, is_incomplete: bool) {
        let missed = batch.overflowed || is_incomplete;
        let Some(recorder) = self.0.as_ref().filter(|_| missed || !batch.first.is_empty()) else {
            return;
        };
        let is_gits = |path: &Path| path.iter().any(|name| name == ".git");
        let first = batch.first.iter().filter(|(path, _)| !search.is_in_output(path));
        let names = first.filter_map(|(path, change)| {
            Some((search.mounts.relative(path).filter(|path| !is_gits(path))?.to_owned(), *change))
        });
        recorder.touched(names, missed, is_bulk);
    }

    pub fn proposed(&self, id: &str, path: &str) {
        if let Some(recorder) = &self.0 {
            recorder.event("proposal", json!({"id": id, "path": path}));
        }
    }

    pub fn quarantined(&self, id: &str, what: &str) {
        if let Some(recorder) = &self.0 {
            recorder.event("quarantine", json!({"id": id, "what": what}));
        }
    }
}
