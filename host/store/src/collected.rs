//! What a collection reports.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use hotcell_text::escaped;
use serde::Serialize;

/// How many paths a sentence names.
const NAMED: usize = 5;

/// What `gc` reports of the checkpoints, or of the runs.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Collected {
    /// How many were removed.
    pub removed: u64,
    /// How many remain.
    pub kept: u64,
    /// How many bytes the removal freed.
    pub freed_bytes: u64,
    /// How many bytes the remaining ones take.
    pub kept_bytes: u64,
    /// What each store that was over its size gave up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub for_room: Vec<ForRoom>,
}

/// What one store gave up before it had expired. It is displayed as a sentence for a terminal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ForRoom {
    /// The name of the workspace's state folder.
    pub workspace: String,
    /// How many checkpoints were removed although they were younger than the age limit.
    pub checkpoints: u64,
    /// How many versions of files were dropped from checkpoints that stay.
    pub versions: u64,
    /// Whose versions those were, the path with the most first.
    pub paths: Vec<DroppedVersions>,
}

/// How many versions one path lost.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct DroppedVersions {
    /// The path, from the top of the workspace.
    pub path: String,
    /// How many of its versions were dropped.
    pub versions: u64,
}

impl std::ops::AddAssign for Collected {
    fn add_assign(&mut self, other: Self) {
        self.removed += other.removed;
        self.kept += other.kept;
        self.freed_bytes += other.freed_bytes;
        self.kept_bytes += other.kept_bytes;
        self.for_room.extend(other.for_room);
    }
}

impl ForRoom {
    /// `dropped` has a path for each version. None if nothing was given up.
    pub(super) fn of(store: &Path, checkpoints: u64, dropped: Vec<PathBuf>) -> Option<Self> {
        let (versions, mut counts) = (dropped.len() as u64, BTreeMap::new());
        dropped.into_iter().for_each(|path| *counts.entry(path).or_insert(0) += 1);
        let count = |(path, versions): (PathBuf, u64)| DroppedVersions {
            path: path.to_string_lossy().into_owned(),
            versions,
        };
        let mut paths: Vec<_> = counts.into_iter().map(count).collect();
        paths.sort_by_key(|it| Reverse(it.versions));
        let workspace = store.parent().and_then(Path::file_name).unwrap_or_default();
        let workspace = workspace.to_string_lossy().into_owned();
        (checkpoints + versions > 0).then_some(Self { workspace, checkpoints, versions, paths })
    }
}

impl fmt::Display for ForRoom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counted = |count: u64, noun: &str| match count {
            1 => format!("1 {noun}"),
            _ => format!("{count} {noun}s"),
        };
        let mut deeds = Vec::new();
        if self.versions > 0 {
            let named = self.paths.iter().take(NAMED);
            let mut named: Vec<_> =
                named.map(|it| format!("{} of {}", it.versions, escaped(&it.path))).collect();
            if let more @ 1.. = self.paths.len().saturating_sub(NAMED) {
                named.push(format!("the rest of {}", counted(more as u64, "other path")));
            }
            let versions = counted(self.versions, "intermediate version");
            deeds.push(format!("dropped {versions} ({})", named.join(", ")));
        }
        if self.checkpoints > 0 {
            let checkpoints = counted(self.checkpoints, "checkpoint");
            deeds.push(format!("removed {checkpoints} that had not expired"));
        }
        let workspace = escaped(&self.workspace);
        write!(f, "To make room in the checkpoints of {workspace}, gc {}.", deeds.join(" and "))
    }
}
