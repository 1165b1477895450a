//! A proposal's change, as lines for a person to read.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use hotcell_guard::proposals::{Form, Proposal, Proposals, Version, Versions};
use hotcell_places::Places;
use hotcell_store::LineKind;
use hotcell_text::{escaped, escaped_path};
use similar::TextDiff;

/// A larger file is not compared.
const LARGEST_COMPARED: usize = 4 << 20;
/// After this long the diff is still right, but may be longer than it need be.
const LONGEST_SEARCH: Duration = Duration::from_secs(1);

/// A unified diff, after lines that start with `#` and say in words what such a diff cannot.
pub struct Diff {
    /// The lines, without their newlines. Content may hold control characters.
    pub lines: Vec<(LineKind, String)>,
    /// Whether the lines show all that an approval would write.
    pub is_whole: bool,
}

impl Diff {
    /// Reads both sides of `proposal`, and compares them.
    pub fn of(places: &Places, proposal: &Proposal) -> Result<Self> {
        let versions = Proposals::of(places).versions(proposal)?;
        Ok(Self::between(super::name(places, proposal), &versions))
    }

    pub(super) fn between(name: &Path, Versions { before, after }: &Versions) -> Self {
        let mut diff = Self { lines: Vec::new(), is_whole: true };
        match (before.as_ref().map(|it| it.form), after.as_ref().map(|it| it.form)) {
            (None, Some(new)) => diff.say(format!("# It is new: {}.", in_words(new))),
            (Some(old), None) => diff.say(format!("# It is removed, and was {}.", in_words(old))),
            (Some(old), Some(new)) if old != new => {
                diff.say(format!("# It was {}, and becomes {}.", in_words(old), in_words(new)));
            }
            (_, Some(Form::Symlink)) => diff.say("# It is a symlink, with a new target.".into()),
            _ => {}
        }
        let [old, new] = [before, after].map(|it| it.as_ref().map_or(&[][..], |it| &it.bytes));
        if old == new && is_symlink(before) == is_symlink(after) {
            return diff;
        }
        let [old, new] = [(old, "old"), (new, "new")].map(|(bytes, side)| {
            text(bytes).unwrap_or_else(|why| {
                let size = bytes.len();
                diff.say(format!("# The {side} content, of {size} bytes, is {why} and not shown."));
                diff.is_whole &= side == "old";
                ""
            })
        });
        if diff.is_whole {
            let name = escaped_path(name);
            let label = |side: &Option<Version>, prefix| match side {
                Some(_) => format!("{prefix}/{}", name.trim_start_matches('/')),
                None => "/dev/null".to_owned(),
            };
            diff.say(format!("--- {}", label(before, "a")));
            diff.say(format!("+++ {}", label(after, "b")));
            // A file's lines and a symlink's target have nothing in common, however alike they are.
            if before.is_some() && after.is_some() && is_symlink(before) != is_symlink(after) {
                diff.compare(old, "");
                diff.compare("", new);
            } else {
                diff.compare(old, new);
            }
        }
        diff
    }

    /// The lines with control characters spelled out, and tabs as spaces.
    pub fn safe_lines(&self) -> impl Iterator<Item = (LineKind, String)> {
        self.lines.iter().map(|(kind, line)| (*kind, escaped(&line.replace('\t', "    "))))
    }

    fn say(&mut self, text: String) {
        self.lines.push((LineKind::Heading, text));
    }

    fn compare(&mut self, old: &str, new: &str) {
        // Only a line feed ends a line, as for git.
        let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
        let diff = TextDiff::configure().timeout(LONGEST_SEARCH).diff_slices(&old, &new);
        for hunk in diff.unified_diff().iter_hunks() {
            self.lines.push((LineKind::Hunk, hunk.header().to_string()));
            for change in hunk.iter_changes() {
                let kind = match change.tag() {
                    similar::ChangeTag::Insert => LineKind::Added,
                    similar::ChangeTag::Delete => LineKind::Removed,
                    similar::ChangeTag::Equal => LineKind::Kept,
                };
                let ended = change.value().strip_suffix('\n');
                let line = ended.unwrap_or(change.value());
                self.lines.push((kind, format!("{}{line}", change.tag())));
                if ended.is_none() {
                    self.lines.push((LineKind::Kept, r"\ No newline at end of file".to_owned()));
                }
            }
        }
    }
}

fn is_symlink(side: &Option<Version>) -> bool {
    side.as_ref().is_some_and(Version::is_symlink)
}

fn in_words(form: Form) -> String {
    match form {
        Form::Symlink => "a symlink".to_owned(),
        Form::File(mode) if mode & 0o111 != 0 => format!("an executable file of mode {mode:03o}"),
        Form::File(mode) => format!("a file of mode {mode:03o}"),
    }
}

/// The error completes "it is …".
fn text(bytes: &[u8]) -> Result<&str, &'static str> {
    if bytes.len() > LARGEST_COMPARED {
        return Err("too large");
    }
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or("binary")
}
