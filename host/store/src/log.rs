//! The checkpoints' own manifests. Each is named by its number and its hash, and names the one
//! before it. They are canonical JSON, so the fields are in alphabetical order.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use hotcell_git::Head;
use hotcell_text::escaped;
use serde::{Deserialize, Serialize};

use super::pages::{Direction, Pages};
use super::{Digest, LOG, Store, Totals, each_name, refuse_newer};

/// A checkpoint's number, counted from 1 in each workspace. A change has the number of the
/// checkpoint that ends it.
pub type Id = u64;

/// A change with what made it, and the whole workspace afterwards if that was looked at. This is
/// the stored manifest.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Why it was taken.
    pub cause: Cause,
    /// The [`Change`](crate::Change) that ends here. Version 1 has none, and its change is what
    /// differs from the tree before.
    pub change: Option<Digest>,
    /// How many paths the change has.
    pub changed: u64,
    /// How many files and symlinks it holds.
    pub files: u64,
    /// Where git's HEAD was, if the workspace is a repository.
    pub git: Option<Head>,
    /// Its number, which the [`Writer`](crate::Writer) gives it.
    pub id: Id,
    /// A name that can stand for its number.
    pub label: Option<String>,
    /// How many paths it leaves out.
    pub left_out: u64,
    /// The hash of the manifest before it. The first has none.
    pub parent: Option<Digest>,
    /// Whether an undo or a restore left part of its work undone, as `--path` asks.
    pub partial: bool,
    /// The run that took it. A command on the host has none.
    pub run: Option<String>,
    /// How many bytes its files have.
    pub size: u64,
    /// What an undo took back, or where a restore returned to.
    pub target: Option<Id>,
    /// When it was taken, in milliseconds since 1970.
    pub time_ms: u64,
    /// The manifest of the workspace's top folder. Without one, its counts are zero.
    pub tree: Option<Digest>,
    /// The other parts of the `target`'s call or job, which an undo took back with it.
    #[serde(default)]
    pub undone: Vec<Id>,
    /// The version of the format that it is written in.
    pub version: u32,
    /// The call or job that made the change. Version 1 has all that overlapped it, of any run.
    pub work: Vec<Work>,
}

/// Why a checkpoint was taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    /// hotcell took it around a call, or needed the present state.
    #[default]
    Auto,
    /// Someone asked for it, outside of a cell that checkpoints each call.
    Manual,
    /// It has what an undo left.
    Undo,
    /// It has what a restore left.
    Restore,
}

/// A call or a job that could write.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    /// When it began, in microseconds since 1970, which tells it from all other work. Version 1
    /// has none.
    pub began_us: Option<u64>,
    /// The job's number in its cell. A file tool has none.
    pub job: Option<u64>,
    /// The run that the work belongs to.
    pub run: String,
    /// Whether the work had not been seen to end when the checkpoint was taken.
    pub running: bool,
    /// The scope of its call, if that had one.
    pub scope: Option<String>,
    /// The tool that was called. For a command that has outlived its call, it is `job` if that was
    /// meant, or else `overdue`.
    pub tool: String,
    /// The command line or the path, shortened and redacted.
    pub what: String,
}

impl Checkpoint {
    /// Returns what the checkpoint says that its tree holds.
    pub(super) fn totals(&self) -> Totals {
        Totals { files: self.files, left_out: self.left_out, size: self.size }
    }

    /// Returns its tree, or else says that it has none.
    pub fn whole(&self) -> Result<Digest> {
        let id = self.id;
        self.tree.with_context(|| format!("checkpoint {id} holds only the paths of its change"))
    }

    /// Whether this run's work made the change.
    pub fn is_work_of(&self, run: &str) -> bool {
        self.work.iter().any(|work| work.run == run)
    }
}

/// A manifest, by its file's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LogEntry {
    pub id: Id,
    pub digest: Digest,
}

impl LogEntry {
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
    /// Reads every checkpoint, oldest first. One that cannot be read is passed over, and `verify`
    /// says why.
    pub fn checkpoints(&self) -> Result<Vec<Checkpoint>> {
        self.oldest_first()?.collect()
    }

    /// As [`Self::checkpoints`], but it reads each when it is asked for.
    pub fn oldest_first(&self) -> Result<impl Iterator<Item = Result<Checkpoint>>> {
        let log = Pages::open(self, 0, Direction::OldestFirst)?;
        Ok(log.filter_map(|logged| logged.map(|it| self.load(&it).ok()).transpose()))
    }

    /// Goes through the checkpoints from the newest, and reads each when it is asked for.
    pub fn newest_first(&self) -> Result<impl Iterator<Item = Result<Checkpoint>>> {
        self.newest_first_from(0)
    }

    /// As [`Self::newest_first`], down to the checkpoint `first`.
    pub fn newest_first_from(&self, first: Id) -> Result<impl Iterator<Item = Result<Checkpoint>>> {
        let log = Pages::open(self, first, Direction::NewestFirst)?;
        Ok(log.map(|logged| self.load(&logged?)))
    }

    /// Reads the checkpoint with this number.
    pub fn checkpoint(&self, id: Id) -> Result<Checkpoint> {
        let logged = self.log_where(|logged| logged.id == id)?.into_iter().next();
        self.load(&logged.ok_or_else(|| unknown(&id.to_string()))?)
    }

    /// Finds a checkpoint by its number, or else the newest with this label.
    pub fn find(&self, name: &str) -> Result<Checkpoint> {
        if let Ok(id) = name.parse() {
            return self.checkpoint(id);
        }
        let mut all = self.newest_first()?.flatten();
        all.find(|found| found.label.as_deref() == Some(name)).ok_or_else(|| unknown(name))
    }

    /// Reads the checkpoint where the change that ends at `end` began.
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

    pub(super) fn log(&self) -> Result<Vec<LogEntry>> {
        self.log_where(|_| true)
    }

    pub(super) fn log_where(&self, is_wanted: impl Fn(&LogEntry) -> bool) -> Result<Vec<LogEntry>> {
        let (folder, mut log) = (self.folder.join(LOG), Vec::new());
        each_name(&folder, |name| log.extend(LogEntry::parse(name).filter(&is_wanted)))?;
        log.sort_unstable();
        Ok(log)
    }

    /// Finds the newest entry, and takes no memory for the others.
    pub(super) fn last_entry(&self) -> Result<Option<LogEntry>> {
        let mut last = None;
        each_name(&self.folder.join(LOG), |name| last = last.max(LogEntry::parse(name)))?;
        Ok(last)
    }

    pub(super) fn path_of(&self, logged: &LogEntry) -> PathBuf {
        self.folder.join(LOG).join(logged.file_name())
    }

    pub(super) fn load(&self, logged: &LogEntry) -> Result<Checkpoint> {
        self.parse(logged).with_context(|| format!("cannot read checkpoint {}", logged.id))
    }

    pub(super) fn parse(&self, logged: &LogEntry) -> Result<Checkpoint> {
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
