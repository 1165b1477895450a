//! Which pack holds each object. Nothing is handed out that does not match its hash.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::pack::{self, Index, Span, Stretch};
use super::{Digest, names_in};
use crate::text::escaped_path;

pub struct Objects {
    folder: PathBuf,
    packs: Vec<Digest>,
    /// With the pack's place in `packs`.
    spans: HashMap<Digest, (u32, Span)>,
    epoch: u64,
}

impl Objects {
    pub(super) fn none(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), packs: Vec::new(), spans: HashMap::new(), epoch: 0 }
    }

    pub(super) fn load(folder: &Path) -> Result<Self> {
        let mut objects = Self::none(folder);
        objects.refresh()?;
        Ok(objects)
    }

    /// Catches up with other writers. A pack whose index is damaged counts as absent.
    pub(super) fn refresh(&mut self) -> Result<()> {
        let names = names_in(&self.folder)?;
        let mut new: HashSet<_> = names.iter().filter_map(|name| pack::name_of(name)).collect();
        if !self.packs.iter().all(|known| new.contains(known)) {
            *self = Self { epoch: self.epoch + 1, ..Self::none(&self.folder) };
        }
        self.packs.iter().for_each(|known| _ = new.remove(known));
        for name in new {
            let path = self.path(name);
            let index = File::open(&path).and_then(|file| pack::read_index(&file, name));
            if let Some(index) =
                index.with_context(|| format!("cannot read {}", escaped_path(&path)))?
            {
                self.learn(name, index);
            }
        }
        Ok(())
    }

    pub(super) fn learn(&mut self, name: Digest, index: Index) {
        let place = self.packs.len() as u32;
        self.packs.push(name);
        self.spans.extend(index.into_iter().map(|(digest, span)| (digest, (place, span))));
    }

    pub(super) fn packs(&self) -> &[Digest] {
        &self.packs
    }

    pub(super) fn path(&self, pack: Digest) -> PathBuf {
        self.folder.join(pack::file_name(pack))
    }

    /// It changes whenever objects may have gone.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn has(&self, digest: &Digest) -> bool {
        self.spans.contains_key(digest)
    }

    pub fn size(&self, digest: &Digest) -> Option<u64> {
        Some(self.spans.get(digest)?.1.size)
    }

    pub fn read(&self, digest: Digest) -> Result<Vec<u8>> {
        let (file, span) = self.find(digest)?;
        let content = pack::read(&file, span).with_context(|| lost(digest, "unreadable"))?;
        ensure!(Digest::of(&content) == digest, lost(digest, "damaged"));
        Ok(content)
    }

    /// After an error, what `sink` got must be thrown away.
    pub fn copy(&self, digest: Digest, mut sink: impl Write) -> Result<()> {
        let (file, span) = self.find(digest)?;
        let (found, _) =
            Digest::of_stream(Stretch(&file, span), span.size, |piece| sink.write_all(piece))?;
        ensure!(found == digest, lost(digest, "damaged"));
        Ok(())
    }

    pub(super) fn find(&self, digest: Digest) -> Result<(File, Span)> {
        let &(place, span) = self.spans.get(&digest).with_context(|| lost(digest, "missing"))?;
        let file: io::Result<_> = File::open(self.path(self.packs[place as usize]));
        Ok((file.with_context(|| lost(digest, "unreadable"))?, span))
    }
}

fn lost(digest: Digest, how: &str) -> String {
    format!("the stored object {digest:.12} is {how}; `hotcell verify --repair` may mend it")
}
