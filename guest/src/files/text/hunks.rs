//! Places hunks in a text, and splices them in so that every other byte stays.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::{BOM, Slack, Text, body, clip, ending, nearest, places};

/// Enough matches to show that there are too many.
const SEVERAL: usize = 6;

/// What a hunk does with one of its lines.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    /// The line is context, and stays.
    Keep,
    /// The line is in the old text only.
    Remove,
    /// The line is in the new text only.
    Add,
}

/// One run of changed lines in a patch, with the context that places it.
#[derive(Default, Clone)]
pub struct Hunk<'a> {
    /// Each with its ending, unless the patch says that it has none.
    pub lines: Vec<(Mark, &'a [u8])>,
    /// The index at which its old lines are said to start.
    pub stated: Option<usize>,
    /// Lines that come before it, outermost first.
    pub anchors: Vec<&'a [u8]>,
    /// The patch says that its old lines end the file.
    pub at_end: bool,
    /// A program wrote it, so its endings are meant as they are.
    pub literal: bool,
}

pub struct Applied {
    pub content: Vec<u8>,
    /// Some hunk matched only with the form of whitespace or punctuation ignored.
    pub drifted: bool,
}

/// The lines `start..end` give way to `added`.
struct Splice<'a> {
    start: usize,
    end: usize,
    added: Vec<Cow<'a, [u8]>>,
    hunk: usize,
}

/// Applies `hunks` to `text` in their order. The error names the hunk that does not fit.
pub fn apply(text: &Text, hunks: &[Hunk]) -> Result<Applied, String> {
    let mut splices = Vec::new();
    let (mut cursor, mut shift, mut drifted) = (0, 0, false);
    let mut keeps_bom = text.lines.first().is_some_and(|line| line.starts_with(BOM));
    let mut last_newline = text.lines.last().is_none_or(|line| line.ends_with(b"\n"));
    for (index, hunk) in hunks.iter().enumerate() {
        let (hunk, (at, slack)) = hunk
            .fit(text, cursor, shift)
            .map_err(|why| format!("hunk {} of {} {why}", index + 1, hunks.len()))?;
        let old = hunk.side(Mark::Add);
        cursor = at + old.len();
        shift = hunk.stated.map_or(shift, |stated| at as isize - stated as isize);
        drifted |= slack > Slack::Ending;
        let verbatim = hunk.means_its_endings() && text.lines[at..cursor] == old[..];
        keeps_bom &= !(verbatim && at == 0 && cursor > 0);
        if cursor == text.lines.len() {
            let open = |side: &[&[u8]]| side.last().is_some_and(|line| !line.ends_with(b"\n"));
            last_newline = !open(&hunk.side(Mark::Remove)) && (last_newline || open(&old));
        }
        splices.extend(hunk.splices(text, at, index, slack, verbatim));
    }
    splices.sort_by_key(|splice| (splice.start, splice.end));
    if let Some(pair) = splices.windows(2).find(|pair| pair[0].end > pair[1].start) {
        return Err(format!(
            "hunks {} and {} change the same lines",
            pair[0].hunk + 1,
            pair[1].hunk + 1
        ));
    }
    Ok(Applied { content: assemble(text, &splices, keeps_bom, last_newline), drifted })
}

fn assemble(text: &Text, splices: &[Splice], keeps_bom: bool, last_newline: bool) -> Vec<u8> {
    let mut old = text.lines.clone();
    if keeps_bom {
        old[0] = &old[0][BOM.len()..];
    }
    let (mut lines, mut done) = (Vec::new(), 0);
    for splice in splices {
        lines.extend(&old[done..splice.start]);
        lines.extend(splice.added.iter().map(|line| &**line));
        done = splice.end;
    }
    lines.extend(&old[done..]);
    let mut content = if keeps_bom { BOM.to_vec() } else { Vec::new() };
    for (index, &line) in lines.iter().enumerate() {
        let ends = last_newline || index + 1 < lines.len();
        content.extend(if ends { line } else { &line[..line.len() - ending(line).len()] });
        if ends && ending(line).is_empty() {
            content.extend(text.ending_near(usize::MAX));
        }
    }
    content
}

