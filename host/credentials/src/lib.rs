//! Finds credentials in files and text. Nothing here opens a file.
//!
//! A [`Suspicion`] comes from a file's name, and says whether the file is worth reading and what
//! [`Kind`] of file it is. [`Suspicion::examine`] then takes the content and gives a [`Verdict`]: a
//! cell may see all of the file, a copy without its credentials, or nothing. A file whose name
//! suggests a secret and that cannot be read as text is withheld.
//!
//! The free functions serve those who clean other text: git's configuration, the settings of
//! toolchains, and the record. All the names of files and fields are in
//! policies/guard/secrets.toml.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod field_names;
mod fields;
mod forms;
mod lists;
mod names;
mod tokens;
mod urls;

use std::collections::HashSet;
use std::io;

use jsonc_parser::ParseOptions;

pub use self::field_names::{ends_like_a_credential, mentions_a_credential};
use self::forms::{Form, Found};
use self::names::Syntax;
pub use self::names::{Kind, Suspicion, is_git_config_name, is_published, name_ends};
pub use self::tokens::token_start;
pub use self::urls::{WITHHELD, split_login, without_tokens};

/// A file with an ordinary name is passed over if it is larger. Keys and settings are small.
const LARGEST_ORDINARY: u64 = 64 << 10;
/// A file whose name suggests a credential is withheld if it is larger.
const LARGEST_SUGGESTIVE: u64 = 1 << 20;
const LARGEST_GIT_CONFIG: u64 = 4 << 20;
/// Text that is still being typed, such as `{`, is no JSON and has no room for a credential.
const LONGEST_STUB: usize = 16;

/// What a cell may see of a file.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The cell may see all of the file.
    Open,
    /// The cell may see nothing of the file, for this cause.
    Withheld(Cause),
    /// The cell sees this text, which is the file's without its credentials.
    Cleaned(Vec<u8>),
}

/// Why a file is withheld from a cell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// Files of that name exist to hold a secret.
    Name,
    /// The file holds a private key.
    PrivateKey,
    /// The file holds a password, a token or a login.
    Credential,
    /// The file is larger than [`Suspicion::largest`].
    TooLarge,
    /// The file has a zero byte, so it cannot be searched as text.
    Binary,
    /// The file does not parse, so nothing says where a value in it ends.
    Malformed,
    /// Reading the file failed.
    Unreadable,
}

impl Cause {
    /// The words that complete "because …" in a note.
    pub fn clause(self) -> &'static str {
        match self {
            Self::Name => "files of that name hold secrets",
            Self::PrivateKey => "it holds a private key",
            Self::Credential => "it holds a credential",
            Self::TooLarge => "it is too large to be checked for credentials",
            Self::Binary => "it is binary or UTF-16, and cannot be checked for credentials",
            Self::Malformed => "it is malformed, and cannot be checked for credentials",
            Self::Unreadable => "it could not be read to be checked for credentials",
        }
    }
}

impl Suspicion {
    /// The size in bytes up to which such a file is worth reading.
    pub fn largest(&self) -> u64 {
        match self.kind {
            Kind::GitConfig => LARGEST_GIT_CONFIG,
            _ if self.is_suggestive() => LARGEST_SUGGESTIVE,
            _ => LARGEST_ORDINARY,
        }
    }

