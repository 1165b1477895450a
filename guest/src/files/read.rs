//! Reads a page of a text file, with bounded time and memory whatever its size.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};

use hotcell_protocol::message::Page;
use hotcell_protocol::{MAX_MESSAGE, room};
use rustix::fs::OFlags;

use super::cause::Cause;
use super::locate::Place;

/// How far into a file a page may start.
const MAX_DEPTH: u64 = 256 << 20;
/// How much is read after a page, only to count lines.
const MAX_COUNTED: u64 = 8 << 20;
/// A file is binary if a NUL is in this many first bytes, as git has it, or in the page.
pub const SNIFFED: usize = 8000;

#[derive(Clone, Copy)]
pub struct Range {
    pub first_line: u64,
    pub skip: u64,
    pub lines: Option<u64>,
    pub max_bytes: u64,
}

pub fn page(place: &Place, range: Range) -> Result<Page, Cause> {
    let file = place.open(OFlags::RDONLY)?;
    let size = file.metadata()?.len();
    page_of(BufReader::with_capacity(64 << 10, file), size, range)
}

/// All of a file that has at most `limit` bytes.
pub fn whole(mut file: &File, limit: u64) -> Result<Vec<u8>, Cause> {
    let size = file.metadata()?.len();
    let mut content = Vec::new();
    if size <= limit {
        content.reserve(size as usize);
        file.rewind()?;
        file.take(limit + 1).read_to_end(&mut content)?;
    }
    if size.max(content.len() as u64) > limit {
        Err(Cause::TooLarge { limit })
    } else {
        Ok(content)
    }
}

/// Judges a file of `size` bytes by its `start`.
pub fn require_text(start: &[u8], size: u64) -> Result<(), Cause> {
    if start[..start.len().min(SNIFFED)].contains(&0) {
        Err(Cause::Binary { size })
    } else {
        Ok(())
    }
}

/// `size` is only a hint: files grow, and those of /proc claim to be empty.
fn page_of(mut text: impl BufRead, size: u64, range: Range) -> Result<Page, Cause> {
    require_text(text.fill_buf()?, size)?;
    let mut before = (&mut text).take(MAX_DEPTH);
    let mut passed = pass_lines(&mut before, range.first_line.saturating_sub(1))?;
    let skipped = pass_within_line(&mut before, range.skip)?;
    if before.limit() == 0 {
        return Err(Cause::TooDeep { limit: MAX_DEPTH });
    }

    // Room for the longest character, so that every page makes progress.
    let room = range.max_bytes.clamp(room::LARGEST as u64, MAX_MESSAGE as u64 / 2) as usize;
    let wanted = range.lines.unwrap_or(u64::MAX);
    let mut content = Vec::new();
    let (mut whole, mut taken, mut used) = (0, 0, 0);
    while taken < wanted {
        // With the rest of any character that could still fit.
        let mut fitting = (&mut text).take((room + 4 - used) as u64);
        let length = fitting.read_until(b'\n', &mut content)?;
        used += room::size(&content[whole..]);
        if length == 0 || used > room {
            break;
        }
        whole = content.len();
        taken += 1;
    }
    if content.contains(&0) {
        return Err(Cause::Binary { size });
    }
    let cut = taken == 0 && used > room;
    let unshown = content.split_off(if cut { room::fitting(&content, room) } else { whole });
    // A last line with no newline may have been skipped to its very end.
    passed += u64::from(skipped > 0 && content.is_empty() && unshown.is_empty());

    let mut after = unshown.as_slice().chain(text).take(MAX_COUNTED);
    let left = pass_lines(&mut after, u64::MAX)?;
    let counted = after.limit() > 0;
    let shown = taken + u64::from(cut);
    Ok(Page {
        total_lines: counted.then_some(passed + taken + left),
        next_line: (left > u64::from(cut) || !counted).then_some(passed + shown + 1),
        next_skip: cut.then_some(skipped + content.len() as u64),
        content,
    })
}

/// Returns how many lines there were to pass.
fn pass_lines(text: &mut impl BufRead, count: u64) -> Result<u64, Cause> {
    let mut passed = 0;
    while passed < count && text.skip_until(b'\n')? > 0 {
        passed += 1;
    }
    Ok(passed)
}

/// Passes up to `count` bytes, stopping short of a newline. Returns how many.
fn pass_within_line(text: &mut impl BufRead, count: u64) -> Result<u64, Cause> {
    let mut passed = 0;
    while passed < count {
        let ahead = text.fill_buf()?;
        let ahead = &ahead[..(ahead.len() as u64).min(count - passed) as usize];
        let line = (&mut &*ahead).skip_until(b'\n')?;
        let step = line - usize::from(ahead[..line].ends_with(b"\n"));
        if step == 0 {
            break;
        }
        text.consume(step);
        passed += step as u64;
    }
    Ok(passed)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(text: &str, first_line: u64, skip: u64, lines: Option<u64>, max_bytes: u64) -> Page {
        let range = Range { first_line, skip, lines, max_bytes };
        page_of(BufReader::with_capacity(5, text.as_bytes()), text.len() as u64, range).unwrap()
    }

    #[test]
    fn a_start_past_the_end_gives_the_count_and_no_text() {
        let page = read("a\nb", 9, 0, None, 100);
        assert_eq!((page.content.len(), page.total_lines, page.next_line), (0, Some(2), None));
    }

    #[test]
    fn a_skip_stays_in_its_line() {
        assert_eq!(read("abc\ndef\n", 1, 99, None, 100).content, b"\ndef\n");
        assert_eq!(read("abc", 1, 99, None, 100).total_lines, Some(1));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..Default::default() })]

        #[test]
        fn pages_add_up_to_the_file(
            text in "[añ€😀\r\n\t\"\x1b]{0,60}",
            lines in proptest::option::of(1..4u64),
            max_bytes in 6..24u64,
        ) {
            let mut joined = String::new();
            let mut at = Some((1, 0));
            while let Some((line, skip)) = at {
                let page = read(&text, line, skip, lines, max_bytes);
                let escaped = serde_json::to_string(str::from_utf8(&page.content).unwrap()).unwrap();
                prop_assert!(escaped.len() as u64 - 2 <= max_bytes);
                prop_assert_eq!(page.total_lines, Some(text.lines().count() as u64));
                joined += str::from_utf8(&page.content).unwrap();
                at = page.next_skip.map(|skip| (line, skip)).or(page.next_line.map(|line| (line, 0)));
            }
            prop_assert_eq!(joined, text);
        }
    }
}
