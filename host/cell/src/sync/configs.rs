//! Lets both sides change one of git's configuration files between two harvests.
//!
//! Only what the copy may have is kept and merged here. The guard judges the result like any other
//! version, and adds the person's credentials.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hotcell_protocol::message::Node;
use hotcell_sync::alike;

/// A larger file is treated like any other in a conflict.
pub const LARGEST: u64 = 256 << 10;

/// The text that each such file had on the host's side at the last look, with its node in the ledger.
#[derive(Default)]
pub struct Configs(HashMap<PathBuf, (Node, Vec<u8>)>);

/// The host's side of a file that the cell has changed too.
pub struct Rebase {
    before: Vec<u8>,
    now: Vec<u8>,
}

impl Configs {
    /// Notes that the host's side has `now` at `path`. Returns what it has changed since it had
    /// `before`, if that text is known.
    pub fn note(
        &mut self,
        path: &Path,
        before: Option<&Node>,
        now: Option<(Node, Vec<u8>)>,
    ) -> Option<Rebase> {
        let last = self.0.remove(path);
        self.0.insert(path.to_owned(), now.clone()?);
        let (_, before) = last.filter(|(node, _)| alike(Some(node), before))?;
        now.map(|(_, now)| Rebase { before, now })
    }
}

impl Rebase {
    /// The host's text with the changes that led to the `cells`, unless git could not read one.
    pub fn apply(&self, cells: &[u8]) -> Option<Vec<u8>> {
        hotcell_git::merge(&self.now, &self.before, cells, &|_| true).map(|merged| merged.text)
    }
}
