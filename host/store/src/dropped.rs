//! The versions that `gc` dropped to make room. A checkpoint never changes, so it goes on naming
//! them, and this list tells them from objects that are lost.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use hotcell_text::escaped_path;

use super::{Digest, Objects, record, sync};

/// The list's name in the folder of a store.
pub const DROPPED: &str = "dropped-v2";

/// An object on the list may have been stored again since.
pub fn read(store: &Path) -> Result<BTreeSet<Digest>> {
    let bytes = match fs::read(store.join(DROPPED)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeSet::new()),
        other => other.context("it cannot be read")?,
    };
    let digests = record::unsealed(&bytes).and_then(record::digests).context("it is damaged")?;
    Ok(digests.into_iter().collect())
}

/// The objects on the list that have not been stored again. A damaged list accounts for none.
pub fn still_absent(store: &Path, objects: &Objects) -> HashSet<Digest> {
    read(store).unwrap_or_default().into_iter().filter(|digest| !objects.has(digest)).collect()
}

/// Replaces the list. It is on disk when this returns, so that the objects may go.
pub fn write(store: &Path, digests: &BTreeSet<Digest>) -> Result<()> {
    let path = store.join(DROPPED);
    let write = || -> io::Result<()> {
        if digests.is_empty() {
            return if path.exists() { fs::remove_file(&path) } else { Ok(()) };
        }
        let mut staged = tempfile::NamedTempFile::new_in(store)?;
        staged.write_all(&record::sealed(digests.iter().flat_map(|it| it.0).collect()))?;
        staged.as_file().sync_all()?;
        staged.persist(&path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", escaped_path(&path)))?;
    sync(store)
}