    /// Judges the content of a file under this suspicion. `read` is the outcome of reading at most
    /// [`Self::largest`] bytes. A credential that one of the `known` texts has too is no secret.
    /// Git's configuration is judged as plain text here; a caller that can parse it does better
    /// with [`without_logins`].
    pub fn examine(&self, read: &io::Result<Vec<u8>>, known: &[&[u8]]) -> Verdict {
        let content = match (read, self.kind) {
            (Ok(content), _) if content.trim_ascii().is_empty() => return Verdict::Open,
            (Ok(content), Kind::Private) if is_public(content) => return Verdict::Open,
            (_, Kind::Private) => return Verdict::Withheld(Cause::Name),
            (Ok(content), _) if !content.contains(&0) => content,
            // Such as the program that a build makes of `gen_key.c`.
            (_, Kind::Notes) if self.syntax == Syntax::Bare => return Verdict::Open,
            _ if !self.is_suggestive() => return Verdict::Open,
            (Ok(_), _) => return Verdict::Withheld(Cause::Binary),
            (Err(error), _) if error.kind() == io::ErrorKind::FileTooLarge => {
                return Verdict::Withheld(Cause::TooLarge);
            }
            (Err(_), _) => return Verdict::Withheld(Cause::Unreadable),
        };
        let is_thorough = self.kind == Kind::Settings && self.is_suggestive();
        let mut found = self.find(content, is_thorough);
        let value = |text: &[u8], it: &Found| -> Vec<u8> {
            text[it.span.clone()].iter().copied().filter(|byte| *byte != b'\r').collect()
        };
        let values = |text: &&[u8]| -> Vec<_> {
            self.find(text, is_thorough).iter().map(|it| value(text, it)).collect()
        };
        let known: HashSet<_> = known.iter().flat_map(values).collect();
        found.retain(|it| !known.contains(&value(content, it)));
        let has_key = found.iter().any(|it| it.form == Form::PrivateKey);
        let is_found = found.iter().any(|it| self.is_suggestive() || it.form >= Form::Sure);
        match self.kind {
            _ if has_key && !is_thorough => Verdict::Withheld(Cause::PrivateKey),
            Kind::Notes if is_found => Verdict::Withheld(Cause::Credential),
            Kind::Settings | Kind::GitConfig if is_found => match without(content, &found) {
                cleaned if self.is_malformed(content) || self.is_malformed(&cleaned) => {
                    Verdict::Withheld(Cause::Malformed)
                }
                cleaned => Verdict::Cleaned(cleaned),
            },
            _ if is_thorough && content.len() > LONGEST_STUB && self.is_malformed(content) => {
                Verdict::Withheld(Cause::Malformed)
            }
            _ => Verdict::Open,
        }
    }

    fn find(&self, content: &[u8], is_thorough: bool) -> Vec<Found> {
        // A file such as `db_password` has the bare secret, and nothing else.
        let word = content.trim_ascii();
        let is_bare = self.kind == Kind::Notes
            && self.is_suggestive()
            && word.first().is_some_and(|first| !b"{[".contains(first))
            && !word.iter().any(u8::is_ascii_whitespace)
            && (!word.contains(&b'=') || word.ends_with(b"="));
        match is_bare {
            true => vec![Found::new(0..content.trim_ascii_end().len(), Form::Possible)],
            false => forms::find(content, is_thorough),
        }
    }

    /// In a broken file, nothing says where a value ends.
    fn is_malformed(&self, content: &[u8]) -> bool {
        let text = String::from_utf8_lossy(content);
        let text = text.trim_start_matches('\u{feff}');
        match self.syntax {
            Syntax::Json => {
                let options = ParseOptions::default();
                jsonc_parser::parse_to_ast(text, &Default::default(), &options).is_err()
            }
            Syntax::Toml => toml::de::DeTable::parse(text).is_err(),
            Syntax::Lines | Syntax::Bare => false,
        }
    }
}

/// Returns the value of one setting without the logins of its URLs, and without what is surely a
/// credential.
pub fn without_logins(value: &[u8]) -> Vec<u8> {
    let mut found = forms::find(value, false);
    found.retain(|it| it.form >= Form::Login);
    without(value, &found)
}

/// Returns the value of one setting without anything that may be a credential.
pub fn without_any(value: &[u8]) -> Vec<u8> {
    without(value, &forms::find(value, false))
}

/// Whether `content`, whatever its file is called, has a private key or what is surely a token.
pub fn holds_a_credential(content: &[u8]) -> bool {
    forms::find(content, false).iter().any(|it| it.form >= Form::Sure)
}

/// Whether a setting of this name and value is a credential.
pub fn is_field(name: &str, value: &[u8]) -> bool {
    fields::is_credential(name) && !fields::is_reference(&String::from_utf8_lossy(value))
}

/// Whether `content` is PEM that has only certificates and public keys.
fn is_public(content: &[u8]) -> bool {
    let first = content.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default();
    let has = |text: &[u8], word: &str| memchr::memmem::find(text, word.as_bytes()).is_some();
    first.starts_with(b"-----BEGIN ")
        && (has(first, "PUBLIC KEY") || has(first, "CERTIFICATE"))
        && !has(content, "PRIVATE KEY")
}

/// `found` is in order, and no two of them overlap.
fn without(content: &[u8], found: &[Found]) -> Vec<u8> {
    let (mut kept, mut done) = (Vec::new(), 0);
    for Found { span, instead, .. } in found {
        kept.extend([&content[done..span.start], instead.as_bytes()].concat());
        done = span.end;
    }
    kept.extend(&content[done..]);
    kept
}

#[cfg(test)]
mod tests;
