//! Files that the cell wrote at a path which does not come back.
//!
//! Their bytes may be all that is left of a file that the cell deletes, now or in a later call. So
//! the host has a copy in the quarantine before any deletion is carried out.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Miss, Node, Piece};
use hotcell_sync::{LARGEST_PIECE, alike, is_file};
use hotcell_text::escaped;

use super::Area;
use crate::sync::Worker;

/// How many are copied in one pass.
const MOST_COPIED: usize = 256;

impl Area {
    /// Those that have changed since they were last settled.
    pub(super) fn refused_files(&self, worker: &Worker) -> Vec<(PathBuf, Node)> {
        worker.walls.consult(|guard| {
            let files = self.reported.iter().filter(|(path, node)| {
                is_file(node.as_ref())
                    && !alike(node.as_ref(), self.ledger.get(path).there.as_ref())
            });
            let refused = files.filter(|(path, _)| self.is_refused(path, guard));
            refused.filter_map(|(path, node)| Some((path.clone(), node.clone()?))).collect()
        })
    }

    /// Returns a sentence for the note on each.
    pub(super) async fn copy_refused(
        &self,
        refused: &[(PathBuf, Node)],
        worker: &Worker,
    ) -> Result<BTreeMap<PathBuf, String>> {
        let mut told = BTreeMap::new();
        let due = refused.iter().filter(|(path, node)| node.size > 0 && !self.stuck.contains(path));
        for (count, (path, node)) in due.enumerate() {
            let kept = if node.size > u64::from(LARGEST_PIECE) {
                Err(format!("it is over {} MiB", LARGEST_PIECE >> 20))
            } else if count >= MOST_COPIED {
                Err(format!("over {MOST_COPIED} such files came at once"))
            } else {
                let (name, length) = (WirePath::new(path), node.size as u32);
                let whole = Piece { path: name, node: node.clone(), offset: 0, length };
                match self.far.read(vec![whole]).await?.pop() {
                    Some(Ok(_)) => Err::<String, _>("none is kept".into()),
                    Some(Err(Miss::Failed(why))) => Err(escaped(&why)),
                    // It has changed again, and the next report has it.
                    _ => continue,
                }
            };
            let sentence = match kept {
                Ok(id) => format!("The host's quarantine has a copy, as {id}."),
                Err(why) => format!("The host's quarantine has no copy of it: {why}."),
            };
            told.insert(path.clone(), sentence);
        }
        Ok(told)
    }
}
