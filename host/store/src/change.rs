//! What one call or job did, step by step. It is stored as an object, in canonical JSON.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hotcell_protocol::message::journal::TOP;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::tree::{decoded, encoded};
use super::{
    Checkpoint, Difference, Digest, Entry, Objects, PackWriter, Sealed, Store, Totals, Trees, Why,
    refuse_newer,
};

const VERSION: u32 = 2;

/// The steps of one change, in the order in which they were made.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Change(pub Vec<Step>);

/// One step of a [`Change`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    /// One path got another version.
    Edit(Edit),
    /// A folder or a file was renamed, with all that is in it.
    Move(Move),
}

/// One path before and after a step. A path has several in a change if others wrote in between.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    /// What the step left there. Of a folder, only the mode counts.
    pub after: Option<Entry>,
    /// What was there.
    pub before: Option<Entry>,
    /// The inode and its birth time, if the step wrote into a file that has other names too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub linked: Option<(u64, i64)>,
    /// Whether the host obeyed the path then, so that no work can have chosen `before` unjudged.
    pub obeyed: bool,
    /// The path, from the top of the workspace.
    #[serde(with = "stored_path")]
    pub path: PathBuf,
    /// Whether the store has only the hash of `after`, which is a large new file.
    pub unheld: bool,
}

/// A rename to a path at which nothing was.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// The old path, from the top of the workspace.
    #[serde(with = "stored_path")]
    pub from: PathBuf,
    /// The new one.
    #[serde(with = "stored_path")]
    pub to: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    steps: T,
    version: u32,
}

impl Change {
    /// Reads the change that `objects` holds under `digest`.
    pub fn read(objects: &Objects, digest: Digest) -> Result<Self> {
        let json = objects.read(digest)?;
        Self::parse(&json).with_context(|| format!("cannot read the change {digest:.12}"))
    }

    /// Reads the bytes of a stored change.
    pub fn parse(json: &[u8]) -> Result<Self> {
        let stored: Stored<Vec<Step>> = serde_json::from_slice(json)?;
        let change = refuse_newer(stored.version.into()).map(|()| Self(stored.steps))?;
        let moves_top = change.moves().any(|it| is_top(&it.from) || is_top(&it.to));
        ensure!(!moves_top, "a rename has the workspace's own folder");
        Ok(change)
    }

    /// Adds the change to `pack`, unless the store has it.
    pub fn store(&self, objects: &Objects, pack: &mut PackWriter) -> Result<Digest> {
        let json = serde_json::to_vec(&Stored { steps: &self.0, version: VERSION })?;
        Ok(pack.add_bytes(objects, &json)?)
    }

    /// Goes through the steps that are no renames.
    pub fn edits(&self) -> impl DoubleEndedIterator<Item = &Edit> {
        self.0.iter().filter_map(|step| if let Step::Edit(it) = step { Some(it) } else { None })
    }

    /// Goes through the renames.
    pub fn moves(&self) -> impl DoubleEndedIterator<Item = &Move> {
        self.0.iter().filter_map(|step| if let Step::Move(it) = step { Some(it) } else { None })
    }

    /// Returns `paths`, with the other names that they or what is in them have before the first
    /// rename, and then after each.
    pub fn names_of(&self, paths: &[PathBuf]) -> Vec<BTreeSet<PathBuf>> {
        let along = |steps: &mut dyn Iterator<Item = Move>| {
            let next = |names: &BTreeSet<PathBuf>| {
                let step = steps.next()?;
                let moved = names.iter().filter_map(|name| match name.starts_with(&step.from) {
                    true => Some(step.carry(name)),
                    false => step.from.starts_with(name).then(|| step.to.clone()),
                });
                Some(moved.chain(names.iter().cloned()).collect())
            };
            Vec::from_iter(std::iter::successors(Some(paths.iter().cloned().collect()), next))
        };
        let later = along(&mut self.moves().cloned());
        let earlier = along(&mut self.moves().rev().map(Move::reversed));
        later.iter().zip(earlier.iter().rev()).map(|(one, other)| one | other).collect()
    }

