//! Bounded pieces of a stream.

use super::plain;
use super::spool::View;

/// Room that is left for the line that stands for what was omitted.
const MARKER: usize = 128;
/// A tail starts at a line if one starts within this many bytes.
const NEAR_LINE: usize = 200;

/// A bounded piece of one stream of a job.
#[derive(Debug, Default)]
pub struct Excerpt {
    /// The piece as plain text, without escape codes.
    pub text: String,
    /// How many bytes were passed over.
    pub omitted: u64,
    /// How many of those are no longer kept.
    pub dropped: u64,
    /// The offset that follows the excerpt.
    pub end: u64,
}

/// How text counts against the room that there is for it.
#[derive(Debug, Clone, Copy)]
pub enum Measure {
    /// By its own bytes.
    Plain,
    /// By the bytes that it takes in a tool's result.
    Escaped,
}

impl Measure {
    pub(super) fn of(self, text: &str) -> usize {
        match self {
            Self::Plain => text.len(),
            Self::Escaped => hotcell_protocol::room::size(text),
        }
    }
}

/// One stream of a job, from which excerpts are cut.
pub struct Source<'a> {
    /// The bytes that are kept of the stream.
    pub view: View<'a>,
    /// Whether the job wrote them to a terminal.
    pub from_terminal: bool,
    /// More may come, which could finish a character.
    pub open: bool,
    /// How an excerpt counts against its room.
    pub measure: Measure,
}

impl Source<'_> {
    /// As much as fits in `room`, from `offset` or else from the first byte after it that is kept.
    pub fn page(&self, offset: u64, room: usize) -> Excerpt {
        let gap = self.view.gap();
        let start = if gap.contains(&offset) { gap.end } else { offset.min(self.view.end()) };
        let mut raw = self.view.read(start, room);
        loop {
            let last = start + raw.len() as u64 == self.view.end();
            let whole = match plain::whole_prefix(&raw) {
                _ if last && !self.open => &raw,
                // Holding all back would never get any further.
                [] if !last => &raw,
                whole => whole,
            };
            let shown = if start == 0 { whole } else { plain::whole_suffix(whole) };
            let text = plain::text(shown, self.from_terminal);
            if self.measure.of(&text) <= room {
                let dropped = start.saturating_sub(offset);
                return Excerpt {
                    text,
                    omitted: dropped,
                    dropped,
                    end: start + whole.len() as u64,
                };
            }
            // Escapes and replacement characters are longer than the bytes that they stand for.
            raw.truncate(raw.len() * room / self.measure.of(&text));
        }
    }

    /// All from `offset` on, or else its head and its tail. `how` words the call that reads on from an offset.
    pub fn ends(&self, offset: u64, room: usize, how: impl Fn(u64) -> String) -> Excerpt {
        let (end, gap) = (self.view.end(), self.view.gap());
        if offset >= end {
            return Excerpt { end, ..Excerpt::default() };
        }
        if end - offset <= room as u64 && (gap.is_empty() || offset >= gap.end) {
            let all = self.page(offset, usize::MAX);
            if self.measure.of(&all.text) <= room {
                return all;
            }
        }
        let half = (room - MARKER.min(room / 4)) / 2;
        let head = if gap.contains(&offset) {
            Excerpt { end: offset, ..Excerpt::default() }
        } else {
            self.page(offset, half)
        };
        let (start, tail) = self.tail(head.end.max(gap.end), half);
        let omitted = start - head.end;
        let dropped = gap.end.saturating_sub(gap.start.max(head.end));
        let mut text = head.text;
        if omitted > 0 {
            if !text.is_empty() && !text.ends_with('\n') {
                text.push('\n');
            }
            let lost = if dropped > 0 { format!(", {dropped} for good") } else { String::new() };
            text += &format!("[{omitted} bytes omitted{lost}; {}]\n", how(head.end));
        }
        Excerpt { text: text + &tail.text, omitted, dropped, end: tail.end }
    }

    /// The last bytes that fit in `room`, none before `floor`, and their offset.
    pub fn tail(&self, floor: u64, room: usize) -> (u64, Excerpt) {
        let end = self.view.end();
        let floor = floor.max(self.view.gap().end);
        let mut count = room;
        loop {
            let mut start = end.saturating_sub(count as u64).max(floor);
            if start > floor {
                let first = self.view.read(start, NEAR_LINE.min(count / 2).max(3));
                let line = first.iter().position(|&byte| byte == b'\n').map(|at| at + 1);
                start += line.unwrap_or(first.len() - plain::whole_suffix(&first).len()) as u64;
            }
            let tail = self.page(start, usize::MAX);
            if self.measure.of(&tail.text) <= room {
                return (start, tail);
            }
            count = count * room / self.measure.of(&tail.text);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::spool::Spools;
    use super::*;

    fn with<T>(bytes: &[u8], open: bool, work: impl FnOnce(Source) -> T) -> T {
        let mut spools = Spools::default();
        let id = spools.open();
        spools.append(id, bytes);
        work(Source {
            view: spools.view(id),
            from_terminal: false,
            open,
            measure: Measure::Escaped,
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn pages_add_up_and_split_no_character(text in "[añ€😀\n]{0,200}", room in 16..64usize) {
            let joined = with(text.as_bytes(), true, |source| {
                let mut all = Excerpt::default();
                while all.end < text.len() as u64 {
                    let page = source.page(all.end, room);
                    all = Excerpt { text: all.text + &page.text, ..page };
                }
                all.text
            });
            prop_assert_eq!(joined, text);
        }

        #[test]
        fn ends_account_for_every_byte(text in "[añ€😀]{0,200}", room in 16..400usize) {
            let ends = with(text.as_bytes(), false, |source| source.ends(0, room, |_| "".into()));
            let marker = format!("\n[{} bytes omitted; ]\n", ends.omitted);
            let (head, tail) = ends.text.split_once(&marker).unwrap_or((&ends.text, ""));
            prop_assert!(text.starts_with(head) && text.ends_with(tail));
            prop_assert_eq!(head.len() + ends.omitted as usize + tail.len(), text.len());
        }

        #[test]
        fn binary_output_stays_within_its_room(
            bytes in proptest::collection::vec(any::<u8>(), 0..2000),
            room in 200..1000usize,
            open: bool,
        ) {
            let ends = with(&bytes, open, |source| source.ends(0, room, |_| "".into()));
            prop_assert!(Measure::Escaped.of(&ends.text) <= room);
            prop_assert!(!ends.text.contains(|c: char| c.is_control() && !"\n\r\t".contains(c)));
        }
    }
}
