//! Notes what work changes in the workspace, so that the brain can undo it by author.
//!
//! A call announces a [`Change`](change::Change) before it takes the lock on names, and drops it
//! afterwards, so no lock is held during an errand. `places` and `arrivals` say which paths are
//! noted, `sights` describes them, and `sheet` writes the notes. The `book` remembers which files are
//! as the author left them. No call tells of a close, so `closes` looks for the `holders` of the
//! open files.

mod arrivals;
mod book;
mod change;
mod closes;
mod holders;
mod intents;
mod moves;
mod places;
mod sheet;
mod sights;
mod takeovers;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use hotcell_protocol::message::journal::{Author, Errand};
use hotcell_protocol::message::{Question, Ruling};
use rustix::fs::Statx;

use self::book::Book;
use self::places::LeftOut;
use super::Gate;
use super::interests::View;
use super::line::{Line, locked};
use crate::sys;

/// The author of a child's work. A gate is forked before that is known, so the child writes it into
/// memory that the two share until `execve`.
#[derive(Clone, Copy, Default)]
pub struct Byline(Option<&'static AtomicU64>);

impl Byline {
    pub fn shared() -> io::Result<Self> {
        sys::shared_numbers().map(|[author]| Self(Some(author)))
    }

    pub fn set(self, author: Option<Author>) {
        self.0.iter().for_each(|shared| shared.store(author.unwrap_or(0), Release));
    }

    fn get(self) -> Option<Author> {
        Some(self.0?.load(Acquire)).filter(|author| *author != 0)
    }
}

/// When the author's work began, in the form of a file's birth time.
fn began(author: Author) -> (i64, u32) {
    ((author / 1_000_000) as i64, (author % 1_000_000) as u32 * 1000)
}

#[derive(Default)]
pub struct Journal {
    byline: Byline,
    book: Mutex<Book>,
    left_out: Mutex<LeftOut>,
    /// The folders above the files that were copied, as they were at the first of those.
    folders: Mutex<HashMap<PathBuf, Statx>>,
    /// Tells the thread that looks for closes of a newly opened file.
    opened: Condvar,
    /// Tells that paths have left [`Book::ending`].
    ended: Condvar,
    /// It is held during a look for closes, and the errands that follow from that.
    looking: Mutex<()>,
    has_thread: AtomicBool,
}

impl Journal {
    pub fn new(byline: Byline) -> Self {
        Self { byline, ..Self::default() }
    }
}

/// What one thread needs to write notes under the present author's name.
struct Scribe<'a> {
    gate: &'a Arc<Gate>,
    line: &'a Line,
    view: Arc<View>,
    author: Author,
    /// Whether the thread answers calls, so that another must do so while it waits.
    is_serving: bool,
}

impl<'a> Scribe<'a> {
    fn of(gate: &'a Arc<Gate>, view: Arc<View>, is_serving: bool) -> Option<Self> {
        let (author, line) = (gate.journal.byline.get()?, gate.line.as_ref()?);
        Some(Self { gate, line, view, author, is_serving })
    }

    /// A file worker's next call begins a new book.
    fn book(&self) -> MutexGuard<'a, Book> {
        let mut book = locked(&self.gate.journal.book);
        if book.author != self.author {
            *book = Book::new(self.author);
        }
        book
    }

    /// The book, once no `After` of `path` is on its way that could overtake a new `Before`.
    fn book_for(&self, path: &[u8]) -> MutexGuard<'a, Book> {
        let book = self.book();
        if !book.ending.contains(path) {
            return book;
        }
        let ended = &self.gate.journal.ended;
        let wait = |_| ended.wait_while(book, |book| book.ending.contains(path));
        self.gate.waiting(wait).unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether the ruling is `Done`.
    fn send(&self, errand: Errand) -> bool {
        let ask = |_| self.line.ask(Question::Journal(errand));
        let ruling = if self.is_serving { self.gate.waiting(ask) } else { ask(false) };
        ruling == Ok(Ruling::Done)
    }

    /// Writes the staged notes, unlocks the book, and has the brain do what is left.
    fn put_down(&self, mut book: MutexGuard<Book>) {
        book.write_afters(&self.line.drafts);
        let (paths, has_filled) = (std::mem::take(&mut book.for_brain), book.sheet.take_filled());
        let has_backlog = book.sheet.take_backlog();
        let must_wake = !book.open.is_empty() && std::mem::take(&mut book.must_wake);
        drop(book);
        if must_wake {
            closes::wake(self.gate);
        }
        for path in paths {
            self.send(Errand::After(self.author, places::wire(&path)));
            locked(&self.gate.journal.book).ending.remove(&path);
            self.gate.journal.ended.notify_all();
        }
        if has_filled {
            self.send(Errand::Collect);
        }
        if has_backlog {
            self.send(Errand::Unnoted);
        }
    }
}
