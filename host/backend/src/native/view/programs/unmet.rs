//! What programs on `PATH` may need and a cell does not get, for the note when one of them fails.

use std::path::PathBuf;

use hotcell_text::{escaped_path, shell_word};

const MOST_NOTES: usize = 3;
const MOST_ROWS: usize = 256;
/// How shells, loaders and interpreters report what is missing, without the letters whose case varies.
const MISSING: [&str; 7] = [
    "o such file",
    "not found",
    "annot find",
    "annot open",
    "o module named",
    "an't locate",
    "nable to access",
];

#[derive(Clone, Copy)]
pub enum Why {
    /// A symlink or a file that a cell could have written names it.
    Steered,
    /// Such a file names it, and starts without it.
    Mentioned,
    Private,
    MoreThanPrograms,
}

pub struct Unmet {
    pub program: PathBuf,
    pub path: PathBuf,
    pub why: Why,
}

impl Unmet {
    /// Notes on those of `all` whose program or path is named in the `output` of a failed command.
    pub fn explain<'a>(all: impl Iterator<Item = &'a Self>, output: &str) -> Vec<String> {
        if !MISSING.iter().any(|sign| output.contains(sign)) {
            return Vec::new();
        }
        let is_between = |c: char| c.is_whitespace() || "'\"`‘’:,()".contains(c);
        let words = output.lines().take(MOST_ROWS).flat_map(|row| row.split(is_between));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).map(PathBuf::from).collect();
        let is_named = |unmet: &&Self| {
            let name = unmet.program.file_name();
            words.iter().any(|word| word.file_name() == name || word.starts_with(&unmet.path))
        };
        let mut notes: Vec<_> = all.filter(is_named).map(Self::note).collect();
        notes.dedup();
        notes.truncate(MOST_NOTES);
        notes
    }

    fn note(&self) -> String {
        format!("{} {}", escaped_path(&self.program), self.need())
    }

    /// The rest of a sentence about the program.
    pub fn need(&self) -> String {
        let ask = format!(
            "Ask for it with `sandbox_request`, or a person can run `hotcell grant {}`.",
            shell_word(&self.path.to_string_lossy())
        );
        let (why, way) = match self.why {
            Why::Steered | Why::Mentioned => ("a cell could have changed what leads there", &*ask),
            Why::MoreThanPrograms => ("it may hold more than programs", &*ask),
            Why::Private => ("it is private", "Only a person can lift that rule in the policy."),
        };
        let path = escaped_path(&self.path);
        format!("may need {path}, which is not in the cell because {why}. {way}")
    }
}
