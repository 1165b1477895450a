//! The manifest of a folder.
//!
//! It is canonical JSON: no white space, and keys and names in order. So the structs here list
//! their fields in alphabetical order. A large folder is split into parts by a hash of each name,
//! so that one change rewrites little.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Digest, Entry, Objects, PackWriter, Sealed, Totals, Why, refuse_newer};

/// A folder's manifest is still as the first version of the store had it.
const VERSION: u32 = 1;

/// The most entries that one folder's manifest lists. A folder with more is split into parts.
pub const UNSPLIT: usize = 512;
/// How many parts a split folder has.
pub const PARTS: usize = 256;
/// How many folders deep a checkpoint goes.
pub const MOST_DEPTH: usize = 128;
/// How many bytes a path in a checkpoint may have. It is below `PATH_MAX`.
pub const LONGEST_PATH: usize = 4000;

/// The stored listing of one folder.
pub enum Manifest {
    /// The folder's entries, in the order of their names.
    Entries(Vec<(OsString, Entry)>),
    /// A large folder is split into these manifests, so that a change rewrites only one.
    Parts(Vec<Digest>),
}

/// Says which part of a split folder lists `name`. That is the top byte of the name's 32-bit
/// FNV-1a, mixed once more so that the last letter counts fully.
pub fn part_of(name: &OsStr) -> u8 {
    let step = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
    (name.as_bytes().iter().fold(0x811c_9dc5, step).wrapping_mul(0x9e37_79b1) >> 24) as u8
}

/// Adds to `pack` the manifest of a small folder, or of one part, unless the store has it.
pub fn seal_entries(
    mut entries: Vec<(&OsStr, Entry)>,
    objects: &Objects,
    pack: &mut PackWriter,
) -> Result<Sealed> {
    entries.sort_unstable_by_key(|(name, _)| *name);
    let rows = entries.iter().map(|(name, entry)| Row::of(name, entry)).collect();
    let manifest =
        store(&Stored { entries: Some(rows), parts: None, version: VERSION }, objects, pack)?;
    Ok(Sealed { manifest, totals: entries.iter().map(|(_, entry)| entry.totals()).sum() })
}

/// Adds to `pack` the manifest of a split folder, unless the store has it.
pub fn seal_parts(parts: &[Sealed], objects: &Objects, pack: &mut PackWriter) -> Result<Sealed> {
    let digests = parts.iter().map(|part| part.manifest).collect();
    let manifest =
        store(&Stored { entries: None, parts: Some(digests), version: VERSION }, objects, pack)?;
    Ok(Sealed { manifest, totals: parts.iter().map(|part| part.totals).sum() })
}

fn store(manifest: &Stored, objects: &Objects, pack: &mut PackWriter) -> Result<Digest> {
    Ok(pack.add_bytes(objects, &serde_json::to_vec(manifest)?)?)
}

impl Manifest {
    /// Reads the manifest that `objects` holds under `digest`.
    pub fn read(objects: &Objects, digest: Digest) -> Result<Self> {
        let json = objects.read(digest)?;
        Self::parse(&json).with_context(|| format!("cannot read the manifest {digest:.12}"))
    }

    /// Reads the bytes of a stored manifest.
    pub fn parse(json: &[u8]) -> Result<Self> {
        let stored: Stored = serde_json::from_slice(json)?;
        refuse_newer(stored.version.into())?;
        if let Some(parts) = stored.parts {
            ensure!(parts.len() == PARTS, "it has {} parts", parts.len());
            return Ok(Self::Parts(parts));
        }
        let rows = stored.entries.context("it has no entries")?;
        let entries = rows.iter().map(Row::entry).collect::<Option<Vec<_>>>();
        let entries = entries.context("an entry is not valid")?;
        ensure!(entries.is_sorted_by(|a, b| a.0 < b.0), "its names are out of order");
        Ok(Self::Entries(entries))
    }
}

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    entries: Option<Vec<Row<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parts: Option<Vec<Digest>>,
    version: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct Row<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<u64>,
    kind: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    left_out: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mode: Option<u32>,
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sha256: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    why: Option<Why>,
}

impl<'a> Row<'a> {
    fn of(name: &'a OsStr, entry: &'a Entry) -> Self {
        let row = Self { kind: entry.kind(), name: encoded(name), ..Self::default() };
        match *entry {
            Entry::File { mode, size, content } => {
                Self { mode: Some(mode), size: Some(size), sha256: Some(content), ..row }
            }
            Entry::Symlink { ref target } => Self { target: Some(encoded(target)), ..row },
            Entry::Folder { mode, sealed: Sealed { manifest, totals } } => Self {
                files: Some(totals.files),
                left_out: Some(totals.left_out),
                mode: Some(mode),
                sha256: Some(manifest),
                size: Some(totals.size),
                ..row
            },
            Entry::LeftOut(why) => Self { why: Some(why), ..row },
        }
    }

    fn entry(&self) -> Option<(OsString, Entry)> {
        let name = decoded(&self.name)?;
        let leads_elsewhere = matches!(name.as_bytes(), b"" | b"." | b"..")
            || name.as_bytes().iter().any(|byte| matches!(byte, b'/' | 0));
        let entry = match self.kind {
            "file" => Entry::File { mode: self.mode?, size: self.size?, content: self.sha256? },
            "symlink" => Entry::Symlink { target: decoded(self.target.as_ref()?)? },
            "folder" => {
                let totals =
                    Totals { files: self.files?, left_out: self.left_out?, size: self.size? };
                Entry::Folder {
                    mode: self.mode?,
                    sealed: Sealed { manifest: self.sha256?, totals },
                }
            }
            "left_out" => Entry::LeftOut(self.why?),
            _ => return None,
        };
        (!leads_elsewhere).then_some((name, entry))
    }
}

/// `%`, and each byte that is not UTF-8, becomes `%` and two hex digits.
pub(super) fn encoded(name: &OsStr) -> Cow<'_, str> {
    if let Some(plain) = name.to_str().filter(|name| !name.contains('%')) {
        return plain.into();
    }
    let mut text = String::new();
    for chunk in name.as_bytes().utf8_chunks() {
        text.push_str(&chunk.valid().replace('%', "%25"));
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "%{byte:02X}"));
    }
    text.into()
}

pub(super) fn decoded(text: &str) -> Option<OsString> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend_from_slice(rest.as_bytes());
    }
    Some(OsString::from_vec(bytes))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_name_comes_back(bytes in prop::collection::vec(any::<u8>(), 0..12)) {
            let name = OsString::from_vec([&bytes[..], b"%4", &bytes[..]].concat());
            prop_assert_eq!(decoded(&encoded(&name)), Some(name));
        }
    }

    #[test]
    fn a_name_that_leads_elsewhere_is_refused() {
        let parse = |name: &str| {
            let row = format!(r#"{{"kind":"symlink","name":"{name}","target":"x"}}"#);
            Manifest::parse(format!(r#"{{"entries":[{row}],"version":1}}"#).as_bytes()).is_ok()
        };
        assert!(parse("..."));
        for name in ["", ".", "..", "a/b", "a%2Fb", "%2E%2E", "a%00", "%4"] {
            assert!(!parse(name), "{name}");
        }
    }

    #[test]
    fn numbered_names_spread_over_the_parts() {
        let mut sizes = [0; PARTS];
        (0..50_000).for_each(|n| sizes[usize::from(part_of(format!("f{n}").as_ref()))] += 1);
        assert!(sizes.iter().all(|size| (100..300).contains(size)), "{sizes:?}");
    }
}
