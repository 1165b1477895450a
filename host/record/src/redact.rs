//! Takes secrets, and text that looks like a credential, out of what is recorded.
//!
//! It is one pass with no regular expression, because compiling one costs more than a short run
//! may spend on its whole record.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use hotcell_credentials::{ends_like_a_credential, token_start};
use memchr::memmem;
use serde_json::Value;

const MARK: &str = "[redacted]";

/// Hiding a shorter value would garble the record, and the gaps would give it away.
const SHORTEST_SECRET: usize = 4;

/// Within how many bytes `name:password` shows what it is. It keeps `-u=-u=…` from being quadratic.
const LOGIN_SHOWS: usize = 256;

/// How much of a value's end is read again for a name. Reading all of it would make
/// `token=token=…` quadratic.
const VALUE_TAIL: usize = 64;

/// The whole value of these headers goes, spaces and all.
const HEADERS: [&str; 2] = ["authorization", "cookie"];

/// The values of a run's secrets.
#[derive(Default, Clone)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Hides `value` in all later events.
    pub fn add(&mut self, value: &[u8]) {
        let value = value.trim_ascii();
        if value.len() < SHORTEST_SECRET {
            return;
        }
        for form in [String::from_utf8_lossy(value).into(), BASE64_STANDARD_NO_PAD.encode(value)] {
            if !self.0.contains(&form) {
                self.0.push(form);
            }
        }
    }

    /// Takes out the secrets' values, and nothing else.
    pub fn hide_in(&self, value: &mut Value) {
        self.scrub(value, false);
    }

    /// Takes out what looks like a credential too.
    pub fn redact(&self, value: &mut Value) {
        self.scrub(value, true);
    }

    fn scrub(&self, value: &mut Value, guess: bool) {
        match value {
            Value::String(text) => self.scrub_text(text, guess),
            Value::Array(items) => {
                let mut flag = String::new();
                for item in items {
                    let word = item.as_str().filter(|_| guess).unwrap_or_default();
                    let hidden = argument(&flag, word);
                    flag = if word.starts_with('-') { word.to_owned() } else { String::new() };
                    if let Some(hidden) = hidden {
                        *item = hidden.into();
                    }
                    self.scrub(item, guess);
                }
            }
            Value::Object(fields) => {
                let scrubbed = std::mem::take(fields).into_iter().map(|(mut name, mut value)| {
                    self.scrub_text(&mut name, guess);
                    self.scrub(&mut value, guess);
                    (name, value)
                });
                *fields = scrubbed.collect();
            }
            _ => {}
        }
    }

    fn scrub_text(&self, text: &mut String, guess: bool) {
        let mut spans = if guess { credentials(text) } else { Vec::new() };
        for secret in &self.0 {
            spans
                .extend(memmem::find_iter(text.as_bytes(), secret).map(|at| at..at + secret.len()));
        }
        if spans.is_empty() {
            return;
        }
        spans.sort_by_key(|span| span.start);
        let (mut kept, mut done) = (String::new(), None);
        for span in spans {
            if done.is_none_or(|done| span.start > done) {
                kept.push_str(&text[done.unwrap_or(0)..span.start]);
                kept.push_str(MARK);
            }
            done = done.max(Some(span.end));
        }
        *text = kept + &text[done.unwrap_or(0)..];
    }
}

/// What stands for a program's argument that is a credential as a whole. `flag` came before it.
fn argument(flag: &str, word: &str) -> Option<String> {
    match word.split_once('=') {
        _ if word.is_empty() => None,
        Some((name, _)) if name.starts_with('-') && ends_like_a_credential(name) => {
            Some(format!("{name}={MARK}"))
        }
        _ if word.starts_with('-') => None,
        _ => (ends_like_a_credential(flag) || is_login(flag, word)).then(|| MARK.to_owned()),
    }
}

/// Every span begins and ends at a character's boundary, since ASCII bytes delimit it.
fn credentials(text: &str) -> Vec<Range<usize>> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.');
    let (mut spans, mut at) = (Vec::new(), 0);
    while let Some(skipped) = text[at..].find(is_name) {
        let start = at + skipped;
        let end = until(text, start, |c| !is_name(c));
        let name = &text[start..end];
        spans.extend(token_start(name).map(|offset| start + offset..end));
        let value = value_of(text, name, end).filter(|value| !value.is_empty());
        // A value may itself announce a credential, as the `Bearer` of `X-Token: Bearer …` does.
        let tail =
            |value: &Range<usize>| text.floor_char_boundary(value.end.saturating_sub(VALUE_TAIL));
        at = value.as_ref().map_or(end, tail).max(end);
        spans.extend(value);
    }
    spans
}

