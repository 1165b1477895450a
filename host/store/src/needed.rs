//! Finds the objects that checkpoints need, for a collection to keep or an export to copy.

use std::collections::HashSet;

use super::tree::Manifest;
use super::{Digest, Entry, Objects};

#[derive(Default)]
pub struct Needed {
    pub objects: HashSet<Digest>,
    /// A file may have the bytes of a manifest, so these are kept apart.
    manifests: HashSet<Digest>,
    /// Each object with its size, in the order in which they were found.
    pub order: Vec<(Digest, u64)>,
    /// Why some that are needed may not be listed.
    pub doubt: Option<anyhow::Error>,
}

impl Needed {
    /// Returns the size of what `tree` adds.
    pub fn add(&mut self, objects: &Objects, tree: Digest) -> u64 {
        let (known, mut manifests) = (self.order.len(), vec![tree]);
        while let Some(manifest) = manifests.pop() {
            if !self.manifests.insert(manifest) {
                continue;
            }
            self.note(objects, manifest);
            match Manifest::read(objects, manifest) {
                Ok(Manifest::Parts(parts)) => manifests.extend(parts),
                Ok(Manifest::Entries(entries)) => {
                    for (_, entry) in entries {
                        match entry {
                            Entry::File { content, .. } => self.note(objects, content),
                            Entry::Folder { sealed, .. } => manifests.push(sealed.manifest),
                            Entry::Symlink { .. } | Entry::LeftOut(_) => {}
                        }
                    }
                }
                Err(error) => self.doubt = Some(error),
            }
        }
        self.order[known..].iter().map(|(_, size)| size).sum()
    }

    fn note(&mut self, objects: &Objects, digest: Digest) {
        if self.objects.insert(digest) {
            self.order.push((digest, objects.size(&digest).unwrap_or(0)));
        }
    }
}
