//! Finds a path in many trees, and reads each tree once.
//!
//! The trees of neighbouring commits have nearly the same entries, so each name and each object
//! gets a number, and a tree is kept as pairs of those.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gix_hash::ObjectId;

use super::{BlobKind, formats};
use crate::objects::{Kind, Store};

const MOST_BYTES: usize = 48 << 20;
/// Roughly what a map needs for one more key.
const OVERHEAD: usize = 96;

/// What a question is about.
pub struct Version<'a> {
    pub relative: &'a Path,
    /// Any of these blobs will do. Without them, any file or symlink will.
    pub content: Option<(BlobKind, Vec<ObjectId>)>,
}

type Target = (Option<BlobKind>, ObjectId);

#[derive(Default)]
pub struct Trees {
    /// The numbers of each entry's name and target, sorted.
    trees: HashMap<ObjectId, Box<[(u32, u32)]>>,
    names: HashMap<Box<[u8]>, u32>,
    numbers: HashMap<Target, u32>,
    targets: Vec<Target>,
    bytes: usize,
}

impl Trees {
    /// Whether the tree `top` has the `version`, or None if that cannot be told.
    pub fn has(&mut self, store: &mut Store, top: ObjectId, version: &Version<'_>) -> Option<bool> {
        let (mut kind, mut id) = (None, top);
        for name in version.relative {
            if kind.is_some() {
                return Some(false);
            }
            if !self.trees.contains_key(&id) {
                self.load(store, id)?;
            }
            let entries = &self.trees[&id];
            let name = self.names.get(name.as_bytes());
            match name.and_then(|name| entries.binary_search_by_key(name, |it| it.0).ok()) {
                Some(at) => (kind, id) = self.targets[entries[at].1 as usize],
                None => return Some(false),
            }
        }
        let content = version.content.as_ref();
        Some(kind.is_some_and(|kind| content.is_none_or(|it| it.0 == kind && it.1.contains(&id))))
    }

    fn load(&mut self, store: &mut Store, id: ObjectId) -> Option<()> {
        let object = store.read(&id).filter(|object| object.kind == Kind::Tree)?;
        if self.bytes > MOST_BYTES {
            *self = Self::default();
        }
        let entries = formats::tree(&object.content, id.kind())?.into_iter();
        let mut pairs: Box<[_]> =
            entries.map(|it| (self.name(it.name), self.target((it.kind, it.id)))).collect();
        pairs.sort_unstable();
        // Which of two entries with one name a checkout takes is anyone's guess.
        if pairs.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return None;
        }
        self.bytes += OVERHEAD + size_of_val(&*pairs);
        self.trees.insert(id, pairs);
        Some(())
    }

    fn name(&mut self, name: &[u8]) -> u32 {
        self.names.get(name).copied().unwrap_or_else(|| {
            let number = self.names.len() as u32;
            self.names.insert(name.into(), number);
            self.bytes += OVERHEAD + name.len();
            number
        })
    }

    fn target(&mut self, target: Target) -> u32 {
        *self.numbers.entry(target).or_insert_with(|| {
            self.targets.push(target);
            self.bytes += OVERHEAD;
            self.targets.len() as u32 - 1
        })
    }
}
