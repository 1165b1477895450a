//! The foreground commands that run now, which may be making keys of their own.
//!
//! Events name no author. A test suite that generates a key must be able to read it, and a key that
//! the person saves at that moment must not stay open. So a new file is the command's for good only
//! if its line names the file, and otherwise only for as long as that command runs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use hotcell_fs::Stat;

/// A command that runs for longer is a server or a session, and the person works beside it.
const LONGEST: Duration = Duration::from_secs(600);

struct Running {
    line: String,
    began: Instant,
    has_spared: bool,
}

impl Running {
    /// True also where the disk records no births.
    fn is_older_than(&self, file: &Stat) -> bool {
        // A file's times come from a clock that lags by a tick, so it seems a little older.
        const TICK: Duration = Duration::from_millis(10);
        let age = file.identity.born.and_then(|(seconds, nanoseconds)| {
            let born = Duration::new(seconds.try_into().ok()?, nanoseconds);
            SystemTime::UNIX_EPOCH.checked_add(born)?.elapsed().ok()
        });
        let ran = self.began.elapsed();
        ran < LONGEST && age.is_none_or(|age| age <= ran + TICK)
    }
}

#[derive(Default)]
struct State {
    running: BTreeMap<u64, Running>,
    last_id: u64,
}

#[derive(Clone, Default)]
pub struct Commands(Arc<Mutex<State>>);

/// Tells the guard that one foreground command is running, until this value is dropped.
pub struct Foreground {
    commands: Commands,
    id: u64,
}

impl Commands {
    pub fn begin(&self, line: &str) -> Foreground {
        let mut state = self.state();
        state.last_id += 1;
        let id = state.last_id;
        let running = Running { line: line.to_owned(), began: Instant::now(), has_spared: false };
        state.running.insert(id, running);
        Foreground { commands: self.clone(), id }
    }

    /// Whether the line of one has the name of `file` as a word.
    pub fn name(&self, file: &Path) -> bool {
        let Some(name) = file.file_name().and_then(|name| name.to_str()) else { return false };
        let is_apart = |c: char| !c.is_alphanumeric() && !"._-".contains(c);
        let names = |line: &str| {
            line.match_indices(name).any(|(at, _)| {
                line[..at].chars().next_back().is_none_or(is_apart)
                    && line[at + name.len()..].chars().next().is_none_or(is_apart)
            })
        };
        self.state().running.values().any(|it| it.began.elapsed() < LONGEST && names(&it.line))
    }

    pub fn could_have_made(&self, file: &Stat) -> bool {
        self.state().running.values().any(|command| command.is_older_than(file))
    }

    /// The latest one that could have made `file`, which is then spared for that command's sake.
    pub fn spare(&self, file: &Stat) -> Option<u64> {
        let mut state = self.state();
        let (id, command) = state.running.iter_mut().rfind(|(_, it)| it.is_older_than(file))?;
        command.has_spared = true;
        Some(*id)
    }

    pub fn runs(&self, id: u64) -> bool {
        self.state().running.get(&id).is_some_and(|command| command.began.elapsed() < LONGEST)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Foreground {
    /// Ends the command. Returns whether a file with a secret stayed readable for its sake, in
    /// which case a refresh must follow.
    pub fn end(self) -> bool {
        self.commands.state().running.get(&self.id).is_some_and(|command| command.has_spared)
    }
}

impl Drop for Foreground {
    fn drop(&mut self) {
        self.commands.state().running.remove(&self.id);
    }
}
