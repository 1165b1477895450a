//! Replaces a piece of text in a file.

use std::iter::{repeat_n, successors, zip};
use std::path::Path;

use hotcell_protocol::WirePath;
use hotcell_protocol::message::FileReply;
use memchr::memmem::{self, Finder};
use memchr::{memchr, memchr_iter};
use rustix::fs::OFlags;

use super::cause::{Cause, Failure};
use super::change::{self, Node};
use super::locate::Goal;
use super::text::{self, Hunk, Mark, Slack, Text, body, nearest, places};

const MAX_RESULT: usize = 64 << 20;

struct Edited {
    content: Vec<u8>,
    replacements: usize,
    /// The index of the line where the first one starts.
    line: usize,
    drifted: bool,
}

/// Replaces `old` with `new` in the file at `path`. Unless `all` is set, `old` must occur once.
pub fn file(
    path: &Path,
    old: &[u8],
    new: &[u8],
    all: bool,
    cancelled: &dyn Fn() -> bool,
) -> Result<FileReply, Failure> {
    let (reply, _) = change::transact(cancelled, |draft| {
        let slot = draft.open(path, Goal::File, OFlags::RDONLY)?;
        let node = draft.take(slot)?;
        let edited = edit(&draft.content(&node)?, old, new, all)
            .map_err(|cause| draft.blame(slot, cause))?;
        let reply = FileReply::Edited {
            path: WirePath::new(draft.path(slot)),
            replacements: edited.replacements as u64,
            line: edited.line as u64 + 1,
            drifted: edited.drifted,
        };
        draft.put(slot, Node { content: Some(edited.content), ..node });
        Ok(reply)
    })?;
    Ok(reply)
}

fn edit(content: &[u8], old: &[u8], new: &[u8], all: bool) -> Result<Edited, Cause> {
    if old.is_empty() {
        return Err(Cause::unfit("`old` is empty; write_file gives a file its whole content"));
    }
    if old == new {
        return Err(Cause::unfit("`old` and `new` are the same"));
    }
    let text = Text::new(content)?;
    // Whoever spells out a carriage return means the endings as they are.
    let verbatim =
        (old.contains(&b'\r') || new.contains(&b'\r')) && memmem::find(content, old).is_some();
    let [plain, old, new] = [content, old, new].map(|bytes| Plain::of(bytes, verbatim));
    let (old, new) = (&old.bytes[..], &new.bytes[..]);

    let finder = Finder::new(old);
    // Matches that overlap make one match ambiguous too.
    let (step, most) = if all { (old.len(), usize::MAX) } else { (1, 6) };
    let next = |from: usize| Some(from + finder.find(&plain.bytes[from..])?);
    let found: Vec<_> = successors(next(0), |at| next(at + step)).take(most).collect();
    let line_of = |&at: &usize| memchr_iter(b'\n', &plain.bytes[..at]).count();
    match found.len() {
        0 => return despite_whitespace(&text, old, new),
        2.. if !all => {
            return Err(ambiguous(
                &text,
                &found.iter().map(line_of).collect::<Vec<_>>(),
                ", or set `all`",
            ));
        }
        count if count.saturating_mul(new.len()) > MAX_RESULT => {
            return Err(Cause::TooLarge { limit: MAX_RESULT as u64 });
        }
        _ => {}
    }

    // What both have at either end is not touched, and so keeps its endings.
    let head = zip(old, new).take_while(|(a, b)| a == b).count();
    let tail =
        zip(old[head..].iter().rev(), new[head..].iter().rev()).take_while(|(a, b)| a == b).count();
    let (mut edited, mut done, mut line) = (Vec::with_capacity(content.len()), 0, 0);
    for at in &found {
        let (start, end) = (plain.original(at + head), plain.original(at + old.len() - tail));
        line += memchr_iter(b'\n', &content[done..start]).count();
        let last = line + memchr_iter(b'\n', &content[start..end]).count();
        edited.extend(&content[done..start]);
        for (index, piece) in text::lines(&new[head..new.len() - tail]).enumerate() {
            match memchr(b'\n', piece).filter(|_| !verbatim) {
                Some(length) => edited
                    .extend([&piece[..length], text.ending_near(last.min(line + index))].concat()),
                None => edited.extend(piece),
            }
        }
        (done, line) = (end, last);
    }
    edited.extend(&content[done..]);
    Ok(Edited {
        content: edited,
        replacements: found.len(),
        line: line_of(&found[0]),
        drifted: false,
    })
}

