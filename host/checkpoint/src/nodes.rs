//! The workspace as it was last seen, with the manifest of each folder that has not changed since.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::Result;
use hotcell_store::{
    Digest, Entry, Objects, PARTS, PackWriter, Sealed, UNSPLIT, Why, part_of, seal_entries,
    seal_parts,
};

use super::ignores::Ignores;
use super::stamp::{FileId, Stamp};

pub enum Node {
    File(Content),
    Symlink(OsString),
    Folder(Box<Folder>),
    LeftOut(Why),
}

#[derive(Clone, Copy)]
pub struct Content {
    pub mode: u32,
    pub digest: Digest,
    pub stamp: Stamp,
    /// It was read so soon after a write that the stamp proves nothing.
    pub is_racy: bool,
}

#[derive(Default)]
pub struct Folder {
    pub mode: u32,
    pub identity: FileId,
    pub ignores: Ignores,
    pub inherited: Inherited,
    /// Each name with its part, so that a part is a range.
    nodes: BTreeMap<(u8, OsString), Node>,
    sealed: Option<Sealed>,
    /// Empty unless it is split.
    parts: Vec<Option<Sealed>>,
}

/// What a folder hands down to all that is in it.
#[derive(Default, Clone, Copy, PartialEq, Eq)]
pub struct Inherited {
    pub ignored: bool,
    pub included: bool,
}

impl Folder {
    pub fn take(&mut self, name: &OsStr) -> Option<Node> {
        let part = self.unseal(name);
        self.nodes.remove(&(part, name.to_owned()))
    }

    pub fn put(&mut self, name: OsString, node: Node) {
        let part = self.unseal(&name);
        self.nodes.insert((part, name), node);
    }

    /// Empties it, and returns what it held.
    pub fn take_all(&mut self) -> Self {
        (self.sealed, self.parts) = (None, Vec::new());
        Self { nodes: std::mem::take(&mut self.nodes), ..Self::default() }
    }

    /// Replaces or removes what is at `path`.
    pub fn set(&mut self, path: &Path, node: Option<Node>) {
        let mut names = path.iter();
        let (Some(last), mut folder) = (names.next_back(), self) else { return };
        for name in names {
            let part = folder.unseal(name);
            let Some(Node::Folder(inner)) = folder.nodes.get_mut(&(part, name.to_owned())) else {
                return;
            };
            folder = inner;
        }
        match node {
            Some(node) => folder.put(last.to_owned(), node),
            None => _ = folder.take(last),
        }
    }

    pub fn get(&self, path: &Path) -> Option<&Node> {
        let mut names = path.iter();
        let name = names.next()?;
        match self.nodes.get(&(part_of(name), name.to_owned()))? {
            node if names.as_path().as_os_str().is_empty() => Some(node),
            Node::Folder(inner) => inner.get(names.as_path()),
            _ => None,
        }
    }

    pub fn each_file(&self, each: &mut impl FnMut(&Content)) {
        for node in self.nodes.values() {
            match node {
                Node::File(content) => each(content),
                Node::Folder(inner) => inner.each_file(each),
                Node::Symlink(_) | Node::LeftOut(_) => {}
            }
        }
    }

    /// Makes the manifests that are out of date.
    pub fn seal(&mut self, objects: &Objects, pack: &mut PackWriter) -> Result<Sealed> {
        if let Some(sealed) = self.sealed {
            return Ok(sealed);
        }
        let sealed = if self.nodes.len() <= UNSPLIT {
            self.parts = Vec::new();
            seal_nodes(self.nodes.iter_mut(), objects, pack)?
        } else {
            self.parts.resize(PARTS, None);
            let mut parts = Vec::with_capacity(PARTS);
            for (part, sealed) in (0..=u8::MAX).zip(&mut self.parts) {
                parts.push(match *sealed {
                    Some(sealed) => sealed,
                    None => {
                        let from_there = self.nodes.range_mut((part, OsString::new())..);
                        let nodes = from_there.take_while(|((other, _), _)| *other == part);
                        *sealed.insert(seal_nodes(nodes, objects, pack)?)
                    }
                });
            }
            seal_parts(&parts, objects, pack)?
        };
        Ok(*self.sealed.insert(sealed))
    }

    fn unseal(&mut self, name: &OsStr) -> u8 {
        let part = part_of(name);
        self.sealed = None;
        if let Some(sealed) = self.parts.get_mut(usize::from(part)) {
            *sealed = None;
        }
        part
    }
}

fn seal_nodes<'a>(
    nodes: impl Iterator<Item = (&'a (u8, OsString), &'a mut Node)>,
    objects: &Objects,
    pack: &mut PackWriter,
) -> Result<Sealed> {
    let mut entries = Vec::new();
    for ((_, name), node) in nodes {
        let entry = match node {
            Node::File(Content { mode, digest, stamp, .. }) => {
                Entry::File { mode: *mode, size: stamp.size, content: *digest }
            }
            Node::Symlink(target) => Entry::Symlink { target: target.clone() },
            Node::Folder(it) => Entry::Folder { mode: it.mode, sealed: it.seal(objects, pack)? },
            Node::LeftOut(why) => Entry::LeftOut(*why),
        };
        entries.push((name.as_os_str(), entry));
    }
    seal_entries(entries, objects, pack)
}
