//! The contents that a workspace's cells are known to have seen, by their SHA-256.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_places::{Places, write_private_file};
use hotcell_text::hex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const VERSION: u32 = 1;
const MOST_REMEMBERED: usize = 2048;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// Of what cells wrote, alone and with its path, oldest first.
    sha256: Vec<String>,
}

/// The digests that this cell has learnt, and the file with those of earlier cells.
pub struct KnownContents {
    file: PathBuf,
    /// Known for this cell's life.
    learnt: HashSet<String>,
}

impl KnownContents {
    pub fn new(places: &Places) -> Self {
        Self { file: places.workspace_state().join("written.json"), learnt: HashSet::new() }
    }

    pub fn has(&self, content: &[u8]) -> bool {
        self.has_digest(hex(&Sha256::digest(content)))
    }

    /// Whether a cell wrote `content` to this very path. A guess at another file's content, which
    /// work writes elsewhere, must not lift that file's mask.
    pub fn has_at(&self, path: &Path, content: &[u8]) -> bool {
        self.has_digest(digest_at(path, content))
    }

    fn has_digest(&self, digest: String) -> bool {
        self.learnt.contains(&digest) || self.stored().is_some_and(|all| all.contains(&digest))
    }

    pub fn learn(&mut self, content: &[u8]) {
        self.learnt.insert(hex(&Sha256::digest(content)));
    }

    /// Learns what a cell wrote, for later cells too.
    pub fn remember(&mut self, path: &Path, content: &[u8]) -> Result<()> {
        let digests = [hex(&Sha256::digest(content)), digest_at(path, content)];
        if !digests.clone().map(|digest| self.learnt.insert(digest)).contains(&true) {
            return Ok(());
        }
        let Some(mut sha256) = self.stored() else { return Ok(()) };
        sha256.retain(|old| !digests.contains(old));
        sha256.extend(digests);
        sha256.drain(..sha256.len().saturating_sub(MOST_REMEMBERED));
        write_private_file(&self.file, &serde_json::to_vec(&Stored { version: VERSION, sha256 })?)
    }

    /// None if another version of hotcell wrote the file. A damaged one only makes more private.
    fn stored(&self) -> Option<Vec<String>> {
        let json = fs::read(&self.file).unwrap_or_default();
        let value: serde_json::Value = serde_json::from_slice(&json).unwrap_or_default();
        if value["version"].as_u64().is_some_and(|version| version != u64::from(VERSION)) {
            return None;
        }
        Some(serde_json::from_value::<Stored>(value).map_or_else(|_| Vec::new(), |all| all.sha256))
    }
}

fn digest_at(path: &Path, content: &[u8]) -> String {
    let path = Sha256::digest(path.as_os_str().as_encoded_bytes());
    hex(&Sha256::new_with_prefix(path).chain_update(content).finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_cells_know_the_last_1024_contents() {
        let scratch = tempfile::tempdir().unwrap();
        let cell =
            || KnownContents { file: scratch.path().join("written"), learnt: HashSet::new() };
        let sha256 = (0..2046).map(|it: u32| hex(&Sha256::digest(it.to_string()))).collect();
        fs::write(cell().file, serde_json::to_vec(&Stored { version: 1, sha256 }).unwrap())
            .unwrap();
        cell().remember("/a".as_ref(), b"fits").unwrap();
        assert!(cell().has(b"0"));
        cell().remember("/a".as_ref(), b"over").unwrap();
        assert!(!cell().has(b"1") && cell().has(b"2") && cell().has(b"over"));
    }
}
