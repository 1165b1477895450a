//! The digest for each file's stamp, so that a later process need not read the file. It is only a
//! cache: one that is damaged, or of another version, counts as empty.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use hotcell_places::write_private_file;
use hotcell_store::Digest;

use super::nodes::Folder;
use super::stamp::Stamp;

const FILE: &str = "stamps-v1";
const ROW: usize = 64;

pub fn load(store: &Path) -> HashMap<Stamp, Digest> {
    let bytes = fs::read(store.join(FILE)).unwrap_or_default();
    let rows = bytes.split_last_chunk().filter(|(rows, sum)| Digest::of(rows).0 == **sum);
    let row = |row: &[u8]| {
        let field = |at: usize| row[at * 8..].first_chunk().copied().unwrap_or_default();
        let (inode, size) = (u64::from_le_bytes(field(0)), u64::from_le_bytes(field(1)));
        let (mtime, ctime) = (i64::from_le_bytes(field(2)), i64::from_le_bytes(field(3)));
        (Stamp { inode, size, mtime, ctime }, Digest(row.last_chunk().copied().unwrap_or_default()))
    };
    rows.map_or(&[][..], |(rows, _)| rows).chunks_exact(ROW).map(row).collect()
}

/// The store's lock must be held.
pub fn save(store: &Path, root: &Folder) -> Result<()> {
    let mut bytes = Vec::new();
    root.each_file(&mut |content| {
        if !content.is_racy {
            let Stamp { inode, size, mtime, ctime } = content.stamp;
            let fields = [inode, size, mtime.cast_unsigned(), ctime.cast_unsigned()];
            bytes.extend_from_slice(fields.map(u64::to_le_bytes).as_flattened());
            bytes.extend_from_slice(&content.digest.0);
        }
    });
    bytes.extend(Digest::of(&bytes).0);
    // ext4 writes a file out at once if it replaces another.
    let _ = fs::remove_file(store.join(FILE));
    write_private_file(&store.join(FILE), &bytes)
}
