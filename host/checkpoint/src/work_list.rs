//! The calls and jobs that may be writing, of every brain on the workspace.
//!
//! Each brain keeps its own in a file that it holds a lock on. So whoever takes a checkpoint can
//! name them, also after that brain was killed.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use hotcell_places::make_private_folder;
use hotcell_store::Work;

const FOLDER: &str = "work-v1";
/// A checkpoint names no more.
const MOST_NAMED: usize = 64;

/// The tool of a command while a call waits for it.
pub const EXEC: &str = "exec";
/// Stands for the tool of what was meant to outlive its call.
pub const JOB: &str = "job";
/// Stands for the tool of a command that outlasted its call's wait, while no call waits for it.
pub const OVERDUE: &str = "overdue";

/// Whether `work` is a call, which is soon over. While only jobs run, a person goes on editing.
pub fn is_call(work: &Work) -> bool {
    work.tool != JOB && work.tool != OVERDUE
}

/// This brain's calls and jobs that no checkpoint has accounted for yet.
pub struct WorkList {
    folder: PathBuf,
    name: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    listed: Vec<Listed>,
    last_key: u64,
    file: Option<File>,
}

struct Listed {
    key: u64,
    work: Work,
    is_over: bool,
}

impl Listed {
    fn runs_as(&self, job: u64, tool: &str) -> bool {
        self.work.job == Some(job) && self.work.tool == tool && !self.is_over
    }
}

/// The work that one checkpoint accounts for.
#[derive(Default)]
pub struct WorkSnapshot {
    pub work: Vec<Work>,
    over: Vec<u64>,
    /// The files of brains that have died.
    orphaned: Vec<PathBuf>,
}

impl WorkList {
    pub fn new(store: &Path) -> anyhow::Result<Self> {
        let name = format!("{:016x}", getrandom::u64()?);
        Ok(Self { folder: store.join(FOLDER), name, state: Mutex::default() })
    }

    /// Lists work that is about to start, and returns its key.
    pub fn begin(&self, work: Work) -> u64 {
        let mut state = self.state();
        if state.listed.iter().filter(|listed| listed.is_over).count() >= MOST_NAMED
            && let Some(oldest) = state.listed.iter().position(|listed| listed.is_over)
        {
            state.listed.remove(oldest);
        }
        state.last_key += 1;
        let key = state.last_key;
        state.listed.push(Listed { key, work, is_over: false });
        self.write_file(&mut state);
        key
    }

    pub fn name_job(&self, key: u64, job: u64) {
        let mut state = self.state();
        state.listed.iter_mut().filter(|it| it.key == key).for_each(|it| it.work.job = Some(job));
        self.write_file(&mut state);
    }

    /// Whether `job` still runs, and is listed under `tool`.
    pub fn runs_as(&self, job: u64, tool: &str) -> bool {
        self.state().listed.iter().any(|it| it.runs_as(job, tool))
    }

    /// Lists `job` under the tool `to`, if it still runs under `from`.
    pub fn relist(&self, job: u64, from: &str, to: &str) {
        let mut state = self.state();
        if let Some(listed) = state.listed.iter_mut().find(|it| it.runs_as(job, from)) {
            listed.work.tool = to.into();
            self.write_file(&mut state);
        }
    }

    /// A command has exited. Its call is over, and what it left running goes on as a job.
    pub fn leave_running(&self, key: u64) {
        let mut state = self.state();
        let call = state.listed.iter_mut().find(|it| it.key == key && it.work.tool != JOB);
        let Some(call) = call else { return };
        let work = Work { running: false, ..call.work.clone() };
        call.work.tool = JOB.into();
        state.last_key += 1;
        let key = state.last_key;
        state.listed.push(Listed { key, work, is_over: true });
        self.write_file(&mut state);
    }

    /// Marks work as over. It stays listed until a checkpoint has it. `settled` says that the guard
    /// has looked since.
    pub fn end(&self, key: u64, settled: bool) {
        for listed in self.state().listed.iter_mut().filter(|it| it.key == key && !it.is_over) {
            (listed.is_over, listed.work.running) = (true, !settled);
        }
    }

