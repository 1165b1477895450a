//! The checkpoints' own manifests. Each is named by its number and its hash, and names the one
//! before it. They are canonical JSON, so the fields are in alphabetical order.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use hotcell_git::Head;
use hotcell_text::escaped;
use serde::{Deserialize, Serialize};

use super::{Digest, LOG, Store, Totals, each_name, refuse_newer};

/// Counted from 1 in each workspace. A change has the number of the checkpoint that ends it.
pub type Id = u64;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub cause: Cause,
    /// How many paths differ from the checkpoint before, of those that either holds.
    pub changed: u64,
    pub files: u64,
    pub git: Option<Head>,
    pub id: Id,
    pub label: Option<String>,
    pub left_out: u64,
    /// The hash of the manifest before.
    pub parent: Option<Digest>,
    /// An undo or a restore left part of its work undone, as `--path` asks.
    pub partial: bool,
    /// The run that took it.
    pub run: Option<String>,
    pub size: u64,
    /// What an undo took back, or where a restore returned to.
    pub target: Option<Id>,
    pub time_ms: u64,
    pub tree: Digest,
    pub version: u32,
    /// The calls and jobs, of any run, that overlapped the change.
    pub work: Vec<Work>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Auto,
    Manual,
    Undo,
    Restore,
}

/// A call or a job that could write.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    pub job: Option<u64>,
    pub run: String,
    /// It had not been seen to end.
    pub running: bool,
    /// For a command that has outlived its call, it is `job` if that was meant, or else `overdue`.
    pub tool: String,
    /// The command line or the path, shortened and redacted.
    pub what: String,
}

impl Checkpoint {
    pub fn totals(&self) -> Totals {
        Totals { files: self.files, left_out: self.left_out, size: self.size }
    }

    /// Whether this run's work overlapped the change.
    pub fn is_work_of(&self, run: &str) -> bool {
        self.work.iter().any(|work| work.run == run)
    }
}

/// A manifest, by its file's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Logged {
    pub id: Id,
    pub digest: Digest,
}

impl Logged {
    pub fn parse(file_name: &str) -> Option<Self> {
        let (id, digest) = file_name.strip_suffix(".json")?.split_once('-')?;
        let logged = Self { id: id.parse().ok()?, digest: Digest::parse(digest)? };
        (logged.file_name() == file_name).then_some(logged)
    }

    pub fn file_name(&self) -> String {
        format!("{:08}-{}.json", self.id, self.digest)
    }
}

impl Store {
    /// Oldest first. One that cannot be read is passed over, and `verify` says why.
    pub fn checkpoints(&self) -> Result<Vec<Checkpoint>> {
        Ok(self.log()?.iter().filter_map(|logged| self.load(logged).ok()).collect())
    }

    /// Each is read when it is asked for.
    pub fn newest_first(&self) -> Result<impl Iterator<Item = Result<Checkpoint>>> {
        self.newest_first_from(0)
    }

    /// As [`Self::newest_first`], down to the checkpoint `first`.
    pub fn newest_first_from(&self, first: Id) -> Result<impl Iterator<Item = Result<Checkpoint>>> {
        let log = self.log_where(|logged| logged.id >= first)?;
        Ok(log.into_iter().rev().map(|logged| self.load(&logged)))
    }

    pub fn checkpoint(&self, id: Id) -> Result<Checkpoint> {
        let logged = self.log_where(|logged| logged.id == id)?.into_iter().next();
        self.load(&logged.ok_or_else(|| unknown(&id.to_string()))?)
    }

    /// By its number, or the newest with this label.
    pub fn find(&self, name: &str) -> Result<Checkpoint> {
        if let Ok(id) = name.parse() {
            return self.checkpoint(id);
        }
        let mut all = self.newest_first()?.flatten();
        all.find(|found| found.label.as_deref() == Some(name)).ok_or_else(|| unknown(name))
    }

    /// Where the change that ends at `end` began.
    pub fn before(&self, end: &Checkpoint) -> Result<Checkpoint> {
        let logged = self.log_where(|logged| Some(logged.digest) == end.parent)?.into_iter().next();
        self.load(&logged.with_context(|| {
            let id = end.id;
            format!(
                "checkpoint {id} has none before it, so it is no change\n\
                 Restore it to return the workspace to it."
            )
        })?)
    }

    pub(super) fn log(&self) -> Result<Vec<Logged>> {
        self.log_where(|_| true)
    }

    pub(super) fn log_where(&self, is_wanted: impl Fn(&Logged) -> bool) -> Result<Vec<Logged>> {
        let (folder, mut log) = (self.folder.join(LOG), Vec::new());
        each_name(&folder, |name| log.extend(Logged::parse(name).filter(&is_wanted)))?;
        log.sort_unstable();
        Ok(log)
    }

    /// It takes no memory for the others.
    pub(super) fn last_logged(&self) -> Result<Option<Logged>> {
        let mut last = None;
        each_name(&self.folder.join(LOG), |name| last = last.max(Logged::parse(name)))?;
        Ok(last)
    }

    pub(super) fn path_of(&self, logged: &Logged) -> PathBuf {
        self.folder.join(LOG).join(logged.file_name())
    }

    pub(super) fn load(&self, logged: &Logged) -> Result<Checkpoint> {
        self.parse(logged).with_context(|| format!("cannot read checkpoint {}", logged.id))
    }

    pub(super) fn parse(&self, logged: &Logged) -> Result<Checkpoint> {
        let json = fs::read(self.path_of(logged))?;
        ensure!(Digest::of(&json) == logged.digest, "its manifest does not match its hash");
        let value: serde_json::Value = serde_json::from_slice(&json)?;
        refuse_newer(value["version"].as_u64().unwrap_or(0))?;
        let checkpoint: Checkpoint = serde_json::from_slice(&json)?;
        ensure!(checkpoint.id == logged.id, "its manifest has another number");
        Ok(checkpoint)
    }
}

fn unknown(name: &str) -> anyhow::Error {
    let name = escaped(&name.chars().take(60).collect::<String>());
    anyhow!("this workspace has no checkpoint {name}\n`hotcell checkpoint list` shows them.")
}
