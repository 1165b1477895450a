//! Lists a whole tree quickly, on several threads if it is large.
//!
//! Each folder is opened afresh by its path, so a deep tree costs no descriptors and no stack.

use std::num::NonZero;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::{io, thread};

use crate::Listing;

/// A tree with fewer folders is done before a thread would have started.
const FOLDERS_ALONE: usize = 48;
const MOST_THREADS: usize = 4;

/// How to go through a tree.
pub struct Walk<Open> {
    /// Opens a folder for reading, with no symlink followed. This is the place to start watching
    /// the folder, so that no change falls between the watch and the listing.
    pub open: Open,
    /// Which threads do the work.
    pub threads: Threads,
}

/// The threads that a [`Walk`] may use.
#[derive(Clone, Copy)]
pub enum Threads {
    /// Only the caller's.
    One,
    /// Several, which leave this many cores to others.
    Sparing(usize),
}

/// What a [`Walk`] came upon, in no order.
pub struct Finds<T = PathBuf> {
    /// What the caller picked.
    pub picked: Vec<T>,
    /// The folders that are there but could not be read, each with the reason.
    pub unread: Vec<(PathBuf, io::Error)>,
}

impl<T> Default for Finds<T> {
    fn default() -> Self {
        Self { picked: Vec::new(), unread: Vec::new() }
    }
}

impl<Open: Fn(&Path) -> io::Result<OwnedFd> + Sync> Walk<Open> {
    /// Lists `top` and the folders that `sift` asks for. Given a folder and its listing, `sift`
    /// adds to what is picked, and to the folders to enter. If it fails, the folder counts as unread.
    pub fn run<T: Send>(
        &self,
        top: &Path,
        sift: impl Fn(&Path, &Listing, &mut Vec<T>, &mut Vec<PathBuf>) -> io::Result<()> + Sync,
    ) -> Finds<T> {
        let backlog = Backlog::of(top);
        let work = |most: usize| {
            let (mut finds, mut listing, mut enter) =
                (Finds::default(), Listing::default(), Vec::new());
            for folder in (0..most).map_while(|_| backlog.take()) {
                let listed = listing.read_opened((self.open)(&folder));
                if let Err(error) =
                    listed.and_then(|()| sift(&folder, &listing, &mut finds.picked, &mut enter))
                {
                    finds.unread.push((folder, error));
                }
                backlog.finish(&mut enter);
            }
            finds
        };
        let Threads::Sparing(cores) = self.threads else { return work(usize::MAX) };
        let mut finds = work(FOLDERS_ALONE);
        if backlog.lock().folders.is_empty() {
            return finds;
        }
        let threads = thread::available_parallelism().map_or(1, NonZero::get);
        let threads = threads.saturating_sub(cores).min(MOST_THREADS);
        thread::scope(|scope| {
            let work = || work(usize::MAX);
            let others: Vec<_> = (1..threads)
                .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
                .collect();
            let own = work();
            let joined = others
                .into_iter()
                .map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            for part in joined.chain([own]) {
                finds.picked.extend(part.picked);
                finds.unread.extend(part.unread);
            }
        });
        finds
    }
}

/// The work that the threads of one walk share.
struct Backlog {
    state: Mutex<State>,
    more: Condvar,
}

struct State {
    /// The folders still to read.
    folders: Vec<PathBuf>,
    /// How many folders are being read, and so may add to the others.
    busy: usize,
    /// How many threads wait for a folder. Waking costs a system call even if none does.
    waiting: usize,
}

impl Backlog {
    fn of(top: &Path) -> Self {
        let state = State { folders: vec![top.to_owned()], busy: 0, waiting: 0 };
        Self { state: Mutex::new(state), more: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self) -> Option<PathBuf> {
        let mut state = self.lock();
        state.waiting += 1;
        let starved = |state: &mut State| state.folders.is_empty() && state.busy > 0;
        state = self.more.wait_while(state, starved).unwrap_or_else(PoisonError::into_inner);
        state.waiting -= 1;
        state.folders.pop().inspect(|_| state.busy += 1)
    }

    fn finish(&self, found: &mut Vec<PathBuf>) {
        let mut state = self.lock();
        // Threads wait only while there is nothing to take.
        if state.folders.is_empty() && state.waiting > 0 {
            self.more.notify_all();
        }
        state.folders.append(found);
        state.busy -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Scratch, obey_modes};

    /// It tries to enter all but regular files, as if each had just been swapped for a folder.
    fn files_in(scratch: &Scratch, threads: Threads) -> Finds {
        let walk = Walk { open: |path: &Path| crate::open_folder(&scratch.root, path), threads };
        let mut finds = walk.run(Path::new(""), |folder, listing, picked, enter| {
            for entry in listing.entries() {
                let list = if entry.kind.is_file() { &mut *picked } else { &mut *enter };
                list.push(folder.join(entry.name));
            }
            Ok(())
        });
        finds.picked.sort();
        finds
    }

    #[test]
    fn each_file_is_found_once_on_any_number_of_threads() {
        let names: Vec<_> = (100..300).map(|it| format!("{}/{it}/file", it / 10)).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let scratch = Scratch::with(&names);
        let paths: Vec<_> = names.iter().map(PathBuf::from).collect();
        for threads in [Threads::One, Threads::Sparing(0), Threads::Sparing(99)] {
            assert_eq!(files_in(&scratch, threads).picked, paths);
        }
    }

    #[test]
    fn a_symlink_or_a_fifo_is_not_entered_and_a_closed_folder_is_reported() {
        obey_modes();
        let scratch = Scratch::with(&["open/file", "closed/file"]);
        scratch.link("link", "open");
        scratch.fifo("fifo");
        scratch.chmod("closed", 0);
        let Finds { picked, unread } = files_in(&scratch, Threads::One);
        assert_eq!(picked, [Path::new("open/file")]);
        let unread: Vec<_> = unread.iter().map(|(path, error)| (&**path, error.kind())).collect();
        assert_eq!(unread, [(Path::new("closed"), io::ErrorKind::PermissionDenied)]);
    }
}