    /// Marks all work as over, once the cell is gone and the guard has had its last look.
    pub fn end_all(&self) {
        for listed in &mut self.state().listed {
            (listed.is_over, listed.work.running) = (true, false);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.state().listed.is_empty()
    }

    /// Collects the work of every brain. The tracker calls this before it looks at the workspace.
    pub fn snapshot(&self) -> WorkSnapshot {
        let mut snapshot = WorkSnapshot::default();
        snapshot.over.extend(self.state().listed.iter().filter(|it| it.is_over).map(|it| it.key));
        snapshot.orphaned = self.add_all(&mut snapshot.work);
        snapshot
    }

    /// Adds what began while the workspace was looked at.
    pub fn extend_snapshot(&self, snapshot: &mut WorkSnapshot) {
        self.add_all(&mut snapshot.work);
        // What still runs matters most.
        snapshot.work.sort_by_key(|work| !work.running);
        snapshot.work.truncate(MOST_NAMED);
    }

    /// Removes the work that had ended by `snapshot`, since a checkpoint has all that it did.
    pub fn remove_saved(&self, snapshot: &WorkSnapshot) {
        snapshot.orphaned.iter().for_each(|file| _ = fs::remove_file(file));
        self.remove_where(|listed| snapshot.over.contains(&listed.key));
    }

    /// Removes the work that is over, when nothing has changed and so that work did nothing.
    pub fn remove_ended(&self) {
        self.remove_where(|listed| listed.is_over);
    }

    fn remove_where(&self, is_done: impl Fn(&Listed) -> bool) {
        let mut state = self.state();
        if state.listed.extract_if(.., |listed| is_done(listed)).count() > 0 {
            self.write_file(&mut state);
        }
    }

    /// Leaves no file behind, unless some work is in no checkpoint.
    pub fn close(&self) {
        let mut state = self.state();
        if state.listed.is_empty() && state.file.take().is_some() {
            let _ = fs::remove_file(self.folder.join(&self.name));
        }
    }

    fn add_all(&self, all: &mut Vec<Work>) -> Vec<PathBuf> {
        let mut found: Vec<_> = self.state().listed.iter().map(|it| it.work.clone()).collect();
        let mut orphaned = Vec::new();
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if entry.file_name() != *self.name
                && let Ok(file) = File::open(entry.path())
            {
                // A brain locks its file before it first writes to it.
                let is_written = file.metadata().is_ok_and(|about| about.len() > 0);
                orphaned.extend((is_written && file.try_lock().is_ok()).then(|| entry.path()));
                let line = BufReader::new(file).lines().next().and_then(Result::ok);
                found.extend(
                    serde_json::from_str::<Vec<Work>>(&line.unwrap_or_default())
                        .unwrap_or_default(),
                );
            }
        }
        let is_same = |a: &Work, b: &Work| (&a.run, &a.tool, &a.what) == (&b.run, &b.tool, &b.what);
        for work in found {
            match all
                .iter_mut()
                .find(|it| is_same(it, &work) && it.job.is_none_or(|job| Some(job) == work.job))
            {
                Some(listed) => {
                    (listed.job, listed.running) = (work.job, listed.running | work.running)
                }
                None => all.push(work),
            }
        }
        orphaned
    }

    /// Writes the list for other processes. If this fails, only their checkpoints lack the names.
    fn write_file(&self, state: &mut State) {
        if state.file.is_none() && make_private_folder(&self.folder).is_ok() {
            let mut options = File::options();
            let file =
                options.write(true).create(true).mode(0o600).open(self.folder.join(&self.name));
            state.file = file.ok().filter(|file| file.lock().is_ok());
        }
        // Only as many as a checkpoint can name, or each start of a job would cost as much as all.
        let those = |running| {
            state.listed.iter().map(|listed| &listed.work).filter(move |it| it.running == running)
        };
        let work: Vec<_> = those(true).chain(those(false)).take(MOST_NAMED).collect();
        if let (Some(file), Ok(mut line)) = (&state.file, serde_json::to_vec(&work)) {
            // What follows the first line is stale. Cutting it off would cost more than the write.
            line.push(b'\n');
            let _ = file.write_all_at(&line, 0);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