    /// Returns all the [names](Self::names_of) of `paths`, and drops the edits of other files that
    /// had one of those at another time.
    pub fn follow(&mut self, paths: &[PathBuf]) -> Vec<PathBuf> {
        if paths.is_empty() {
            return Vec::new();
        }
        let (names, mut renames) = (self.names_of(paths), 0);
        let all = BTreeSet::from_iter(names.iter().flatten().cloned());
        self.0.retain(|step| {
            renames += usize::from(matches!(step, Step::Move(_)));
            let Step::Edit(edit) = step else { return true };
            let is_among = |names: &BTreeSet<_>| edit.path.ancestors().any(|it| names.contains(it));
            !is_among(&all) || is_among(&names[renames])
        });
        Vec::from_iter(all)
    }
}

impl FromIterator<Difference> for Change {
    fn from_iter<T: IntoIterator<Item = Difference>>(differences: T) -> Self {
        let edit = |Difference { path, before, after }| Edit {
            after,
            before,
            linked: None,
            obeyed: false,
            path,
            unheld: false,
        };
        Self(differences.into_iter().map(edit).map(Step::Edit).collect())
    }
}

impl Store {
    /// Returns the steps of the change that ends at `end`.
    pub fn steps_of(&self, objects: &Objects, end: &Checkpoint) -> Result<Change> {
        match end.change {
            Some(change) => Change::read(objects, change),
            None if end.changed == 0 => Ok(Change::default()),
            None => {
                let (from, to) = (self.before(end)?.whole()?, end.whole()?);
                Ok(Change::from_iter(Trees::of(objects).differences(from, to)?))
            }
        }
    }
}

impl Edit {
    /// Returns the path with its two ends.
    pub fn difference(&self) -> Difference {
        let Self { path, before, after, .. } = self.clone();
        Difference { path, before, after }
    }

    /// Goes through the contents that the store must have for this edit.
    pub fn contents(&self) -> impl Iterator<Item = Digest> {
        let ends = self.before.iter().chain(self.after.iter().filter(|_| !self.unheld));
        ends.filter_map(Entry::content)
    }
}

impl Move {
    /// Returns where `path`, which is `from` or lies beneath it, is after the rename.
    pub fn carry(&self, path: &Path) -> PathBuf {
        self.to.iter().chain(path.strip_prefix(&self.from).unwrap_or(path)).collect()
    }

    /// Returns the rename that takes this one back.
    pub fn reversed(&self) -> Self {
        Self { from: self.to.clone(), to: self.from.clone() }
    }
}

impl Entry {
    /// Returns a folder as an [`Edit`] has it, with nothing said of what is in it.
    pub fn folder(mode: u32) -> Self {
        let sealed = Sealed { manifest: Digest([0; 32]), totals: Totals::default() };
        Self::Folder { mode, sealed }
    }
}

/// An [`Entry`] as an [`Edit`] stores it.
#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum End {
    File { mode: u32, sha256: Digest, size: u64 },
    Symlink { target: String },
    Folder { mode: u32 },
    LeftOut { why: Why },
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let end = match *self {
            Self::File { mode, size, content } => End::File { mode, sha256: content, size },
            Self::Symlink { ref target } => End::Symlink { target: encoded(target).into() },
            Self::Folder { mode, .. } => End::Folder { mode },
            Self::LeftOut(why) => End::LeftOut { why },
        };
        end.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match End::deserialize(deserializer)? {
            End::File { mode, sha256, size } => Self::File { mode, size, content: sha256 },
            End::Symlink { target } => Self::Symlink { target: decode(&target)? },
            End::Folder { mode } => Self::folder(mode),
            End::LeftOut { why } => Self::LeftOut(why),
        })
    }
}

fn decode<E: de::Error>(text: &str) -> Result<OsString, E> {
    decoded(text).ok_or_else(|| E::custom("a name is not valid"))
}

/// Says whether `path` names something beneath the folder that it starts from, in just one way.
pub fn is_plain_path(path: &Path) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    let mut names = bytes.split(|&byte| byte == b'/');
    names.all(|name| !matches!(name, b"" | b"." | b"..") && !name.contains(&0))
}

/// Says whether `path` stands for the workspace's own folder, of which a change has only the mode.
pub fn is_top(path: &Path) -> bool {
    path.as_os_str() == TOP
}

/// Has serde store a path from the top of the workspace, as a folder's manifest does a name.
pub mod stored_path {
    use super::*;

    /// Writes the path.
    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&encoded(path.as_os_str()))
    }

    /// Reads a path, and refuses one that leads elsewhere.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        let path = PathBuf::from(decode(&String::deserialize(deserializer)?)?);
        Some(path)
            .filter(|it| is_plain_path(it) || is_top(it))
            .ok_or_else(|| de::Error::custom("a path leads out"))
    }
}
