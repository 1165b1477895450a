//! What a cell is called.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Error, Result, ensure};
use serde::{Deserialize, Serialize};

const LONGEST: usize = 64;
const LONGEST_MADE: usize = 32;

/// A cell's name, which is safe as a file name, as an argument and on a terminal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

fn is_allowed(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '-' | '_' | '.')
}

impl Name {
    /// `project`, then `project-2` and so on.
    pub(crate) fn made_from(workspace: &Path) -> impl Iterator<Item = Self> {
        let folder = workspace.file_name().unwrap_or_default().to_string_lossy();
        let plain = folder.chars().map(|c| if is_allowed(c) { c } else { '-' });
        let plain: String = plain.skip_while(|c| !c.is_alphanumeric()).take(LONGEST_MADE).collect();
        let stem = Some(plain.trim_end_matches('-')).filter(|stem| !stem.is_empty());
        let stem = stem.unwrap_or("cell").to_owned();
        (1u32..).map(move |n| Self(if n == 1 { stem.clone() } else { format!("{stem}-{n}") }))
    }
}

impl TryFrom<String> for Name {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        ensure!(
            text.len() <= LONGEST
                && text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.chars().all(is_allowed),
            "a cell's name is up to {LONGEST} of A-Z, a-z, 0-9, `-`, `_` and `.`, \
             and starts with a letter or a digit"
        );
        Ok(Self(text))
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_folder_makes_a_valid_name() {
        let long = "x".repeat(200);
        for (folder, stem) in
            [("my app!", "my-app"), (".dots", "dots"), ("日本", "cell"), (&long, &long[..32])]
        {
            let made: Vec<_> = Name::made_from(Path::new(folder)).take(2).collect();
            assert_eq!(made, [stem.parse().unwrap(), format!("{stem}-2").parse().unwrap()]);
        }
    }
}
