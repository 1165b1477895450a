//! One path's change, as lines of a patch in git's form.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use hotcell_text::escaped;
use similar::{ChangeTag, TextDiff};

use super::{Difference, Entry, Objects};

/// A larger file is shown like a binary one.
const LARGEST_COMPARED: u64 = 4 << 20;
/// After this long the patch is still right, but may be longer than it need be.
const LONGEST_SEARCH: Duration = Duration::from_secs(1);

/// What a line of a patch is, so that a terminal can colour it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LineKind {
    /// The line names the path, or tells of its mode.
    Heading,
    /// The line starts a hunk with `@@`.
    Hunk,
    /// Only the later version has the line.
    Added,
    /// Only the earlier version has the line.
    Removed,
    /// The line is context.
    Kept,
}

/// How many lines of a text file changed.
#[derive(Debug, Clone, Copy, Default)]
pub struct LineCounts {
    /// How many only the later version has.
    pub added: usize,
    /// How many only the earlier version has.
    pub removed: usize,
}

/// The change of one path, in git's form.
pub struct Patch {
    /// The lines, without their newlines. Names are quoted, but content is as it was stored, and
    /// may hold control characters.
    pub lines: Vec<(LineKind, String)>,
    /// How many lines changed. What is not text has no counts.
    pub counts: Option<LineCounts>,
}

impl Patch {
    /// Reads both ends of `difference` from `objects`, and compares them.
    pub fn of(difference: &Difference, objects: &Objects) -> Result<Self> {
        let Difference { path, before, after } = difference;
        let (old_name, new_name) = (quoted("a/", path), quoted("b/", path));
        let mut patch = Self { lines: Vec::new(), counts: None };
        if let Some(why) = difference.left_out() {
            patch.heading(format!("# {} is left out at one end: {}", quoted("", path), why.name()));
            return Ok(patch);
        }
        if difference.ends().any(Entry::is_folder) {
            let mode = |end: &Option<Entry>| match end {
                Some(Entry::Folder { mode, .. }) => format!("{mode:03o}"),
                _ => "none".to_owned(),
            };
            let (name, old, new) = (quoted("", path), mode(before), mode(after));
            patch.heading(format!("# folder {name}: mode {old} to {new}"));
        }
        let [before, after] = [before, after].map(|end| end.as_ref().filter(|it| !it.is_folder()));
        if before.or(after).is_none() {
            return Ok(patch);
        }
        patch.heading(format!("diff --git {old_name} {new_name}"));
        match (before.map(git_mode), after.map(git_mode)) {
            (None, Some(mode)) => patch.heading(format!("new file mode {mode:o}")),
            (Some(mode), None) => patch.heading(format!("deleted file mode {mode:o}")),
            (Some(old), Some(new)) if old != new => {
                patch.heading(format!("old mode {old:o}"));
                patch.heading(format!("new mode {new:o}"));
            }
            _ => {}
        }
        let old_name = if before.is_some() { &old_name } else { "/dev/null" };
        let new_name = if after.is_some() { &new_name } else { "/dev/null" };
        if let (Some(Entry::File { content: old, .. }), Some(Entry::File { content: new, .. })) =
            (before, after)
            && old == new
        {
            patch.counts = Some(LineCounts::default());
        } else if let (Some(old), Some(new)) = (text(before, objects)?, text(after, objects)?) {
            if old != new {
                patch.heading(format!("--- {old_name}"));
                patch.heading(format!("+++ {new_name}"));
            }
            patch.compare(&old, &new);
        } else {
            patch.heading(format!("Binary files {old_name} and {new_name} differ"));
        }
        Ok(patch)
    }

    fn heading(&mut self, text: String) {
        self.lines.push((LineKind::Heading, text));
    }

    fn compare(&mut self, old: &str, new: &str) {
        // Only a line feed ends a line, as for git.
        let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
        let diff = TextDiff::configure().timeout(LONGEST_SEARCH).diff_slices(&old, &new);
        let counts = self.counts.insert(LineCounts::default());
        for hunk in diff.unified_diff().iter_hunks() {
            self.lines.push((LineKind::Hunk, hunk.header().to_string()));
            for change in hunk.iter_changes() {
                let (line, sign) = match change.tag() {
                    ChangeTag::Insert => (LineKind::Added, '+'),
                    ChangeTag::Delete => (LineKind::Removed, '-'),
                    ChangeTag::Equal => (LineKind::Kept, ' '),
                };
                counts.added += usize::from(line == LineKind::Added);
                counts.removed += usize::from(line == LineKind::Removed);
                let whole = change.value().strip_suffix('\n');
                self.lines.push((line, format!("{sign}{}", whole.unwrap_or(change.value()))));
                if whole.is_none() {
                    self.lines.push((LineKind::Kept, r"\ No newline at end of file".to_owned()));
                }
            }
        }
    }
}

fn git_mode(entry: &Entry) -> u32 {
    if let Entry::File { mode, .. } = entry { 0o100_000 | mode } else { 0o120_000 }
}

fn text(entry: Option<&Entry>, objects: &Objects) -> Result<Option<String>> {
    let bytes = match entry {
        Some(Entry::File { size, .. }) if *size > LARGEST_COMPARED => return Ok(None),
        Some(Entry::File { content, .. }) if !objects.has(content) => return Ok(None),
        Some(Entry::File { content, .. }) => objects.read(*content)?,
        Some(Entry::Symlink { target }) => target.as_bytes().to_vec(),
        _ => Vec::new(),
    };
    Ok(String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')))
}

/// As git quotes a name that is not plain text.
fn quoted(prefix: &str, path: &Path) -> String {
    if let Some(name) = path.to_str().filter(|it| escaped(it) == *it && !it.contains(['"', '\\'])) {
        return format!("{prefix}{name}");
    }
    let spelled = path.as_os_str().as_bytes().iter().map(|&byte| match byte {
        b'"' | b'\\' | ..b' ' | 0x7f.. => format!("\\{byte:03o}"),
        _ => char::from(byte).to_string(),
    });
    format!("\"{prefix}{}\"", spelled.collect::<String>())
}
