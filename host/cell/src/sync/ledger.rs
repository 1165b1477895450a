//! What each side of an area had when the two were last reconciled. Whatever differs from it changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_places::write_private_file;
use hotcell_protocol::message::Node;
use hotcell_protocol::{WirePath, decode, encode};

const VERSION: u32 = 2;

type Row = (WirePath, Option<Node>, Option<Node>);
type Stored = (u32, String, Vec<Row>);

/// The two are of one content, unless the guard let the cell keep a version of its own.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Pair {
    pub here: Option<Node>,
    pub there: Option<Node>,
}

pub struct Ledger {
    file: PathBuf,
    /// Of the copy that it describes. Against any other, every path would seem deleted.
    pub token: Option<String>,
    pairs: BTreeMap<PathBuf, Pair>,
    unsaved: bool,
}

impl Ledger {
    /// Without a sound file it is empty, and the copy is then made anew.
    pub fn load(file: PathBuf) -> Self {
        let stored = std::fs::read(&file).ok().and_then(|bytes| decode::<Stored>(&bytes).ok());
        let (token, rows) = match stored {
            Some((VERSION, token, rows)) => (Some(token), rows),
            Some((1, token, rows)) => (Some(token), rows.into_iter().map(upgraded).collect()),
            _ => (None, Vec::new()),
        };
        let pair = |(path, here, there): (WirePath, _, _)| {
            (path.as_path().to_owned(), Pair { here, there })
        };
        Self { file, token, pairs: rows.into_iter().map(pair).collect(), unsaved: false }
    }

    /// Starts over, unless it already describes the copy with this token.
    pub fn describe(&mut self, token: String) {
        if self.token.as_ref() != Some(&token) {
            (self.token, self.unsaved) = (Some(token), true);
            self.pairs.clear();
        }
    }

    pub fn pairs(&self) -> &BTreeMap<PathBuf, Pair> {
        &self.pairs
    }

    pub fn get(&self, path: &Path) -> Pair {
        self.pairs.get(path).cloned().unwrap_or_default()
    }

    pub fn set(&mut self, path: &Path, pair: Pair) {
        self.unsaved |= self.pairs.get(path).unwrap_or(&Pair::default()) != &pair;
        match pair {
            Pair { here: None, there: None } => self.pairs.remove(path),
            pair => self.pairs.insert(path.to_owned(), pair),
        };
    }

    /// One that is out of date only makes more paths look changed on both sides.
    pub async fn save(&mut self) -> Result<()> {
        let Some(token) = self.token.clone().filter(|_| self.unsaved) else { return Ok(()) };
        let row =
            |(path, pair): (_, &Pair)| (WirePath::new(path), pair.here.clone(), pair.there.clone());
        let stored: Stored = (VERSION, token, self.pairs.iter().map(row).collect());
        let file = self.file.clone();
        self.unsaved = false;
        tokio::task::spawn_blocking(move || write_private_file(&file, &encode(&stored))).await?
    }
}

/// Version 1 left what a cell wrote at a private or protected path in the copy, and noted it as
/// settled. Such a file is to count as changed, so that it comes back or is proposed.
fn upgraded((path, here, there): Row) -> Row {
    let is_copy = |there: &Node| {
        here.as_ref().is_some_and(|it| {
            (&it.kind, it.size, it.mtime.0) == (&there.kind, there.size, there.mtime.0)
        })
    };
    let there = there.filter(is_copy);
    (path, here, there)
}

#[cfg(test)]
mod tests {
    use hotcell_protocol::message::NodeKind;
    use hotcell_sync::bare;

    use super::*;

    #[test]
    fn what_version_1_left_in_the_copy_counts_as_changed() {
        let file = |size| Some(Node { size, ..bare(NodeKind::File, 0o644) });
        let rows =
            [("alike", file(1), file(1)), ("new", None, file(1)), ("known", file(1), file(2))];
        let rows = rows.map(|(name, here, there)| (WirePath::new(name), here, there));
        let stored: Stored = (1, "token".into(), rows.into());
        let scratch = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&scratch, encode(&stored)).unwrap();
        let ledger = Ledger::load(scratch.path().to_owned());
        assert_eq!(ledger.token.as_deref(), Some("token"));
        let pairs = ["alike", "new", "known"].map(|name| ledger.get(name.as_ref()));
        let expected = [(file(1), file(1)), (None, None), (file(1), None)];
        assert_eq!(pairs, expected.map(|(here, there)| Pair { here, there }));
    }
}