/// The credential that `name`, which ends at `end`, announces.
fn value_of(text: &str, name: &str, end: usize) -> Option<Range<usize>> {
    let rest = &text[end..];
    if name.ends_with("-----BEGIN") {
        let label = &rest[..rest.floor_char_boundary(48)];
        let start = end + label.find("PRIVATE KEY")?;
        let start = until(text, until(text, start, |c| c == '-' || c == '\n'), |c| c != '-');
        return Some(start..text[start..].find("-----END").map_or(text.len(), |at| start + at));
    }
    if rest.starts_with("://") {
        let authority = end + 3..until(text, end + 3, |c| c == '/' || c.is_whitespace());
        let user = authority.start..authority.start + text[authority].rfind('@')?;
        return (text[user.clone()] != *"git").then_some(user);
    }
    let after_spaces = |from| until(text, from, |c| c != ' ' && c != '\t');
    let is_header = HEADERS
        .iter()
        .any(|header| name[name.len().saturating_sub(header.len())..].eq_ignore_ascii_case(header));
    if is_header || ends_like_a_credential(name) {
        // The name may be a quoted key.
        let sign = after_spaces(until(text, end, |c| !matches!(c, '"' | '\'' | '\\' | ']')));
        let start = match text.as_bytes()[sign..] {
            [b':', b':', ..] | [b'=', b'=', ..] => return None,
            // As in `TOKEN= make`, which sets nothing.
            [b'=', b' ', ..] if sign == end => return None,
            [b'=', b'>', ..] | [b':', b'=', ..] => after_spaces(sign + 2),
            [b'=' | b':', ..] => after_spaces(sign + 1),
            [b'-', ..] => return None,
            // A flag, or a setting's long name, as in `aws configure set aws_secret_access_key …`.
            _ if rest.starts_with(' ') && name.contains(['-', '_']) => after_spaces(end),
            _ => return None,
        };
        return Some(word_at(text, start, is_header));
    }
    if !rest.starts_with([' ', '=']) {
        return None;
    }
    if name == "Bearer" {
        return Some(word_at(text, after_spaces(end + 1), false));
    }
    let start = is_login_flag(name).then(|| after_spaces(end + 1))?;
    let near = &text[..text.floor_char_boundary(start + LOGIN_SHOWS)];
    is_login(name, &near[word_at(near, start, false)]).then(|| word_at(text, start, false))
}

/// The quoted text or the word at `start`, or with `spaces` all up to the next quote or line.
fn word_at(text: &str, start: usize, spaces: bool) -> Range<usize> {
    let rest = &text[start..];
    let Some(quote) = ["\\\"", "\"", "'"].into_iter().find(|quote| rest.starts_with(quote)) else {
        let ends =
            |c: char| "\"'\n".contains(c) || (!spaces && (c.is_whitespace() || "&;".contains(c)));
        return start..until(text, start, ends);
    };
    let start = start + quote.len();
    let mut closings = text[start..].match_indices(quote).map(|(at, _)| start + at);
    start..closings.find(|&at| quote != "\"" || !text[..at].ends_with('\\')).unwrap_or(text.len())
}

fn until(text: &str, from: usize, stops: impl Fn(char) -> bool) -> usize {
    text[from..].find(stops).map_or(text.len(), |at| from + at)
}

fn is_login_flag(flag: &str) -> bool {
    matches!(flag, "-u" | "--user" | "--proxy-user")
}

