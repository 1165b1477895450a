//! What a gate or a brain found at one path.

use std::path::PathBuf;

use hotcell_fs::Stat;
use hotcell_protocol::message::journal;
use hotcell_store::{Entry, Why, stored_path};
use serde::{Deserialize, Serialize};

use crate::stamp::{FileId, Stamp, file_id};

/// A path from the top of the workspace, as the journal stores it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place(#[serde(with = "stored_path")] pub PathBuf);

/// While this stays the same, so does a file's content. Unlike a stamp, it outlasts a rename.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Look {
    pub file: FileId,
    pub size: u64,
    pub modified: i64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seen {
    /// A regular file comes with its look, even one that is left out.
    Known(Option<Entry>, Option<Look>),
    /// A file with this mode, which nobody has read yet.
    Unread(u32, Look),
}

impl Look {
    pub fn of(stat: &Stat) -> Self {
        Self { file: file_id(stat), size: stat.size, modified: Stamp::of(stat).mtime }
    }
}

impl From<journal::Look> for Look {
    fn from(journal::Look { inode, born, size, modified }: journal::Look) -> Self {
        Self { file: (inode, born), size, modified }
    }
}

impl Seen {
    pub const NOTHING: Self = Self::Known(None, None);
    /// Someone else changed the file before its author's version was read.
    pub const LOST: Self = Self::Known(Some(Entry::LeftOut(Why::Unstable)), None);

    pub fn of(entry: Entry) -> Self {
        Self::Known(Some(entry), None)
    }

    pub fn is_lost(&self) -> bool {
        *self == Self::LOST
    }

    pub fn look(&self) -> Option<Look> {
        match *self {
            Self::Known(_, look) => look,
            Self::Unread(_, look) => Some(look),
        }
    }

    /// A file that nobody has read counts as lost.
    pub fn entry(&self) -> Option<Entry> {
        match self {
            Self::Known(entry, _) => entry.clone(),
            Self::Unread(..) => Self::LOST.entry(),
        }
    }

    /// Takes the content of `other`, if that is the same file and this is unread.
    pub fn learn_from(&mut self, other: &Self) {
        if let (&mut Self::Unread(own_mode, look), Self::Known(Some(entry), same)) =
            (&mut *self, other)
            && *same == Some(look)
        {
            let mut entry = entry.clone();
            if let Entry::File { mode, .. } = &mut entry {
                *mode = own_mode;
            }
            *self = Self::Known(Some(entry), Some(look));
        }
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Known(a, _), Self::Known(b, _))
                if a.iter().all(|it| it.left_out().is_none()) =>
            {
                a == b
            }
            _ => self == other,
        }
    }
}