impl<'a> Hunk<'a> {
    /// The old lines are those without `Add`, and the new ones those without `Remove`.
    pub fn side(&self, without: Mark) -> Vec<&'a [u8]> {
        self.lines.iter().filter(|(mark, _)| *mark != without).map(|&(_, line)| line).collect()
    }

    /// A model writes a bare newline whatever the file has, so that alone shows nothing.
    fn means_its_endings(&self) -> bool {
        self.literal || self.lines.iter().any(|(_, line)| ending(line) == b"\r\n")
    }

    /// The hunk as it is to be applied, and its place.
    fn fit(
        &self,
        text: &Text,
        cursor: usize,
        shift: isize,
    ) -> Result<(Cow<'_, Self>, (usize, Slack)), String> {
        let why = match self.place(text, cursor, shift) {
            Ok(place) => return Ok((Cow::Borrowed(self), place)),
            Err(why) => why,
        };
        let old = self.side(Mark::Add);
        let is_absent = |_: &Self| text.find(&old, Slack::Typography, 0).next().is_none();
        let Some(shorter) = self.without_last_blank().filter(is_absent) else { return Err(why) };
        let place = shorter.place(text, cursor, shift).map_err(|_| why)?;
        Ok((Cow::Owned(shorter), place))
    }

    /// Models take a file's last newline for one more line, which is empty.
    fn without_last_blank(&self) -> Option<Self> {
        let last = self.lines.iter().rposition(|(mark, _)| *mark != Mark::Add)?;
        let is_blank = |(_, line): &(Mark, &[u8])| body(line).is_empty();
        if self.literal || !is_blank(&self.lines[last]) {
            return None;
        }
        let mut shorter = self.clone();
        if self.lines[last].0 == Mark::Keep && last + 1 < self.lines.len() {
            // It sets off what is added after it.
            shorter.lines[last].0 = Mark::Add;
        } else {
            shorter.lines.remove(last);
        }
        // With no old line left, nothing but the blank one says where it goes.
        shorter.at_end |= shorter.side(Mark::Add).is_empty() && self.anchors.is_empty();
        Some(shorter)
    }

    /// `cursor` is where the hunk before it ended, and `shift` how far off that one's number was.
    fn place(&self, text: &Text, cursor: usize, shift: isize) -> Result<(usize, Slack), String> {
        let old = &self.side(Mark::Add)[..];
        let count = text.lines.len();
        let anchored = self.anchored(text, cursor)?;
        let stated = self.stated.map(|stated| stated.saturating_add_signed(shift));
        if old.is_empty() {
            return match anchored[..] {
                _ if self.at_end => Ok((count, Slack::Ending)),
                [] => Ok((stated.unwrap_or(count).min(count), Slack::Ending)),
                [anchor] => Ok((anchor + 1, Slack::Ending)),
                _ => Err(ambiguous(text, &anchored)),
            };
        }
        let end = count.checked_sub(old.len()).filter(|_| self.at_end);
        if let Some(at) =
            [end, stated, self.stated].into_iter().flatten().find(|&at| text.has_at(old, at))
        {
            return Ok((at, Slack::Ending));
        }
        for slack in Slack::ALL {
            let from = |start| text.find(old, slack, start).take(SEVERAL).collect::<Vec<_>>();
            let found = match anchored.first() {
                // Hunks come in order as a rule, but need not.
                None => {
                    Some(from(cursor)).filter(|found| !found.is_empty()).unwrap_or_else(|| from(0))
                }
                Some(&first) if slack > Slack::Ending => from(first),
                Some(_) => firsts(&anchored, |anchor| text.find(old, slack, anchor).next()),
            };
            match found[..] {
                [] => {}
                [at] => return Ok((at, slack)),
                _ => return Err(ambiguous(text, &found)),
            }
        }
        let place = if anchored.is_empty() { "" } else { " after its @@ line" };
        Err(format!("does not match{place}{}", nearest(text, old)))
    }

    /// The lines that the innermost anchor may mean.
    fn anchored(&self, text: &Text, cursor: usize) -> Result<Vec<usize>, String> {
        let mut outer: Option<Vec<usize>> = None;
        for &anchor in &self.anchors {
            let mut all: Vec<_> = text.find(&[anchor], Slack::AnySpace, 0).collect();
            if all.is_empty() {
                all.extend(text.find(&[anchor], Slack::Typography, 0));
            }
            if all.is_empty() {
                // Models often give only the start of a declaration.
                let finder = memchr::memmem::Finder::new(anchor);
                all.extend(
                    (0..text.lines.len()).filter(|&at| finder.find(text.lines[at]).is_some()),
                );
            }
            let from = |start: usize| &all[all.partition_point(|&at| at < start)..];
            let found = match &outer {
                Some(outer) => firsts(outer, |at| from(at + 1).first().copied()),
                None if from(cursor).is_empty() => all.clone(),
                None => from(cursor).to_vec(),
            };
            if found.is_empty() {
                let shown = clip(anchor, 0);
                return Err(format!(
                    "follows `@@ {shown}`, which is not there{}",
                    nearest(text, &[anchor])
                ));
            }
            outer = Some(found);
        }
        Ok(outer.unwrap_or_default())
    }

    fn splices(
        &self,
        text: &Text,
        at: usize,
        hunk: usize,
        slack: Slack,
        verbatim: bool,
    ) -> Vec<Splice<'a>> {
        let indents =
            if slack >= Slack::AnySpace { self.indents(&text.lines[at..]) } else { Vec::new() };
        let (mut splices, mut start) = (Vec::new(), at);
        for run in self.lines.chunk_by(|a, b| (a.0 == Mark::Keep) == (b.0 == Mark::Keep)) {
            let end = start + run.iter().filter(|(mark, _)| *mark != Mark::Add).count();
            let added = run.iter().filter(|(mark, _)| *mark == Mark::Add).enumerate();
            let added = added.map(|(index, &(_, line))| {
                if verbatim {
                    return Cow::Borrowed(line);
                }
                // It ends like the line that it replaces, or else like the one before it.
                let like = (start + index).min(end.saturating_sub(1));
                Cow::Owned([&reindented(body(line), &indents), text.ending_near(like)].concat())
            });
            if run[0].0 != Mark::Keep {
                splices.push(Splice { start, end, added: added.collect(), hunk });
            }
            start = end;
        }
        splices
    }

    /// How the hunk indents the lines that it matched, and how the file does.
    fn indents<'t>(&self, there: &[&'t [u8]]) -> Vec<(&'a [u8], &'t [u8])> {
        let old = self.lines.iter().filter(|(mark, _)| *mark != Mark::Add).zip(there);
        let mut pairs: Vec<_> = old
            .filter(|((_, line), _)| !line.trim_ascii().is_empty())
            .map(|(&(mark, given), real)| (mark, indent(body(given)), indent(body(real))))
            // Context that is one space short has only lost its mark.
            .filter(|&(mark, given, real)| mark == Mark::Remove || real.len() != given.len() + 1)
            .collect();
        // Among equals the last one is used, and a line that is replaced is the best guide.
        pairs.sort_by_key(|&(mark, given, _)| (given.len(), mark == Mark::Remove));
        pairs.dedup();
        pairs.into_iter().map(|(_, given, real)| (given, real)).collect()
    }
}

