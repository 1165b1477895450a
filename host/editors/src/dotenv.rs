//! Tells whether a variable may have come from a `.env` that a client loaded.
//!
//! A cell writes such a file for the client's parser, not for ours. So this is no parser: it takes
//! any line that starts with the name, and whose first letters after that are the value's,
//! unless they plainly go on.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

const LARGEST: u64 = 4 << 20;
const LINE_ENDS: [char; 4] = ['\n', '\r', '\u{2028}', '\u{2029}'];

pub struct Dotenv {
    pub path: PathBuf,
    /// None if the file is too large to tell what it sets.
    text: Option<String>,
}

impl Dotenv {
    /// Those in each of `folders` and above, which is where clients look.
    pub fn at_and_above(folders: &[&Path]) -> Vec<Self> {
        let folders: BTreeSet<_> = folders.iter().flat_map(|folder| folder.ancestors()).collect();
        folders.into_iter().filter_map(|folder| Self::read(folder.join(".env"))).collect()
    }

    fn read(path: PathBuf) -> Option<Self> {
        // Password managers serve a `.env` as a FIFO, and ask the person when it is opened.
        path.metadata().ok().filter(|about| about.is_file())?;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(&path, flags, Mode::empty()).ok()?);
        let mut bytes = Vec::new();
        let length = file.take(LARGEST + 1).read_to_end(&mut bytes).ok()?;
        let text = (length as u64 <= LARGEST).then(|| String::from_utf8_lossy(&bytes).into_owned());
        Some(Self { path, text })
    }

    pub fn may_set(&self, name: &str, value: &OsStr) -> bool {
        // A client overrides no variable, and always has these two.
        let Some(text) = &self.text else { return !["HOME", "PATH"].contains(&name) };
        let value = value.to_string_lossy();
        let start = from_first_letter(value.split(LINE_ENDS).next().unwrap_or_default());
        let is_in_name = |it: char| it.is_ascii_alphanumeric() || it == '_';
        // Quotes, comments, escapes and expansions may all end a value. These never do.
        let goes_on = |it: char| is_in_name(it) || ",./:-".contains(it);
        let assigns = |&(at, _): &(usize, &str)| {
            let (before, after) = (&text[..at], &text[at + name.len()..]);
            let is_blank =
                |it: char| (it.is_whitespace() || it == '\u{feff}') && !LINE_ENDS.contains(&it);
            let before = before.trim_end_matches(is_blank);
            let before = before.strip_suffix("export").unwrap_or(before).trim_end_matches(is_blank);
            (before.is_empty() || before.ends_with(LINE_ENDS))
                && !after.starts_with(is_in_name)
                && (from_first_letter(after).strip_prefix(start))
                    .is_some_and(|rest| start.is_empty() || !rest.starts_with(goes_on))
        };
        text.match_indices(name).any(|found| assigns(&found))
    }
}

fn from_first_letter(text: &str) -> &str {
    text.trim_start_matches(|character: char| !character.is_ascii_alphanumeric())
}
