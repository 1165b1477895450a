//! Which pack holds each object. Nothing is handed out that does not match its hash.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hotcell_text::escaped_path;
use sha2::{Digest as _, Sha256};

use super::index::{self, Row, SpanReader};
use super::lookup::Pack;
use super::record::{self, ChunkList, Form};
use super::{Digest, JOINED, PACKS, dropped, names_in, pack};

/// How many rows a writer keeps in memory between checkpoints. They take about half a MiB.
const KEPT_ROWS: usize = 8192;

/// The contents of files, the manifests of folders and the changes that a store's packs hold, by
/// digest.
pub struct Objects {
    /// The folder of the store.
    store: PathBuf,
    /// The newest version comes first, so a copy that `gc` has rewritten is found before the old
    /// one. Then the largest come first, as they are the likeliest to have an object.
    packs: Vec<Pack>,
    epoch: u64,
}

impl Objects {
    pub(super) fn none(store: &Path) -> Self {
        Self { store: store.to_owned(), packs: Vec::new(), epoch: 0 }
    }

    /// Lists the packs of the store in this folder, and reads no index yet.
    pub(super) fn load(store: &Path) -> Result<Self> {
        let mut objects = Self::none(store);
        objects.refresh().map(|()| objects)
    }

    /// Catches up with other writers. A pack whose trailer is damaged counts as absent.
    pub(super) fn refresh(&mut self) -> Result<()> {
        let names = names_in(&self.store.join(PACKS))?;
        let mut new: HashSet<_> = names.iter().filter_map(|name| pack::name_of(name)).collect();
        let gone = self.packs.extract_if(.., |known| !new.contains(&known.name));
        let gone: Vec<_> = gone.map(|pack| pack.name).collect();
        if !gone.is_empty() && !self.were_joined(&gone, &new) {
            self.epoch += 1;
        }
        self.packs.iter().for_each(|known| _ = new.remove(&known.name));
        new.into_iter().try_for_each(|name| self.learn(name))
    }

    /// Whether one of the packs that are `present` has all that those which are `gone` had.
    fn were_joined(&self, gone: &[Digest], present: &HashSet<Digest>) -> bool {
        let names = fs::read(self.store.join(JOINED)).ok().and_then(|it| record::digests(&it));
        names.unwrap_or_default().split_first().is_some_and(|(joined, parts)| {
            present.contains(joined) && gone.iter().all(|name| parts.contains(name))
        })
    }

    pub(super) fn learn(&mut self, name: Digest) -> Result<()> {
        let opened = Pack::open(&self.store.join(PACKS), name);
        let opened =
            opened.with_context(|| format!("cannot read {}", escaped_path(&self.path(name))))?;
        self.packs.retain(|known| known.name != name);
        if let Some(new) = opened {
            let rank = |pack: &Pack| Reverse((pack.layout.version, pack.layout.count));
            self.packs.insert(self.packs.partition_point(|it| rank(it) < rank(&new)), new);
        }
        Ok(())
    }

    /// Frees the indexes that were read into memory, all but the smallest.
    pub(super) fn release(&mut self) {
        let mut held = 0;
        for pack in self.packs.iter_mut().rev() {
            held += pack.layout.count as usize;
            if held > KEPT_ROWS {
                pack.release();
            }
        }
    }

    pub(super) fn packs(&self) -> &[Pack] {
        &self.packs
    }

    pub(super) fn path(&self, pack: Digest) -> PathBuf {
        self.store.join(PACKS).join(pack::file_name(pack))
    }

    /// Returns a number that changes whenever objects may have gone from the store.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Says whether the packs' indexes list the object, and each of its chunks if it has any. It
    /// does not read the content.
    pub fn has(&self, digest: &Digest) -> bool {
        self.row(digest).is_some_and(|row| {
            let is_whole = |chunks: Vec<Digest>| chunks.iter().all(|chunk| self.lists(chunk));
            row.form != Form::Chunks || self.chunks(*digest).is_ok_and(is_whole)
        })
    }

    /// Says whether the object is absent because `gc` dropped it to make room.
    pub fn is_dropped(&self, digest: &Digest) -> bool {
        !self.has(digest) && dropped::read(&self.store).is_ok_and(|all| all.contains(digest))
    }

    /// Whether an index lists the object itself.
    pub(super) fn lists(&self, digest: &Digest) -> bool {
        self.row(digest).is_some()
    }

    pub(super) fn row(&self, digest: &Digest) -> Option<Row> {
        self.packs.iter().find_map(|pack| pack.find(digest).ok()?)
    }

    /// Reads a whole object, and fails unless it matches its digest.
    pub fn read(&self, digest: Digest) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.copy(digest, &mut content).map(|()| content)
    }

    /// Writes an object to `sink`. The digest is checked last, so after an error the caller must
    /// throw away what `sink` got.
    pub fn copy(&self, digest: Digest, mut sink: impl Write) -> Result<()> {
        let mut hasher = Sha256::new();
        let copied = self.each_piece(digest, &mut |piece| {
            hasher.update(piece);
            sink.write_all(piece)
        });
        copied.map_err(|error| match self.is_dropped(&digest) {
            true => anyhow!("gc dropped this version (object {digest:.12}) to make room"),
            false => error,
        })?;
        ensure!(Digest(hasher.finalize().into()) == digest, lost(digest, "damaged"));
        Ok(())
    }

    fn each_piece(
        &self,
        digest: Digest,
        sink: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<()> {
        let (file, row) = self.find(digest)?;
        if row.is_oversized() {
            SpanReader(&file, row.span).each_piece(sink)?;
        } else if row.form == Form::Chunks {
            for chunk in list(&file, &row)?.chunks {
                let (file, row) = self.find(chunk)?;
                sink(&piece(&file, &row)?)?;
            }
        } else {
            sink(&piece(&file, &row)?)?;
        }
        Ok(())
    }

    /// The chunks of an object that is stored as a list of them.
    pub(super) fn chunks(&self, digest: Digest) -> Result<Vec<Digest>> {
        let (file, row) = self.find(digest)?;
        Ok(list(&file, &row)?.chunks)
    }

    pub(super) fn find(&self, digest: Digest) -> Result<(File, Row)> {
        let mut failure = None;
        for pack in &self.packs {
            let found = pack.find(&digest).transpose();
            match found.map(|row| row.and_then(|row| Ok((File::open(&pack.path)?, row)))) {
                Some(Ok(found)) => return Ok(found),
                Some(Err(error)) => failure = Some(error),
                None => {}
            }
        }
        Err(match failure {
            Some(error) => anyhow!(error).context(lost(digest, "unreadable")),
            None => anyhow!(lost(digest, "missing")),
        })
    }
}

fn stored(file: &File, row: &Row) -> Result<Vec<u8>> {
    index::read(file, row.span).with_context(|| lost(row.digest, "unreadable"))
}

fn list(file: &File, row: &Row) -> Result<ChunkList> {
    let list = ChunkList::parse(&stored(file, row)?).filter(|list| list.digest == row.digest);
    list.with_context(|| lost(row.digest, "damaged"))
}

/// The content of a small object or a chunk. Its hash is not checked.
fn piece(file: &File, row: &Row) -> Result<Vec<u8>> {
    let content = match row.form {
        Form::Raw => Some(stored(file, row)?),
        Form::Compressed => record::decompress(&stored(file, row)?).ok(),
        Form::Chunks => None,
    };
    content.with_context(|| lost(row.digest, "damaged"))
}

pub(super) fn lost(digest: Digest, how: &str) -> String {
    format!("the stored object {digest:.12} is {how}; `hotcell verify --repair` may mend it")
}
