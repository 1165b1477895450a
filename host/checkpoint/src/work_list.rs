//! The calls and jobs that may be writing, of every brain on the workspace.
//!
//! Each brain keeps its own in a file that it holds a lock on. So whoever takes a checkpoint can
//! name an author, and tell that it has ended, also if its brain was killed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::SystemTime;

use hotcell_places::make_private_folder;
use hotcell_protocol::message::journal::Author;
use hotcell_store::Work;

const FOLDER: &str = "work-v2";
/// There, a file's first line is a list of work, which has no authors.
const FOLDER_OF_VERSION_1: &str = "work-v1";
/// Beyond so many lines, the file is emptied when no work is listed.
const MOST_STALE_LINES: usize = 64;

/// The tool of a command while a call waits for it.
pub const EXEC: &str = "exec";
/// Stands for the tool of what was meant to outlive its call.
pub const JOB: &str = "job";
/// Stands for the tool of a command that has outlasted its call's wait.
pub const OVERDUE: &str = "overdue";
/// Stands for the tool of an undo or a restore.
pub const REVERT: &str = "checkpoint";

/// Stands for the tool of a program that runs outside the cells.
pub const OUTSIDER: &str = "host";

/// Whether a bare undo may take `work`. What version 1 lists as overdue may be a person's.
pub fn is_call(work: &Work) -> bool {
    work.tool != JOB && work.tool != REVERT && (work.tool != OVERDUE || work.began_us.is_some())
}

/// This brain's calls and jobs that no checkpoint has accounted for yet.
pub struct WorkList {
    store: PathBuf,
    name: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    listed: BTreeMap<Author, Listed>,
    /// It has a line for each state of each work, and the last one counts.
    file: Option<File>,
    lines: usize,
    /// The commands whose client may go on without them, and not say so.
    unawaited: Vec<Author>,
}

#[derive(Clone)]
pub struct Listed {
    pub work: Work,
    pub is_over: bool,
    /// Whether its brain has died.
    pub is_orphan: bool,
    /// Whether it may have rows in the journal.
    pub is_known: bool,
    /// The earlier work that this one goes on with. An undo takes both back.
    pub part_of: Option<Author>,
}

/// The work of every brain at one moment.
#[derive(Default)]
pub struct WorkSnapshot {
    pub listed: BTreeMap<Author, Listed>,
    /// What killed brains of version 1 were doing.
    pub nameless: Vec<Work>,
    /// The files of brains that have died.
    orphaned: Vec<PathBuf>,
}

impl WorkList {
    pub fn new(store: &Path) -> anyhow::Result<Self> {
        let name = format!("{:016x}", getrandom::u64()?);
        Ok(Self { store: store.to_owned(), name, state: Mutex::default() })
    }

    /// Lists work that is about to start.
    pub fn begin(&self, work: Work) -> Author {
        let unawaited = std::mem::take(&mut self.state().unawaited);
        for author in unawaited {
            if self.state().listed.get(&author).is_some_and(|it| !it.is_over) {
                self.update(author, |it| it.tool = OVERDUE.into());
            }
        }
        static LAST: AtomicU64 = AtomicU64::new(0);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as Author;
        LAST.fetch_max(now, Ordering::Relaxed);
        let author = LAST.fetch_add(1, Ordering::Relaxed);
        let work = Work { began_us: Some(author), running: true, ..work };
        let mut state = self.state();
        self.append(&mut state, &work);
        state.listed.insert(
            author,
            Listed { work, is_over: false, is_orphan: false, is_known: false, part_of: None },
        );
        author
    }

    /// Changes how `author` is listed, and returns how it was.
    pub fn update(&self, author: Author, change: impl FnOnce(&mut Work)) -> Option<Work> {
        let mut state = self.state();
        let work = &mut state.listed.get_mut(&author)?.work;
        let old = work.clone();
        change(work);
        let new = work.clone();
        self.append(&mut state, &new);
        Some(old)
    }

    /// Has the command `author` count as overdue if it still runs when other work begins.
    pub fn may_be_left(&self, author: Author) {
        self.state().unawaited.push(author);
    }

    /// Has the change of `author` published as a later part of what `first` did.
    pub fn join(&self, author: Author, first: Author) {
        if let Some(listed) = self.state().listed.get_mut(&author) {
            listed.part_of = Some(first);
        }
    }

    /// The author that is `job`, if that still runs and is listed under `tool`.
    pub fn running_as(&self, job: u64, tool: &str) -> Option<Author> {
        let state = self.state();
        let mut live = state.listed.iter().rev().filter(|(_, it)| !it.is_over);
        live.find(|(_, it)| it.work.job == Some(job) && it.work.tool == tool).map(|it| *it.0)
    }

    /// This brain's work, the oldest first.
    pub fn own(&self) -> Vec<Work> {
        self.state().listed.values().map(|it| it.work.clone()).collect()
    }

