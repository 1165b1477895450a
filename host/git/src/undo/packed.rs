//! Reads `packed-refs`, and takes a change out of it ref by ref.

use std::collections::BTreeMap;

use gix_hash::ObjectId;

use super::Outcome;
use super::clashes::Clashes;
use crate::reader::LARGEST_PACKED_REFS;

const HEADER: &[u8] = b"# pack-refs with:";

#[derive(Default)]
pub struct PackedRefs<'a> {
    /// What follows [`HEADER`] in the first line: the promises that the file makes.
    traits: Option<&'a [u8]>,
    refs: BTreeMap<&'a [u8], Packed>,
}

#[derive(Clone, Copy)]
struct Packed {
    id: ObjectId,
    /// What an annotated tag leads to.
    peeled: Option<ObjectId>,
}

impl<'a> PackedRefs<'a> {
    /// None if git would refuse the text, or if it has a ref twice.
    pub fn read(text: &'a [u8]) -> Option<Self> {
        if text.len() as u64 > LARGEST_PACKED_REFS {
            return None;
        }
        let (mut packed, mut last) = (Self::default(), None);
        for (number, line) in text.split_inclusive(|&byte| byte == b'\n').enumerate() {
            let line = line.strip_suffix(b"\n")?;
            if number == 0 && line.starts_with(HEADER) {
                packed.traits = line.strip_prefix(HEADER);
            } else if let Some(peeled) = line.strip_prefix(b"^") {
                packed.refs.get_mut(last.take()?)?.peeled = Some(ObjectId::from_hex(peeled).ok()?);
            } else {
                let space = memchr::memchr(b' ', line)?;
                let (id, name) = (ObjectId::from_hex(&line[..space]).ok()?, &line[space + 1..]);
                if packed.refs.insert(name, Packed { id, peeled: None }).is_some() {
                    return None;
                }
                last = Some(name);
            }
        }
        Some(packed)
    }

    pub fn names(&self) -> impl Iterator<Item = &'a [u8]> {
        self.refs.keys().copied()
    }

    pub fn id(&self, name: &[u8]) -> Option<ObjectId> {
        self.refs.get(name).map(|packed| packed.id)
    }

    fn traits(&self) -> impl Iterator<Item = &'a [u8]> {
        self.traits.unwrap_or_default().split(|&byte| byte == b' ')
    }
}

pub fn take_back(before: &[u8], after: &[u8], now: &[u8]) -> Option<Vec<u8>> {
    let [before, after, now] = [before, after, now].map(PackedRefs::read);
    let (before, after, now) = (before?, after?, now?);
    let (mut refs, mut has_restored) = (now.refs.clone(), false);
    for name in before.names().chain(after.names()) {
        if Outcome::of(before.id(name), after.id(name), now.id(name))? == Outcome::Restored {
            refs.remove(name);
            if let Some(packed) = before.refs.get(name) {
                refs.insert(name, *packed);
                has_restored = true;
            }
        }
    }
    let mut clashes = Clashes::default();
    let sources = |name| [&before, &now].map(|source| source.id(name).is_some());
    if refs.keys().any(|name| clashes.is_new(name, sources(name))) {
        return None;
    }

    let mut text = Vec::new();
    if now.traits.is_some() {
        // The promise that every tag has its peeled line holds only if both files made it.
        let broken = [&b"peeled"[..], b"fully-peeled"]
            .map(|word| (has_restored && !before.traits().any(|it| it == word)).then_some(word));
        let traits: Vec<_> = now.traits().filter(|word| !broken.contains(&Some(word))).collect();
        text = [HEADER, &traits.join(&b' '), b"\n"].concat();
    }
    for (name, Packed { id, peeled }) in refs {
        text.extend([format!("{id} ").as_bytes(), name, b"\n"].concat());
        text.extend(peeled.map(|id| format!("^{id}\n")).unwrap_or_default().bytes());
    }
    Some(text)
}