/// As in `curl -u name:password`, but not `docker run -u 0:0`.
fn is_login(flag: &str, word: &str) -> bool {
    let is_password = |(_, rest): (&str, &str)| !rest.bytes().all(|byte| byte.is_ascii_digit());
    is_login_flag(flag) && word.split_once(':').is_some_and(is_password)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn redacted(value: impl Into<Value>) -> Value {
        let mut value = value.into();
        Secrets::default().redact(&mut value);
        value
    }

    #[test]
    fn what_looks_like_a_credential_goes() {
        let random = "a1B2".repeat(6);
        let pem = |edge: &str| format!("-----{edge} RSA PRIVATE KEY-----");
        for (before, credential, after) in [
            ("echo ", format!("ghp_{random}"), " >f"),
            ("KEY=", format!("sk-ant-{random}"), ""),
            ("id ", format!("AKIA{}", "Q7".repeat(8)), ","),
            ("jwt ", format!("eyJ{random}.eyJ{random}.{random}"), " x"),
            ("DB_PASSWORD=", "hunter2".into(), " make"),
            ("login --token ", "abc".into(), " --verbose"),
            ("login --api-key='", "a b".into(), "' x"),
            ("{\"password\": \"", "a \\\" ñ".into(), "\"}"),
            ("\"{\\\"secret\\\":\\\"", "a b".into(), "\\\"}\""),
            ("curl -H 'Authorization: ", "Basic YTpi".into(), "' x"),
            ("curl -H \"X-Api-Key: ", "abc".into(), "\" x"),
            ("-H X:Bearer ", "abc".into(), ""),
            ("curl -u ", "me:pw".into(), " x"),
            ("curl -u ", format!("me:{}", "ñ".repeat(LOGIN_SHOWS)), " x"),
            ("psql postgres://", "me:p@w".into(), "@db.test/a@b"),
            ("GET /?access_token=", "abc".into(), "&page=2"),
            ("configure set aws_secret_access_key ", "a/b+c".into(), ""),
            (&pem("BEGIN"), "\nMIIE\nabcd\n".into(), &pem("END")),
            (&pem("BEGIN"), "\nMIIE, cut short".into(), ""),
        ] {
            let text = format!("{before}{credential}{after}");
            assert_eq!(redacted(text), format!("{before}{MARK}{after}"));
        }
    }

    #[test]
    fn a_value_that_announces_a_credential_does_not_shield_it() {
        assert_eq!(redacted("X-Pat: Bearer abc x"), format!("X-Pat: {MARK} {MARK} x"));
        let key = redacted("SIGNING_KEY=-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END");
        assert_eq!(key, format!("SIGNING_KEY={MARK} RSA PRIVATE KEY-----{MARK}-----END"));
    }

    #[test]
    fn ordinary_commands_stay() {
        for line in [
            "cargo test token::parse -- --nocapture",
            "grep -rn password src && test $token == x",
            "git clone ssh://git@forge.test/a.git https://forge.test/@scope/b",
            "docker run -u 0:0 task-runner-with-a-long-name-1",
            "npm_config_ignore_scripts=1 TOKEN= npm ci",
            "login --password-stdin --token --help",
            "-----BEGIN CERTIFICATE-----",
        ] {
            assert_eq!(redacted(line), line);
        }
    }

    #[test]
    fn an_argument_after_a_flag_goes_whole() {
        assert_eq!(
            redacted(json!(["x", "--password", "a b", "--token=c d", "-u", "e:f", "g"])),
            json!(["x", "--password", MARK, format!("--token={MARK}"), "-u", MARK, "g"])
        );
    }

    #[test]
    fn a_secret_goes_from_names_and_values_even_where_two_overlap() {
        let mut secrets = Secrets::default();
        ["abcdef\n", "defghi", "x"].iter().for_each(|value| secrets.add(value.as_bytes()));
        let mut value = json!({"abcdef": ["x abcdefghi YWJjZGVm", "password=1"]});
        secrets.hide_in(&mut value);
        assert_eq!(value, json!({MARK: [format!("x {MARK} {MARK}"), "password=1"]}));
    }

    proptest! {
        #[test]
        fn no_text_lets_a_secret_through(
            parts in prop::collection::vec(prop::sample::select(vec![
                "token", "--token", "=", ":", " ", "\"", "'", "\\", "ñ", "://", "@", "-u", "Bearer",
                "-----BEGIN", "PRIVATE KEY", "-----END", "cookie", "sk-", "\n", "wörd1",
            ]), 0..24)
        ) {
            let mut secrets = Secrets::default();
            secrets.add("wörd1".as_bytes());
            let mut value = Value::from(parts.concat());
            secrets.redact(&mut value);
            prop_assert!(!value.to_string().contains("wörd1"));
        }
    }
}
