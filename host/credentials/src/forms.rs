//! Finds the credentials in a text, in one pass. Compiling regular expressions for that would cost
//! more than a cell's whole start.

use std::ops::Range;

use super::fields::{self, Field};
use super::tokens::{is_surely_a_token, looks_random, token_start};
use super::urls::{has_uuid, is_random, split_login, without_tokens};

/// No name of a field is longer. A longer word is data, and is not taken apart.
const LONGEST_NAME: usize = 128;
/// The start of a value shows what it is. Looking no further keeps `pat=${pat=${…` from being quadratic.
const VALUE_SHOWS: usize = 256;

/// What was found, from the weakest evidence of a secret to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    /// Any value where a credential belongs, such as `password: postgres`.
    Possible,
    /// Any login in a URL.
    Login,
    /// A well-known token, or a random value where a credential belongs.
    Sure,
    PrivateKey,
}

pub struct Found {
    pub span: Range<usize>,
    pub form: Form,
    /// What takes its place in a copy.
    pub instead: String,
}

impl Found {
    pub fn new(span: Range<usize>, form: Form) -> Self {
        Self { span, form, instead: String::new() }
    }
}

/// The credentials in `content`, in order. If `is_thorough`, so is every random word, also in the
/// path of a URL.
pub fn find(content: &[u8], is_thorough: bool) -> Vec<Found> {
    // Every form is ASCII, and a byte for a byte keeps the offsets in any encoding.
    let ascii = content.iter().map(|&byte| if byte.is_ascii() { char::from(byte) } else { '?' });
    let text: String = ascii.collect();
    let bytes = text.as_bytes();
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
    let (mut found, mut at, mut is_in_string) = (Vec::<Found>::new(), 0, false);
    while let Some(byte) = bytes.get(at) {
        if !is_name(byte) {
            is_in_string = *byte != b'\n' && (is_in_string != (*byte == b'"'));
            at += if bytes[at..].starts_with(b"\\\"") || bytes[at..].starts_with(b"\\\\") {
                2
            } else {
                1
            };
            continue;
        }
        let name = at..at + bytes[at..].iter().take_while(|byte| is_name(byte)).count();
        let field = Field { text: &text, name: name.clone(), is_in_string };
        let next = private_key(&text, &name)
            .or_else(|| {
                let has_slashes = text[name.end..].starts_with("://");
                has_slashes.then(|| url(&text, &text[name.clone()], name.end + 3, is_thorough))?
            })
            .or_else(|| {
                let before = text[..name.start].strip_suffix("//")?;
                let starts_line = before.is_empty() || before.ends_with(['\n', '"']);
                starts_line.then(|| url(&text, "", name.start, is_thorough))?
            })
            .or_else(|| known_token(&text, &name))
            .or_else(|| announced_word(&text, &name))
            .or_else(|| credential_field(&field))
            .or_else(|| is_thorough.then(|| random_word(&text, &name))?);
        at = next.as_ref().map_or(name.end, |next| next.span.end.max(name.end));
        // The quotes between a name and its value count too.
        if let Some(between) = next.as_ref().and_then(|next| text.get(name.end..next.span.start)) {
            let quotes = between.matches('"').count() - between.matches("\\\"").count();
            is_in_string ^= quotes % 2 == 1;
        }
        found.extend(next);
    }
    found
}

fn private_key(text: &str, name: &Range<usize>) -> Option<Found> {
    let start = name.start + text[name.clone()].strip_suffix("-----BEGIN")?.len();
    let label = &text[name.end..text.len().min(name.end + 48)];
    let (label, _) = label.split_once("-----").filter(|(it, _)| it.contains("PRIVATE KEY"))?;
    let body = &text[name.end + label.len() + 5..];
    // Documents and parsers have the first line of a key, with no key after it.
    let first = body.trim_start_matches("\\r").trim_start_matches("\\n");
    let first = first.trim_start_matches(|c: char| c.is_whitespace() || c == '\\');
    if !first.starts_with(char::is_alphanumeric) {
        return None;
    }
    let last_line = body.find("-----END").map(|at| at + 8);
    let length = last_line.and_then(|at| Some(at + body[at..].find("-----")? + 5));
    let end = text.len() - body.len() + length.unwrap_or(body.len());
    Some(Found::new(start..end, Form::PrivateKey))
}

