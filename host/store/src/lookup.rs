//! Finds rows in one pack, at a cost that follows how often it is asked and not how large it is.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use super::index::{self, Layout, Row, Version};
use super::{Digest, pack};

/// One search in the file takes about as long as reading this many rows into memory.
const ROWS_A_SEARCH: u64 = 64;

/// A pack of the store. It holds no open file, which would keep a removed pack on the disk.
pub struct Pack {
    pub name: Digest,
    pub path: PathBuf,
    pub layout: Layout,
    searches: AtomicU64,
    /// The whole index, sorted by digest, once that is worth its memory.
    rows: OnceLock<Vec<Row>>,
}

impl Pack {
    /// Reads only the trailer. None if that is damaged.
    pub fn open(folder: &Path, name: Digest) -> io::Result<Option<Self>> {
        let (path, (searches, rows)) = (folder.join(pack::file_name(name)), Default::default());
        let layout = Layout::of(&File::open(&path)?)?;
        Ok(layout.map(|layout| Self { name, path, layout, searches, rows }))
    }

    /// The row is not checked, so it may lead to the wrong bytes.
    pub fn find(&self, digest: &Digest) -> io::Result<Option<Row>> {
        let rows = match self.rows.get() {
            Some(rows) => rows,
            None => {
                let file = File::open(&self.path)?;
                let searches = self.searches.fetch_add(1, Ordering::Relaxed) + 1;
                if self.is_sorted() && searches * ROWS_A_SEARCH < self.layout.count {
                    return self.layout.search(&file, digest);
                }
                let rows = self.read_rows(&file)?;
                self.rows.get_or_init(|| rows)
            }
        };
        Ok(rows.binary_search_by(|row| row.digest.0.cmp(&digest.0)).ok().map(|at| rows[at]))
    }

    fn read_rows(&self, file: &File) -> io::Result<Vec<Row>> {
        if self.is_sorted() {
            return self.layout.rows(file);
        }
        let mut rows = index::read_index(file, self.name)?.map_or(Vec::new(), |(_, rows)| rows);
        rows.sort_unstable_by_key(|row| row.digest);
        Ok(rows)
    }

    fn is_sorted(&self) -> bool {
        self.layout.version == Version::Two
    }

    /// How many rows are in memory.
    #[cfg(test)]
    pub fn held(&self) -> usize {
        self.rows.get().map_or(0, Vec::len)
    }

    /// Goes back to searching in the file, if that can be done.
    pub fn release(&mut self) {
        if self.is_sorted() {
            (self.searches, self.rows) = Default::default();
        }
    }
}
