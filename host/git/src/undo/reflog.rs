//! Takes a change out of a reflog, line by line.
//!
//! A line starts with the ref's old id and its new one. When git drops a stash, it gives the next
//! line another old id. So a line is known by what follows that id, and the ids are linked up again
//! afterwards, or else git would warn of a gap.

use std::collections::HashMap;

use gix_hash::ObjectId;

/// A longer log stays as it is now.
const MOST_LINES: usize = 1 << 20;

struct Line<'a> {
    /// It is empty if the line does not start with two ids.
    old: &'a [u8],
    /// The rest, without the line end.
    rest: &'a [u8],
    /// How many earlier lines have the same rest.
    repeat: usize,
    /// Whether `old` is the new id of the line before, or all zeros in the first line.
    is_linked: bool,
}

pub fn take_back(before: &[u8], after: &[u8], now: &[u8]) -> Vec<u8> {
    let is_long = |text| memchr::memchr_iter(b'\n', text).count() > MOST_LINES;
    if [before, after, now].into_iter().any(is_long) {
        return now.to_vec();
    }
    let logs = [before, after, now].map(lines);
    let [in_before, in_after, in_now] = logs.each_ref().map(|lines| -> HashMap<_, _> {
        lines.iter().enumerate().map(|(place, line)| (line.key(), place)).collect()
    });
    let [before, _, now] = &logs;
    let was_added = |key| in_after.contains_key(&key) && !in_before.contains_key(&key);
    let was_removed = |key| !in_after.contains_key(&key) && !in_now.contains_key(&key);
    let mut removed = before.iter().enumerate().filter(|(_, it)| was_removed(it.key())).peekable();

    let mut merged = Vec::new();
    for line in now.iter().filter(|line| !was_added(line.key())) {
        // Many lines have the same second, so the old order counts where there is one.
        let (old_place, time) = (in_before.get(&line.key()), line.time());
        while let Some((_, earlier)) = removed.next_if(|(place, other)| match old_place {
            Some(old_place) => place < old_place,
            None => other.time() <= time,
        }) {
            merged.push(earlier);
        }
        merged.push(line);
    }
    merged.extend(removed.map(|(_, line)| line));
    write(&merged)
}

/// Returns the id that the last line of `log` leads to.
pub fn newest_in(log: &[u8]) -> Option<&[u8]> {
    let last = log.trim_ascii_end().rsplit(|&byte| byte == b'\n').next();
    last.and_then(|line| line.split(|&byte| byte == b' ').nth(1))
}

/// Returns the id that each line of `log` leads to.
pub fn ids_in(log: &[u8]) -> Vec<ObjectId> {
    let lines = log.split(|&byte| byte == b'\n');
    lines.filter_map(|line| ObjectId::from_hex(newest_in(line)?).ok()).collect()
}

fn lines(text: &[u8]) -> Vec<Line<'_>> {
    let (mut lines, mut repeats) = (Vec::<Line<'_>>::new(), HashMap::new());
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let is_id = |word: &[u8]| word.iter().all(u8::is_ascii_hexdigit);
        let length = [40, 64].into_iter().find(|&length| {
            let mut words = line.split(|&byte| byte == b' ');
            (0..2).all(|_| words.next().is_some_and(|word| word.len() == length && is_id(word)))
        });
        let (old, rest) = line.split_at(length.unwrap_or_default());
        let repeat = *repeats.entry(rest).and_modify(|count| *count += 1).or_insert(0);
        let is_linked = old == link(lines.last(), old.len());
        lines.push(Line { old, rest, repeat, is_linked });
    }
    lines
}

fn write(lines: &[&Line<'_>]) -> Vec<u8> {
    let (mut text, mut last) = (Vec::new(), None);
    for &line in lines {
        let link = link(last.replace(line), line.old.len());
        text.extend(if line.is_linked && link.len() == line.old.len() { link } else { line.old });
        text.extend(line.rest);
        text.push(b'\n');
    }
    text
}

/// The old id that a line has if it follows on from the `last` one. Its ids have this `length`.
fn link<'a>(last: Option<&Line<'a>>, length: usize) -> &'a [u8] {
    match last {
        Some(last) => last.rest.get(1..=last.old.len()).unwrap_or_default(),
        None => &[b'0'; 64][..length],
    }
}

impl<'a> Line<'a> {
    fn key(&self) -> (&'a [u8], usize) {
        (self.rest, self.repeat)
    }

    /// The seconds that follow the address. A name or an address of any length could slow a merge
    /// down, so only the start of the line is searched.
    fn time(&self) -> Option<u64> {
        let start = &self.rest[..self.rest.len().min(1024)];
        let word = start[memchr::memchr(b'>', start)?..].split(|&byte| byte == b' ').nth(1)?;
        str::from_utf8(word).ok()?.parse().ok()
    }
}
