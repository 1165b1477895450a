//! Finds the objects that checkpoints need, for a collection to keep or an export to copy.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::record::Form;
use super::tree::Manifest;
use super::{Change, Checkpoint, Digest, Edit, Entry, JOURNAL, Objects, Store};

/// A set of objects, with the chunks of each.
#[derive(Default)]
pub struct Needed {
    pub objects: HashSet<Digest>,
    /// A file may have the bytes of a manifest, so these are kept apart.
    manifests: HashSet<Digest>,
    /// The objects in the order in which they were found.
    pub order: Vec<Digest>,
    /// How many bytes their records take.
    pub size: u64,
    /// Contents that are not added when a checkpoint names them.
    pub optional: HashSet<Digest>,
    /// Those of them that were named.
    pub passed_over: Vec<Digest>,
    /// Why some that are needed may not be listed.
    pub doubt: Option<anyhow::Error>,
}

/// A state of a [`Needed`] to return to.
#[derive(Clone, Copy)]
pub struct Mark {
    objects: usize,
    passed_over: usize,
    size: u64,
}

impl Needed {
    pub fn without(optional: HashSet<Digest>) -> Self {
        Self { optional, ..Self::default() }
    }

    /// Adds what `checkpoint` names. Returns the size of its tree's files, or of the largest version
    /// of each path of its change if that is more.
    pub fn add(&mut self, objects: &Objects, checkpoint: &Checkpoint) -> u64 {
        checkpoint.tree.into_iter().for_each(|tree| self.add_tree(objects, tree));
        let Some(digest) = checkpoint.change else { return checkpoint.size };
        self.add_object(objects, digest);
        let change = Change::read(objects, digest).map_err(|error| self.doubt = Some(error));
        let change = change.unwrap_or_default();
        change.edits().flat_map(Edit::contents).for_each(|it| self.add_content(objects, it));
        let mut sizes: Vec<_> = change.edits().map(|it| (&it.path, it.held_size())).collect();
        sizes.sort_unstable_by(|a, b| b.cmp(a));
        sizes.dedup_by_key(|(path, _)| *path);
        sizes.iter().map(|(_, size)| *size).fold(0, u64::saturating_add).max(checkpoint.size)
    }

    pub fn add_tree(&mut self, objects: &Objects, tree: Digest) {
        let mut manifests = vec![tree];
        while let Some(manifest) = manifests.pop() {
            if !self.manifests.insert(manifest) {
                continue;
            }
            self.add_object(objects, manifest);
            match Manifest::read(objects, manifest) {
                Ok(Manifest::Parts(parts)) => manifests.extend(parts),
                Ok(Manifest::Entries(entries)) => {
                    for (_, entry) in entries {
                        match entry {
                            Entry::File { content, .. } => self.add_content(objects, content),
                            Entry::Folder { sealed, .. } => manifests.push(sealed.manifest),
                            Entry::Symlink { .. } | Entry::LeftOut(_) => {}
                        }
                    }
                }
                Err(error) => self.doubt = Some(error),
            }
        }
    }

    /// Adds what the store's journal names.
    pub fn add_journal(&mut self, objects: &Objects, store: &Store) {
        match store.journal_objects() {
            Ok(named) => named.into_iter().for_each(|digest| self.add_object(objects, digest)),
            Err(error) => self.doubt = Some(error),
        }
    }

    fn add_content(&mut self, objects: &Objects, digest: Digest) {
        match self.optional.contains(&digest) {
            true => self.passed_over.push(digest),
            false => self.add_object(objects, digest),
        }
    }

    /// Adds an object with its chunks.
    pub fn add_object(&mut self, objects: &Objects, digest: Digest) {
        if self.note(objects, digest) == Some(Form::Chunks) {
            match objects.chunks(digest) {
                Ok(chunks) => chunks.into_iter().for_each(|chunk| _ = self.note(objects, chunk)),
                Err(error) => self.doubt = Some(error),
            }
        }
    }

    /// Returns how the object is stored, if it is new here and the store has it.
    fn note(&mut self, objects: &Objects, digest: Digest) -> Option<Form> {
        if !self.objects.insert(digest) {
            return None;
        }
        self.order.push(digest);
        let row = objects.row(&digest)?;
        self.size = self.size.saturating_add(row.span.size);
        Some(row.form)
    }

    pub fn mark(&self) -> Mark {
        Mark { objects: self.order.len(), passed_over: self.passed_over.len(), size: self.size }
    }

    /// Forgets what was added since `mark`. No tree may be added afterwards.
    pub fn return_to(&mut self, mark: Mark) {
        self.order.drain(mark.objects..).for_each(|digest| _ = self.objects.remove(&digest));
        self.passed_over.truncate(mark.passed_over);
        self.size = mark.size;
    }
}

impl Edit {
    /// Goes through the ends whose content the store must have.
    pub(super) fn held(&self) -> impl Iterator<Item = &Entry> {
        self.before.iter().chain(self.after.iter().filter(|_| !self.unheld))
    }

    /// The size of the larger of them.
    pub(super) fn held_size(&self) -> u64 {
        self.held().filter_map(Entry::size).max().unwrap_or(0)
    }
}

impl Store {
    /// Lists the objects that the lines of the journal name.
    pub(super) fn journal_objects(&self) -> Result<Vec<Digest>> {
        #[derive(Deserialize)]
        struct Line {
            #[serde(default)]
            objects: Vec<Digest>,
        }
        let mut journal = match File::open(self.folder.join(JOURNAL)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => BufReader::new(other.context("it cannot be read")?),
        };
        let (mut named, mut line) = (Vec::new(), Vec::new());
        while journal.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let parsed: Line = serde_json::from_slice(&line).context("a line is damaged")?;
            named.extend(parsed.objects);
            line.clear();
        }
        Ok(named)
    }
}