/// Bytes with a bare newline for each CRLF.
struct Plain {
    bytes: Vec<u8>,
    /// The offsets of those newlines.
    shortened: Vec<usize>,
}

impl Plain {
    fn of(original: &[u8], verbatim: bool) -> Self {
        let (mut bytes, mut shortened, mut done) = (Vec::new(), Vec::new(), 0);
        for at in memmem::find_iter(original, b"\r\n").filter(|_| !verbatim) {
            bytes.extend(&original[done..at]);
            shortened.push(bytes.len());
            done = at + 1;
        }
        bytes.extend(&original[done..]);
        Self { bytes, shortened }
    }

    /// The same place in the original, never between a CR and its LF.
    fn original(&self, offset: usize) -> usize {
        offset + self.shortened.partition_point(|&newline| newline < offset)
    }
}

/// Takes `old` for whole lines, which must be in just one place.
fn despite_whitespace(text: &Text, old: &[u8], new: &[u8]) -> Result<Edited, Cause> {
    let whole_lines = |bytes: &[u8]| match bytes {
        [] | [.., b'\n'] => bytes.to_vec(),
        _ => [bytes, b"\n"].concat(),
    };
    let joins_lines = old.ends_with(b"\n") && !new.ends_with(b"\n") && !new.is_empty();
    let searchable = !old.trim_ascii().is_empty() && !joins_lines;
    // The line's own newline follows what replaces the text before it.
    let new = if old.ends_with(b"\n") { whole_lines(new) } else { [new, b"\n"].concat() };
    let old = whole_lines(old);
    let (old, new): (Vec<_>, Vec<_>) = (text::lines(&old).collect(), text::lines(&new).collect());
    let found = Slack::ALL
        .iter()
        .filter(|_| searchable)
        .map(|&slack| text.find(&old, slack, 0).take(6).collect::<Vec<_>>());
    let line = match { found }.find(|found| !found.is_empty()).as_deref() {
        Some(&[line]) => line,
        Some(found) => return Err(ambiguous(text, found, " with its exact whitespace")),
        None => return Err(Cause::Unfit(format!("`old` is not in it{}", nearest(text, &old)))),
    };
    let same = |(a, b): &(&&[u8], &&[u8])| body(a) == body(b);
    let head = zip(&old, &new).take_while(same).count();
    let tail = zip(old[head..].iter().rev(), new[head..].iter().rev()).take_while(same).count();
    let marks = repeat_n(Mark::Keep, head).chain(repeat_n(Mark::Remove, old.len() - head - tail));
    let mut lines: Vec<_> = zip(marks, old.iter().copied()).collect();
    lines.extend(new[head..new.len() - tail].iter().map(|&line| (Mark::Add, line)));
    lines.extend(old[old.len() - tail..].iter().map(|&line| (Mark::Keep, line)));
    let applied = text::apply(text, &[Hunk { lines, ..Hunk::default() }]).map_err(Cause::Unfit)?;
    Ok(Edited { content: applied.content, replacements: 1, line, drifted: applied.drifted })
}

fn ambiguous(text: &Text, lines: &[usize], or: &str) -> Cause {
    Cause::Unfit(format!(
        "`old` matches in more than one place; give more of the text{or}:{}",
        places(text, lines)
    ))
}
