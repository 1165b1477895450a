//! Reading a job's output, and waiting for it.

use super::{Facts, Job, LISTED};
use crate::jobs::excerpt::{Excerpt, Measure, Source};
use crate::jobs::locked;
use crate::jobs::pattern::{Pattern, Search};
use crate::jobs::spool::Spools;

/// How much of each stream a follower is shown of the past.
const REPLAYED: u64 = 32 << 10;
const PIECE: usize = 64 << 10;

/// One of the two streams that a job keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    /// Standard output, and all that a terminal shows.
    Stdout,
    /// Standard error.
    Stderr,
}

/// What a follower of a job gets next.
pub enum Piece {
    /// Kept output, with its escape codes.
    Bytes(Stream, Vec<u8>),
    /// The follower fell behind what is kept, by this many bytes.
    Skipped(u64),
}

impl Job {
    /// Where each stream's recent output starts, at the start of a line if there is one.
    pub fn recent(&self) -> [u64; 2] {
        let spools = locked(&self.spools);
        self.streams.map(|spool| {
            let view = spools.view(spool);
            let start = view.end().saturating_sub(REPLAYED).max(view.gap().end);
            let line_end = || memchr::memchr(b'\n', &view.read(start, 4096));
            start + (start > 0).then(line_end).flatten().map_or(0, |at| at as u64 + 1)
        })
    }

    /// Waits for what follows `offsets`, and moves them past it. `None` once the lease has ended.
    /// What is new stays new.
    pub async fn follow(&self, offsets: &mut [u64; 2]) -> Option<Piece> {
        loop {
            let changed = self.changed.notified();
            let ended = locked(&self.facts).ending.is_some();
            // Errors go first, because a flood is seldom one of them.
            for stream in [Stream::Stderr, Stream::Stdout] {
                let spools = locked(&self.spools);
                let (view, at) =
                    (spools.view(self.streams[stream as usize]), &mut offsets[stream as usize]);
                if view.gap().contains(at) {
                    let from = std::mem::replace(at, view.gap().end);
                    return Some(Piece::Skipped(*at - from));
                }
                let bytes = view.read(*at, PIECE);
                if !bytes.is_empty() {
                    *at += bytes.len() as u64;
                    return Some(Piece::Bytes(stream, bytes));
                }
            }
            if ended {
                return None;
            }
            changed.await;
        }
    }

    /// Waits for `pattern` in what was printed since the last input, and since it was last found.
    /// False if the job ends without it.
    pub async fn printed(&self, pattern: &Pattern) -> bool {
        let mut searches = {
            let facts = locked(&self.facts);
            let found = facts.found.as_ref().filter(|(last, _)| last == pattern.as_str());
            let found = found.map_or([0; 2], |&(_, ends)| ends);
            [0, 1].map(|stream| Search::from(facts.prompted[stream].max(found[stream])))
        };
        loop {
            let changed = self.changed.notified();
            let over = locked(&self.facts).is_over();
            let (mut found, mut behind) = (false, false);
            for (search, spool) in searches.iter_mut().zip(self.streams) {
                let spools = locked(&self.spools);
                found |= search.step(pattern, spools.view(spool));
                behind |= search.is_behind(spools.view(spool));
            }
            if found {
                locked(&self.facts).found = Some((pattern.as_str().to_owned(), self.ends()));
                return true;
            } else if behind {
                tokio::task::yield_now().await;
            } else if over {
                return false;
            } else {
                changed.await;
            }
        }
    }

    pub(super) fn ends(&self) -> [u64; 2] {
        let spools = locked(&self.spools);
        self.streams.map(|spool| spools.view(spool).end())
    }

    fn source<'a>(&self, spools: &'a Spools, stream: Stream, facts: &Facts) -> Source<'a> {
        let view = spools.view(self.streams[stream as usize]);
        Source {
            view,
            from_terminal: self.terminal,
            open: !facts.is_over(),
            measure: Measure::Escaped,
        }
    }

    /// What is new on stdout and on stderr, within `room` together.
    /// `how` words the call that reads a stream from an offset.
    pub fn take_output(
        &self,
        room: usize,
        measure: Measure,
        how: impl Fn(Stream, u64) -> String,
    ) -> [Excerpt; 2] {
        let mut facts = locked(&self.facts);
        let ends = self.ends();
        let spools = locked(&self.spools);
        facts.seen = facts.is_over();
        // The shorter one goes first, and leaves the other what it does not need of its half.
        let mut order = [Stream::Stdout, Stream::Stderr];
        order.sort_by_key(|&stream| ends[stream as usize] - facts.unread[stream as usize]);
        let mut excerpts = [Excerpt::default(), Excerpt::default()];
        let mut share = room / 2;
        for stream in order {
            let source = Source { measure, ..self.source(&spools, stream, &facts) };
            let excerpt = source.ends(facts.unread[stream as usize], share, |at| how(stream, at));
            facts.unread[stream as usize] = excerpt.end;
            share = room - measure.of(&excerpt.text).min(share);
            excerpts[stream as usize] = excerpt;
        }
        excerpts
    }

    /// Part of a stream, and whether the stream goes on after it. What is new stays new.
    pub fn page(&self, stream: Stream, offset: u64, room: usize) -> (Excerpt, bool) {
        let facts = locked(&self.facts);
        let spools = locked(&self.spools);
        let source = self.source(&spools, stream, &facts);
        let page = source.page(offset, room);
        let more = source.open || page.end < source.view.end();
        (page, more)
    }

    /// The last line of stdout, or else of stderr.
    pub fn last_line(&self) -> Option<String> {
        let facts = locked(&self.facts);
        let spools = locked(&self.spools);
        [Stream::Stdout, Stream::Stderr].into_iter().find_map(|stream| {
            let (_, tail) = self.source(&spools, stream, &facts).tail(0, 2 * LISTED);
            tail.text.rsplit(['\n', '\r']).find(|line| !line.trim().is_empty()).map(str::to_owned)
        })
    }
}
