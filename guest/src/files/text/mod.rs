//! Splits a file into lines of bytes, and finds runs of lines in it, exactly or with some slack.

mod hunks;
mod nearest;
mod typography;

use std::cell::OnceCell;

use memchr::memmem;

pub use self::hunks::{Applied, Hunk, Mark, apply};
pub use self::nearest::{clip, nearest, places};
use super::cause::Cause;
use super::read::require_text;

const BOM: &[u8] = b"\xef\xbb\xbf";
const MAX_LINES: usize = 2_000_000;

/// What may differ between two lines that count as equal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slack {
    /// The ending, and a byte order mark.
    Ending,
    TrailingSpace,
    /// Also the indentation, and the length of each run of whitespace.
    AnySpace,
    /// Also the form of dashes, quotes and spaces, which a model often writes in ASCII.
    Typography,
}

impl Slack {
    pub const ALL: [Self; 4] =
        [Self::Ending, Self::TrailingSpace, Self::AnySpace, Self::Typography];

    /// Appends what counts of `line`, and a newline.
    fn reduce(self, line: &[u8], out: &mut Vec<u8>) {
        let line = body(line);
        match self {
            Self::Ending => out.extend(line),
            Self::TrailingSpace => out.extend(line.trim_ascii_end()),
            Self::AnySpace => {
                for word in line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()) {
                    out.extend(word);
                    out.push(b' ');
                }
            }
            Self::Typography => return Self::AnySpace.reduce(&typography::plain(line), out),
        }
        out.push(b'\n');
    }
}

/// Reduced lines, each between two newlines, so that one substring search finds a run of them.
struct Reduced {
    bytes: Vec<u8>,
    /// Of the newline before each line.
    starts: Vec<usize>,
}

impl Reduced {
    fn of(lines: &[&[u8]], slack: Slack) -> Self {
        let mut reduced = Self { bytes: vec![b'\n'], starts: Vec::with_capacity(lines.len()) };
        for line in lines {
            reduced.starts.push(reduced.bytes.len() - 1);
            slack.reduce(line, &mut reduced.bytes);
        }
        reduced
    }
}

/// The content of a text file, split into lines that can be searched.
pub struct Text<'a> {
    /// The lines, with their endings.
    pub lines: Vec<&'a [u8]>,
    reduced: [OnceCell<Reduced>; Slack::ALL.len()],
}

impl<'a> Text<'a> {
    /// Fails if `content` is binary, or has too many lines.
    pub fn new(content: &'a [u8]) -> Result<Self, Cause> {
        require_text(content, content.len() as u64)?;
        if memchr::memchr_iter(b'\n', content).count() > MAX_LINES {
            return Err(Cause::Unfit(format!("it has over {MAX_LINES} lines; use exec")));
        }
        Ok(Self { lines: lines(content).collect(), reduced: Default::default() })
    }

    /// Each index from `from` on at which `wanted`, which is not empty, starts.
    pub fn find(
        &self,
        wanted: &[&[u8]],
        slack: Slack,
        mut from: usize,
    ) -> impl Iterator<Item = usize> + use<'_> {
        let text = self.reduced[slack as usize].get_or_init(|| Reduced::of(&self.lines, slack));
        let finder = memmem::Finder::new(&Reduced::of(wanted, slack).bytes).into_owned();
        std::iter::from_fn(move || {
            let start = *text.starts.get(from)?;
            let offset = start + finder.find(&text.bytes[start..])?;
            from = text.starts.partition_point(|&start| start <= offset);
            Some(from - 1)
        })
    }

    /// Whether `wanted` starts at this index, endings aside.
    pub fn has_at(&self, wanted: &[&[u8]], at: usize) -> bool {
        let there = self.lines.get(at..).and_then(|rest| rest.get(..wanted.len()));
        there.is_some_and(|there| there.iter().zip(wanted).all(|(a, b)| body(a) == body(b)))
    }

    /// The ending that a line written at this index should have.
    pub fn ending_near(&self, at: usize) -> &'static [u8] {
        let upwards = self.lines.iter().take(at.saturating_add(1)).rev();
        upwards.map(|line| ending(line)).find(|ending| !ending.is_empty()).unwrap_or(b"\n")
    }
}

pub fn lines(content: &[u8]) -> impl Iterator<Item = &[u8]> {
    content.split_inclusive(|&byte| byte == b'\n')
}

pub fn ending(line: &[u8]) -> &'static [u8] {
    match line {
        [.., b'\r', b'\n'] => b"\r\n",
        [.., b'\n'] => b"\n",
        _ => b"",
    }
}

/// A line without its ending or a byte order mark.
pub fn body(line: &[u8]) -> &[u8] {
    let line = &line[..line.len() - ending(line).len()];
    line.strip_prefix(BOM).unwrap_or(line)
}
