//! Reads a shell line that is one simple command, and refuses any other.
//!
//! It accepts only what bash and sh read alike, so it need not know the rest of their grammar.

use std::fmt;
use std::iter::Peekable;
use std::str::Chars;

use anyhow::{Result, bail, ensure};
use hotcell_text::shell_word;

const SUBSTITUTION: &str = "it has a substitution; put a literal $ or ` in single quotes";
const UNCLOSED: &str = "it has a quote that is not closed";

#[derive(Default)]
pub struct Word {
    /// Without its quotes.
    text: String,
    /// The shell may make something else of it: it has a glob, a brace or a tilde, or is an assignment.
    expands: bool,
}

/// The words that a command must start with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Prefix(Vec<String>);

impl Word {
    /// The argument that a program gets for it, if that is certain.
    pub fn literal(&self) -> Option<&[u8]> {
        (!self.expands).then_some(self.text.as_bytes())
    }
}

impl Prefix {
    /// Reads an entry of a role's list of commands, which must be plain words.
    pub fn parse(line: &str) -> Result<Self> {
        let words = words(line)?;
        ensure!(!words.is_empty(), "it is empty");
        ensure!(
            words.iter().all(|word| !word.expands),
            "it has a pattern or an assignment\nGive the first words alone, as in \"git diff\"."
        );
        Ok(Self(words.into_iter().map(|word| word.text).collect()))
    }

    /// Whether a command of these `words` begins with this prefix. An unknown word is `None`.
    pub fn starts<'a>(&self, mut words: impl Iterator<Item = Option<&'a [u8]>>) -> bool {
        self.0.iter().all(|own| words.next() == Some(Some(own.as_bytes())))
    }

    /// Whether this allows every command that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" "))
    }
}

/// Splits a line into words as a shell would, and refuses one that is more than a command.
pub fn words(line: &str) -> Result<Vec<Word>> {
    let odd = |c: char| c.is_control() && !matches!(c, '\t' | '\n');
    ensure!(!line.contains(odd), "it has a control character");
    let mut rest = line.trim_matches('\n').chars().peekable();
    let mut words = Vec::new();
    while let Some(&next) = rest.peek() {
        match next {
            ' ' | '\t' => drop(rest.next()),
            '#' => bail!("it has a comment"),
            _ => words.push(word(&mut rest, words.is_empty())?),
        }
    }
    Ok(words)
}

fn word(rest: &mut Peekable<Chars>, is_first: bool) -> Result<Word> {
    let mut word = Word::default();
    while let Some(next) = rest.next_if(|next| !matches!(next, ' ' | '\t')) {
        match next {
            ';' | '&' | '|' | '\n' => bail!("it chains commands"),
            '<' | '>' => bail!("it has a redirection"),
            '$' | '`' => bail!(SUBSTITUTION),
            '(' | ')' => bail!("it has a parenthesis outside quotes"),
            '\\' => match rest.next() {
                None | Some('\n') => bail!("it has a \\ at the end of a line"),
                Some(escaped) => word.text.push(escaped),
            },
            '\'' => loop {
                match rest.next() {
                    None => bail!(UNCLOSED),
                    Some('\'') => break,
                    Some(inner) => word.text.push(inner),
                }
            },
            '"' => double_quoted(rest, &mut word.text)?,
            plain => {
                word.expands |= matches!(plain, '*' | '?' | '[' | '{' | '~');
                word.expands |= is_first && plain == '=';
                word.text.push(plain);
            }
        }
    }
    // Between `Z` and `a` lie a backslash and a backquote, which bash would then obey.
    let crosses_case = |text: &[u8]| {
        matches!(text, [b'{', from, b'.', b'.', to] if from.is_ascii_alphabetic()
            && to.is_ascii_alphabetic() && from.is_ascii_lowercase() != to.is_ascii_lowercase())
    };
    if word.expands && word.text.as_bytes().windows(5).any(crosses_case) {
        bail!("it has a range from one case to the other");
    }
    Ok(word)
}

fn double_quoted(rest: &mut Peekable<Chars>, text: &mut String) -> Result<()> {
    loop {
        match rest.next() {
            None => bail!(UNCLOSED),
            Some('"') => return Ok(()),
            // As in the regular expression "end$".
            Some('$') if rest.peek() == Some(&'"') => text.push('$'),
            Some('$' | '`') => bail!(SUBSTITUTION),
            Some('\\') => {
                match rest.next_if(|next| matches!(next, '$' | '`' | '"' | '\\' | '\n')) {
                    Some('\n') => {}
                    escaped => text.push(escaped.unwrap_or('\\')),
                }
            }
            Some(inner) => text.push(inner),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, max_global_rejects: 100_000, ..Default::default() })]

        #[test]
        fn bash_finds_the_same_words_in_what_is_accepted(
            tail in r#"([a1é =!#%}\]\\'"]|'[a;$`"\\\n]{1,3}'|"[a;$`'\\\n]{1,3}"|[;&|<$`(\n]){1,6}"#
        ) {
            let line = format!("printf '%s\\0' first {tail}");
            let Ok(words) = words(&line) else { return Err(TestCaseError::reject("refused")) };
            let ours: String = words[2..].iter().map(|word| format!("{}\0", word.text)).collect();
            let scratch = tempfile::tempdir().unwrap();
            let mut bash = std::process::Command::new("bash");
            let theirs = bash.args(["-c", &line]).current_dir(&scratch).output().unwrap();
            prop_assert_eq!(String::from_utf8_lossy(&theirs.stdout), ours);
            prop_assert!(theirs.status.success() && theirs.stderr.is_empty());
        }
    }
}
