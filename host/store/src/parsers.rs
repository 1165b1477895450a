//! The code that reads packs and manifests, exported for the fuzz targets.

use std::fs::File;
use std::io;
use std::path::PathBuf;

pub use crate::record::ChunkList;
pub use crate::tree::Manifest;
use crate::{Digest, PackWriter, index};

/// Reads the pack of this name in each way that a store does. If its index is sound, returns how
/// many rows a search in the file fails to find. What a repair would save is staged in `staging`.
pub fn read_pack(file: &File, name: Digest, staging: PathBuf) -> io::Result<Option<usize>> {
    PackWriter::new(staging).salvage(file)?;
    let Some(layout) = index::Layout::of(file)? else { return Ok(None) };
    layout.search(file, &name)?;
    let Some((version, rows)) = index::read_index(file, name)? else { return Ok(None) };
    let mut missed = 0;
    for row in rows {
        row.record(file)?;
        let is_found =
            version == index::Version::One || layout.search(file, &row.digest)?.is_some();
        missed += usize::from(!is_found);
    }
    Ok(Some(missed))
}