/// The login of the URL that goes on at `start`, after its `scheme` and two slashes, with the
/// tokens in its path.
fn url(text: &str, scheme: &str, start: usize, is_thorough: bool) -> Option<Found> {
    let rest = &text[start..];
    // A password may have a single quote, unless the URL stands between such.
    let is_quoted = text[..start.saturating_sub(scheme.len() + 3)].ends_with('\'');
    let ends = |(at, c): &(usize, char)| {
        c.is_whitespace()
            || "\"<>\\".contains(*c)
            || (*c == '\'' && is_quoted)
            || rest[*at..].starts_with("://")
    };
    let url = &rest[..rest.char_indices().find(ends).map_or(rest.len(), |(at, _)| at)];
    let (login, address) = split_login(scheme, url);
    let secret = login.rsplit(':').next()?.trim_end_matches('@');
    // Azure's URLs name the organisation as their user.
    let is_in_path = !login.contains(':') && address.split('/').nth(1) == Some(secret);
    let has_login = !(secret.is_empty() || fields::is_placeholder(secret) || is_in_path)
        || login.split(':').any(is_surely_a_token);
    let form = if has_login && looks_random(login) { Form::Sure } else { Form::Login };
    let place = address.split(['?', '#']).next()?;
    // Without a scheme it is npm's name of a registry, and a field follows the path.
    let place = if scheme.is_empty() { place.rsplit_once(':')?.0 } else { place };
    let cleaned = (is_thorough && scheme != "file").then(|| without_tokens(place));
    match cleaned.filter(|cleaned| cleaned != place) {
        Some(instead) => {
            Some(Found { span: start..start + login.len() + place.len(), form, instead })
        }
        None => has_login.then(|| Found::new(start..start + login.len(), form)),
    }
}

fn known_token(text: &str, name: &Range<usize>) -> Option<Found> {
    let word = text[name.clone()].trim_end_matches('.');
    let start = token_start(&word[..word.len().min(LONGEST_NAME)])?;
    // Hashes in base64 have every short run of letters somewhere.
    let is_in_base64 = text[..name.start].ends_with(['+', '/']) && !word.contains(['_', '-']);
    let is_sure = start == 0 && !is_in_base64 && is_surely_a_token(word);
    let is_name = text[name.end..].trim_start_matches(['"', '\'', ' ']).starts_with(['=', ':']);
    let form = if is_sure { Form::Sure } else { Form::Possible };
    (is_sure || (start == 0 && !is_in_base64 && !is_name && looks_random(word)))
        .then(|| Found::new(name.start..name.start + word.len(), form))
}

/// The word after `Bearer`, or the login after curl's `-u`.
fn announced_word(text: &str, name: &Range<usize>) -> Option<Found> {
    let is_login = match &text[name.clone()] {
        "Bearer" => false,
        "-u" | "--user" => true,
        _ => return None,
    };
    let rest = text[name.end..].strip_prefix(' ')?;
    let rest = rest.trim_start_matches(['\\', '"', '\'']);
    let word = rest.split(|c: char| c.is_whitespace() || "\"'\\".contains(c)).next()?;
    let start = text.len() - rest.len();
    let has_password = word.split_once(':').is_some_and(|(_, it)| it.parse::<u32>().is_err());
    let fits = if is_login { has_password } else { word.len() > 8 };
    (fits && !fields::is_reference(word))
        .then(|| Found::new(start..start + word.len(), form_of(word)))
}

fn credential_field(field: &Field) -> Option<Found> {
    let (text, name) = (field.text, &field.text[field.name.clone()]);
    let after = text[field.name.end..].trim_start_matches([' ', '\t']);
    let has_sign = after.starts_with(['=', ':', '"', '\'', '\\', '>', ']']);
    if name.len() > LONGEST_NAME
        || !(has_sign || name.starts_with("--"))
        || !fields::is_credential(name)
    {
        return None;
    }
    let near = &text[..text.len().min(field.name.end + VALUE_SHOWS)];
    let start = &text[Field { text: near, name: field.name.clone(), ..*field }.value()?];
    if fields::is_reference(start) {
        return None;
    }
    Some(Found::new(field.value()?, form_of(start)))
}

/// A word that nothing announces, if it is too random for a name and is no hash or key id.
fn random_word(text: &str, name: &Range<usize>) -> Option<Found> {
    let (before, word) = (&text[..name.start], &text[name.clone()]);
    let is_hash = word.starts_with("sha256-")
        || word.starts_with("sha512-")
        || (matches!(word.len(), 16 | 40 | 64)
            && word.bytes().all(|byte| byte.is_ascii_hexdigit()));
    if is_hash || before.ends_with(['/', '\\', '+']) || !looks_random(word) || !is_random(word) {
        return None;
    }
    let rest = &text[name.end..];
    let rest = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "+/~_-.".contains(c));
    Some(Found::new(name.start..text.len() - rest.len(), Form::Possible))
}

/// Of a value that stands where a credential belongs.
fn form_of(value: &str) -> Form {
    match value.trim_start() {
        key if key.starts_with("-----BEGIN") && key.contains("PRIVATE KEY") => Form::PrivateKey,
        _ if value.contains("EXAMPLE") => Form::Possible,
        word if is_generated(word.trim_end()) => Form::Sure,
        _ if looks_random(value) || value.split(' ').any(is_surely_a_token) => Form::Sure,
        _ => Form::Possible,
    }
}

/// Whether `word` is a UUID, or base64 whose slashes leave it no long run.
fn is_generated(word: &str) -> bool {
    let is_base64 = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
    let kinds = [u8::is_ascii_digit, u8::is_ascii_uppercase, u8::is_ascii_lowercase];
    let is_mixed = kinds.iter().all(|kind| word.as_bytes().iter().any(kind));
    (word.len() == 36 && has_uuid(word)) || (word.len() >= 32 && is_base64 && is_mixed)
}