    /// The journal is about to learn of `author` without a note. False if that is not this brain's.
    pub fn make_known(&self, author: Author) -> bool {
        self.state().listed.get_mut(&author).map(|it| it.is_known = true).is_some()
    }

    pub fn is_known(&self, author: Author) -> bool {
        self.state().listed.get(&author).is_some_and(|it| it.is_known)
    }

    /// Marks work as over. It stays listed until a checkpoint has it. `settled` says that the guard
    /// has looked since.
    pub fn end(&self, author: Author, settled: bool) {
        if let Some(listed) = self.state().listed.get_mut(&author).filter(|it| !it.is_over) {
            (listed.is_over, listed.work.running) = (true, !settled);
        }
    }

    /// Marks all work as over, once the cell is gone and the guard has had its last look.
    pub fn end_all(&self) {
        for listed in self.state().listed.values_mut() {
            (listed.is_over, listed.work.running) = (true, false);
        }
    }

    /// How much of this brain's work is over.
    pub fn ended(&self) -> usize {
        self.state().listed.values().filter(|it| it.is_over).count()
    }

    pub fn is_empty(&self) -> bool {
        self.state().listed.is_empty()
    }

    /// Collects the work of every brain.
    pub fn snapshot(&self) -> WorkSnapshot {
        let mut snapshot =
            WorkSnapshot { listed: self.state().listed.clone(), ..Default::default() };
        for (path, is_orphan, lines) in self.files_in(FOLDER) {
            for work in lines.filter_map(|line| serde_json::from_str::<Work>(&line).ok()) {
                let author = work.began_us.unwrap_or_default();
                let listed =
                    Listed { work, is_over: is_orphan, is_orphan, is_known: true, part_of: None };
                snapshot.listed.insert(author, listed);
            }
            snapshot.orphaned.extend(is_orphan.then_some(path));
        }
        for (path, _, mut lines) in self.files_in(FOLDER_OF_VERSION_1).filter(|it| it.1) {
            let list = serde_json::from_str::<Vec<Work>>(&lines.next().unwrap_or_default());
            snapshot.nameless.extend(list.unwrap_or_default());
            snapshot.orphaned.push(path);
        }
        snapshot
    }

    /// The other brains' files, each with whether its brain has died, and its lines.
    fn files_in(
        &self,
        folder: &str,
    ) -> impl Iterator<Item = (PathBuf, bool, impl Iterator<Item = String>)> {
        let entries = fs::read_dir(self.store.join(folder)).into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_name() != *self.name).filter_map(|entry| {
            let file = File::open(entry.path()).ok()?;
            // A brain locks its file before it first writes to it.
            let is_orphan = file.metadata().ok()?.len() > 0 && file.try_lock_shared().is_ok();
            Some((entry.path(), is_orphan, BufReader::new(file).lines().map_while(Result::ok)))
        })
    }

    /// Removes the work that had ended by `snapshot`, since checkpoints have all that it did.
    pub fn remove_saved(&self, snapshot: &WorkSnapshot) {
        snapshot.orphaned.iter().for_each(|file| _ = fs::remove_file(file));
        let ended = snapshot.listed.iter().filter(|(_, it)| it.is_over && !it.is_orphan);
        ended.for_each(|(author, _)| self.remove(*author));
    }

    /// Removes work of which the journal has nothing.
    pub fn remove(&self, author: Author) {
        let mut state = self.state();
        state.listed.remove(&author);
        if state.lines > MOST_STALE_LINES + 4 * state.listed.len() {
            // Others must find each live author all the while, so a new file takes its name.
            let (old, staged) = (state.file.take(), self.store.join(format!(".{}", self.name)));
            (state.file, state.lines) = (open_locked(&staged), 0);
            let live: Vec<_> = state.listed.values().map(|it| it.work.clone()).collect();
            live.iter().for_each(|work| self.append(&mut state, work));
            let _ = fs::rename(staged, self.path());
            drop(old);
        }
    }

    /// Leaves no file behind, unless some work is in no checkpoint.
    pub fn close(&self) {
        let mut state = self.state();
        if state.listed.is_empty() && state.file.take().is_some() {
            let _ = fs::remove_file(self.path());
        }
    }

    fn path(&self) -> PathBuf {
        self.store.join(FOLDER).join(&self.name)
    }

    /// Writes for other processes. If this fails, only their checkpoints lack the names.
    fn append(&self, state: &mut State, work: &Work) {
        if state.file.is_none() {
            let anew = || make_private_folder(&self.store.join(FOLDER)).ok();
            state.file =
                open_locked(&self.path()).or_else(|| anew().and(open_locked(&self.path())));
        }
        if let (Some(file), Ok(line)) = (&mut state.file, serde_json::to_string(work)) {
            let _ = file.write_all((line + "\n").as_bytes());
            state.lines += 1;
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        super::locked(&self.state)
    }
}

fn open_locked(path: &Path) -> Option<File> {
    let file = File::options().append(true).create(true).mode(0o600).open(path);
    file.ok().filter(|file| file.lock().is_ok())
}
