//! Takes a change out of a text, line by line.
//!
//! Where lines repeat, the result of a merge depends on which of several equally good diffs it
//! starts from. The library finds the one that git finds, and this joins two of them by git's rule:
//! changes that overlap or touch are a conflict, unless they come to the same lines.

use std::ops::Range;

use gix_imara_diff::{Algorithm, Diff, Hunk, Interner, NoSliderHeuristic, Token};

const LARGEST: usize = 16 << 20;
const MOST_LINES: usize = 1 << 20;
/// How many lines that both texts have may lie between the first and the last difference, in the
/// two together. The worst diff takes time in proportion to that number to the power of 1.5.
const MOST_COMPARED: usize = 100_000;

/// One of the two texts that came from the base.
struct Side<'a> {
    lines: &'a [Token],
    /// Those that are yet to be merged, with the next one last.
    hunks: Vec<Hunk>,
    /// Where the last merged hunk ended, in the base and in `lines`.
    ends: (u32, u32),
}

pub fn take_back(before: &[u8], after: &[u8], now: &[u8]) -> Option<Vec<u8>> {
    let is_text = |text: &[u8]| {
        text.len() <= LARGEST
            && !text.contains(&0)
            && memchr::memchr_iter(b'\n', text).count() <= MOST_LINES
    };
    if ![before, after, now].into_iter().all(is_text) {
        return None;
    }
    let mut interner = Interner::new(0);
    let [before, base, now] = [before, after, now].map(|text| -> Vec<Token> {
        text.split_inclusive(|&byte| byte == b'\n').map(|line| interner.intern(line)).collect()
    });
    let side = |lines| Side::new(&base, lines, interner.num_tokens());
    let merged = merge(&base, [side(&now)?, side(&before)?])?;
    Some(merged.into_iter().flat_map(|line| interner[line]).copied().collect())
}

fn merge(base: &[Token], mut sides: [Side<'_>; 2]) -> Option<Vec<Token>> {
    let (mut merged, mut end) = (Vec::new(), 0);
    while let Some(start) = sides.iter().filter_map(|it| Some(it.hunks.last()?.before.start)).min()
    {
        merged.extend(slice(base, end..start)?);
        end = start;
        let starts = sides.each_ref().map(|side| side.place_of(start));
        let mut changed = [false; 2];
        while let Some(number) = sides.iter_mut().position(|side| side.pass_hunk_at(end)) {
            changed[number] = true;
            end = end.max(sides[number].ends.0);
        }
        let [ours, theirs] = [0, 1].map(|number| {
            let side = &sides[number];
            slice(side.lines, starts[number]..side.place_of(end))
        });
        if changed == [true; 2] && ours != theirs {
            return None;
        }
        merged.extend(if changed[0] { ours? } else { theirs? });
    }
    merged.extend(base.get(end as usize..)?);
    Some(merged)
}

impl<'a> Side<'a> {
    /// `distinct` is the number of different lines in all texts.
    fn new(base: &[Token], lines: &'a [Token], distinct: u32) -> Option<Self> {
        if compared(base, lines, distinct) + compared(lines, base, distinct) > MOST_COMPARED {
            return None;
        }
        let mut diff = Diff::default();
        diff.compute_with(Algorithm::Myers, base, lines, distinct);
        diff.postprocess_with(base, lines, NoSliderHeuristic);
        let mut hunks: Vec<_> = diff.hunks().collect();
        hunks.reverse();
        Some(Self { lines, hunks, ends: (0, 0) })
    }

    /// Passes the next hunk if it starts no later than at this `line` of the base.
    fn pass_hunk_at(&mut self, line: u32) -> bool {
        let hunk = self.hunks.pop_if(|hunk| hunk.before.start <= line);
        hunk.map(|hunk| self.ends = (hunk.before.end, hunk.after.end)).is_some()
    }

    /// Where this side has a `line` of the base that lies between the last hunk and the next.
    fn place_of(&self, line: u32) -> u32 {
        self.ends.1 + (line - self.ends.0)
    }
}

/// How many lines of `text` a diff has to find a place for in `other`.
fn compared(text: &[Token], other: &[Token], distinct: u32) -> usize {
    let start = text.iter().zip(other).take_while(|(a, b)| a == b).count();
    let ends = text[start..].iter().rev().zip(other[start..].iter().rev());
    let end = text.len() - ends.take_while(|(a, b)| a == b).count();
    let mut is_shared = vec![false; distinct as usize];
    other.iter().for_each(|line| is_shared[line.0 as usize] = true);
    text[start..end].iter().filter(|line| is_shared[line.0 as usize]).count()
}

fn slice(lines: &[Token], range: Range<u32>) -> Option<&[Token]> {
    lines.get(range.start as usize..range.end as usize)
}
