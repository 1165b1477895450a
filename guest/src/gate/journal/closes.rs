//! Notes the `After` of each file that work has stopped writing.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use hotcell_protocol::message::journal::{Mark, Sight};
use rustix::time::{ClockId, clock_gettime};

use super::book::{Book, Open};
use super::{Scribe, holders};
use crate::gate::find::claim_on;
use crate::gate::line::locked;
use crate::gate::{Gate, STACK};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// A call that was let through, to set a file's times, has had this long to do so.
const GRACE: Duration = Duration::from_millis(10);
/// The thread rests this many times as long as it has worked.
const REST: u32 = 19;
/// Calls wait for the book while the notes of so many files are made.
const AT_ONCE: usize = 256;

/// Has the gate's thread look for closes soon.
pub fn wake(gate: &Arc<Gate>) {
    if gate.journal.has_thread.swap(true, Relaxed) {
        return gate.journal.opened.notify_one();
    }
    let theirs = gate.clone();
    if thread::Builder::new().stack_size(STACK).spawn(move || keep_looking(&theirs)).is_err() {
        gate.journal.has_thread.store(false, Relaxed);
        locked(&gate.journal.book).must_wake = true;
    }
}

fn keep_looking(gate: &Arc<Gate>) {
    let worked = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let (journal, mut pause, mut rest) = (&gate.journal, SHORTEST_PAUSE, Duration::ZERO);
    loop {
        let is_idle = |book: &mut Book| book.open.is_empty() && !book.has_news;
        let book = journal.opened.wait_while(locked(&journal.book), is_idle);
        let book = book.unwrap_or_else(PoisonError::into_inner);
        let more = pause - SHORTEST_PAUSE;
        drop(journal.opened.wait_timeout_while(book, more, |book| !book.has_news));
        thread::sleep(SHORTEST_PAUSE.max(rest));
        let has_news = std::mem::take(&mut locked(&journal.book).has_news);
        pause = if has_news { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(2 * pause) };
        let begun = worked();
        gate.look_for_closes(true, GRACE);
        rest = worked().saturating_sub(begun) * REST;
    }
}

impl Gate {
    /// Brings the notes up to date with the files that are closed by now.
    pub fn settle(self: &Arc<Self>, has_processes: bool) {
        // A thread may not yet have closed its copy of a file that it gave away.
        drop(self.giving.write());
        self.look_for_closes(has_processes, Duration::ZERO);
    }

    fn look_for_closes(self: &Arc<Self>, has_processes: bool, grace: Duration) {
        let _looking = locked(&self.journal.looking);
        let mut book = locked(&self.journal.book);
        if self.journal.byline.get() != Some(book.author) {
            // A file worker's call is over, and the brain has seen to what was left.
            book.open.clear();
        }
        let due = book.open.values().filter(|open| open.since.elapsed() >= grace);
        let (files, author): (Vec<Open>, _) = (due.cloned().collect(), book.author);
        drop(book);
        if files.is_empty() {
            return;
        }
        let held = if has_processes { holders::find(&self.proc, &files) } else { [].into() };
        let scribe = self.view().ok().and_then(|view| Scribe::of(self, view, false));
        let Some(scribe) = scribe.filter(|scribe| scribe.author == author) else { return };
        for files in files.chunks(AT_ONCE) {
            let Some(mut book) = scribe.book_if_current() else { return };
            files.iter().for_each(|open| scribe.update(&mut book, open, held.get(&open.file)));
            scribe.put_down(book);
        }
    }
}

impl<'a> Scribe<'a> {
    fn book_if_current(&self) -> Option<MutexGuard<'a, Book>> {
        let journal = &self.gate.journal;
        let book = locked(&journal.book);
        (book.author == self.author && journal.byline.get() == Some(self.author)).then_some(book)
    }

    /// Notes what was found of a file. There is no `holder` if it is closed.
    fn update(&self, book: &mut Book, looked_for: &Open, holder: Option<&Option<String>>) {
        let Open { place, file, since, .. } = looked_for;
        let is_busy = book.records.get(&place.path).is_some_and(|record| record.calls > 0);
        let open = book.open.get_mut(&place.path).filter(|open| open.since == *since && !is_busy);
        let Some(open) = open else { return };
        let seen = self.see(&place.guest);
        let has_path = seen.is_for_brain || seen.file().map(claim_on) == Some(*file);
        if !has_path && book.moving > 0 {
            return;
        }
        if let Some(holder) = holder {
            open.holder.clone_from(holder);
            if !has_path && !std::mem::replace(&mut open.is_detached, true) {
                book.sheet.stage(&place.path, Mark::Detached);
            }
            return;
        }
        book.open.remove(&place.path);
        if has_path {
            self.note_after(book, place, &seen);
        } else {
            book.records.entry(place.path.clone()).and_modify(|record| record.left = None);
            book.stage_after(&place.path, Sight::Lost);
        }
        if book.sheet.has_batch() {
            book.write_afters(&self.line.drafts);
        }
    }
}
