//! Looks for a regular expression in a stream as it grows.

use anyhow::{Result, anyhow};
use regex::{Regex, RegexBuilder};

use super::plain;
use super::spool::View;

/// How much one step searches, so that other calls get their turn.
const STEP: usize = 512 << 10;
/// How much of an unfinished line is searched again when it grows.
const LONGEST_LINE: usize = 16 << 10;

/// A regular expression to wait for in a job's output.
pub struct Pattern(Regex);

/// How far the search of one stream has come.
#[derive(Clone, Copy)]
pub struct Search {
    /// Where the next step starts.
    line: u64,
    searched: u64,
}

impl Pattern {
    /// Compiles `pattern`, in which `^` and `$` match at each line.
    pub fn new(pattern: &str) -> Result<Self> {
        let built = RegexBuilder::new(pattern).multi_line(true).crlf(true).build();
        built.map(Self).map_err(|error| anyhow!("`pattern` is no regular expression\n{error}"))
    }

    /// The pattern as it was given.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl Search {
    pub fn from(offset: u64) -> Self {
        Self { line: offset, searched: offset }
    }

    pub fn is_behind(&self, view: View) -> bool {
        self.searched < view.end()
    }

    /// Searches on. An unfinished line counts, because a prompt has no newline.
    pub fn step(&mut self, pattern: &Pattern, view: View) -> bool {
        let gap = view.gap();
        if gap.contains(&self.line) || gap.contains(&self.searched) {
            *self = Self::from(gap.end);
        }
        if !self.is_behind(view) {
            return false;
        }
        let raw = view.read(self.line, STEP);
        let finished = raw.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        self.searched = self.line + raw.len() as u64;
        self.line += finished.max(raw.len().saturating_sub(LONGEST_LINE)) as u64;
        pattern.0.is_match(&plain::text(&raw, false))
    }
}
