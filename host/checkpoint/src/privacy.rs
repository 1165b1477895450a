//! Which files' bytes must never be stored.
//!
//! A file that was once private stays so under any name, for as long as it is the same inode. So a
//! rename or a hard link hides nothing, and nor does a later command that has a laxer policy.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use hotcell_fs::Stat;
use hotcell_places::{Places, write_private_file};
use hotcell_policy::{GrantedFiles, Policy};
use serde::{Deserialize, Serialize};

use super::stamp::{FileId, file_id};
use super::watch::DirtyPaths;

const VERSION: u32 = 1;
const FILE: &str = "private.json";
const MOST_REMEMBERED: usize = 4096;

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    /// Oldest first.
    files: Vec<FileId>,
    version: u32,
}

pub struct Privacy {
    policy: Arc<Policy>,
    granted: GrantedFiles,
    workspace: PathBuf,
    /// Whether a rule about host paths may reach into it.
    is_reached: bool,
    judged: BTreeMap<PathBuf, Option<Stat>>,
    stored: Vec<FileId>,
    identities: HashSet<FileId>,
}

pub enum Verdict {
    Open,
    Private,
    /// Private by name, but the cell knows its bytes for as long as it looks like this.
    Known(Stat),
}

impl Privacy {
    pub fn new(places: &Places, policy: Arc<Policy>) -> Self {
        let is_reached = policy.paths.host_rules_reach(&places.workspace);
        let (judged, stored, identities) = Default::default();
        let (granted, workspace) = (policy.paths.granted_files(places), places.workspace.clone());
        Self { policy, granted, workspace, is_reached, judged, stored, identities }
    }

    /// Takes the guard's present verdicts if it was started, and what other processes have remembered.
    pub fn renew(
        &mut self,
        judged: Option<BTreeMap<PathBuf, Option<Stat>>>,
        store: &Path,
        dirty: &mut DirtyPaths,
    ) -> Result<()> {
        if let Some(judged) = judged {
            for path in judged.keys().chain(self.judged.keys()) {
                if judged.get(path) != self.judged.get(path) {
                    dirty.at(path);
                }
            }
            self.judged = judged;
        }
        let json = fs::read(store.join(FILE)).unwrap_or_default();
        let stored: serde_json::Value = serde_json::from_slice(&json).unwrap_or_default();
        let version = stored["version"].as_u64().unwrap_or(0);
        ensure!(version <= VERSION.into(), "a newer hotcell wrote the checkpoints' {FILE}");
        self.stored = serde_json::from_value::<Stored>(stored).unwrap_or_default().files;
        // Work can link a granted file, and a look at the new name alone would not tell.
        let granted =
            self.granted.named().filter_map(|it| hotcell_fs::stat(&self.workspace.join(it)));
        let granted = granted.filter(|it| it.kind.is_file()).map(|it| file_id(&it));
        self.identities = self.stored.iter().copied().chain(granted).collect();
        Ok(())
    }

    pub fn judge(&mut self, path: &Path, stat: &Stat) -> Verdict {
        // The name of a symlink's target is no secret. The guard hides the target.
        if stat.kind.is_symlink() {
            return Verdict::Open;
        }
        let judged = self.judged.get(path).copied();
        if let Some(Some(known)) = judged {
            // Work knows the bytes of its own copy of a granted file, such as `.env.bak`.
            if self.granted.named().next().is_some() {
                self.identities.insert(file_id(stat));
                return Verdict::Private;
            }
            self.identities.remove(&file_id(stat));
            return Verdict::Known(known);
        }
        if judged.is_none() && !self.is_ruled(path, stat.kind.is_dir()) {
            return Verdict::Open;
        }
        if stat.kind.is_file() || stat.kind.is_dir() {
            self.identities.insert(file_id(stat));
        }
        Verdict::Private
    }

    fn is_ruled(&self, path: &Path, is_dir: bool) -> bool {
        let rules = &self.policy.paths;
        rules.private(path, is_dir).is_some()
            || self.granted.holds(path)
            || self.is_reached && rules.private_by_host_rule(&self.workspace.join(path))
    }

    /// A survey stops at a private folder, and whoever looks at a single path must ask this.
    pub fn is_in_private_folder(&self, path: &Path) -> bool {
        let mut above = path.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty());
        above.any(|it| matches!(self.judged.get(it), Some(None)) || self.is_ruled(it, true))
    }

    /// Whether the bytes of `file` at `path` are private, as far as can be told without the disk.
    pub fn withholds(&mut self, path: &Path, file: FileId) -> bool {
        self.identities.extend(self.granted.holds(path).then_some(file));
        self.identities.contains(&file)
            || matches!(self.judged.get(path), Some(None))
            || self.is_ruled(path, false)
            || self.is_in_private_folder(path)
    }

    pub fn was_private(&self, stat: &Stat) -> bool {
        self.identities.contains(&file_id(stat))
    }

    /// Without a birth, an inode's number may soon be another file's, so it is not remembered.
    pub fn remember(&self, store: &Path) -> Result<()> {
        let known: HashSet<_> = self.stored.iter().collect();
        let new = self.identities.iter().filter(|it| it.1 != 0 && !known.contains(it));
        let old = self.stored.iter().filter(|it| self.identities.contains(it));
        let mut files: Vec<_> = old.chain(new).copied().collect();
        if files == self.stored {
            return Ok(());
        }
        files.drain(..files.len().saturating_sub(MOST_REMEMBERED));
        write_private_file(
            &store.join(FILE),
            &serde_json::to_vec(&Stored { files, version: VERSION })?,
        )
    }
}