/// The first few distinct results of `next`, which finds the first of something from an index on.
fn firsts(starts: &[usize], next: impl Fn(usize) -> Option<usize>) -> Vec<usize> {
    let mut found = BTreeSet::new();
    for &start in starts {
        if found.last().is_none_or(|&last| last <= start) {
            let Some(at) = next(start) else { break };
            found.insert(at);
        }
    }
    found.into_iter().collect()
}

fn ambiguous(text: &Text, found: &[usize]) -> String {
    format!("matches in more than one place; give it more context:{}", places(text, found))
}

fn indent(line: &[u8]) -> &[u8] {
    &line[..line.len() - line.trim_ascii_start().len()]
}

/// `line` indented as the file has it, where the hunk's own lines show how that differs.
fn reindented(line: &[u8], indents: &[(&[u8], &[u8])]) -> Vec<u8> {
    let (own, rest) = line.split_at(indent(line).len());
    let guide = indents.iter().rfind(|(given, _)| own.starts_with(given)).or(indents.first());
    let Some(&(given, real)) = guide.filter(|_| !rest.is_empty()) else { return line.to_vec() };
    let only = |bytes: &[u8], byte: u8| !bytes.is_empty() && bytes.iter().all(|&each| each == byte);
    let adjusted = match own.strip_prefix(given) {
        // Spaces for tabs, or the reverse: the depth scales.
        _ if only(given, b' ') && only(real, b'\t') || only(given, b'\t') && only(real, b' ') => {
            vec![real[0]; own.len() * real.len() / given.len()]
        }
        Some(deeper) => [real, deeper].concat(),
        None => real[..real.len().saturating_sub(given.len().saturating_sub(own.len()))].to_vec(),
    };
    [&adjusted, rest].concat()
}
