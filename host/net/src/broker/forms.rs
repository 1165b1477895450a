//! The spellings in which a server or a program is likely to repeat a value.

use std::fmt::Write;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use hotcell_text::hex;

/// A shorter encoded form would turn up by chance, and spoil downloads.
const SHORTEST_ENCODED: usize = 8;
/// A line of a value that has several counts by itself from this length on.
const SHORTEST_LINE: usize = 16;

/// Byte strings to scrub, none of them empty. It has no `Debug`, so that no log can show them.
#[derive(Clone, Default)]
pub struct SecretForms(Arc<Vec<Vec<u8>>>);

impl SecretForms {
    /// Collects each value as it is, and as hex, base64, a URL, JSON and HTML would spell it.
    pub fn of<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self::default().and(values.into_iter().flat_map(spellings))
    }

    /// Adds exactly these byte strings, and no other spelling of them.
    pub fn and(&self, more: impl IntoIterator<Item = Vec<u8>>) -> Self {
        let mut more = more.into_iter().filter(|form| !form.is_empty()).peekable();
        if more.peek().is_none() {
            return self.clone();
        }
        let mut all: Vec<_> = self.0.iter().cloned().chain(more).collect();
        all.sort_unstable();
        all.dedup();
        Self(Arc::new(all))
    }

    /// Whether there is nothing to scrub.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Lists the byte strings.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(Vec::as_slice)
    }
}

fn spellings(value: &[u8]) -> Vec<Vec<u8>> {
    let mut encoded = vec![hex(value), hex(value).to_ascii_uppercase()];
    encoded.extend(within_base64(value));
    // As notes and the record have it, if a slip of quoting makes a host's name of it.
    encoded.extend(str::from_utf8(value).map(str::to_ascii_lowercase));
    encoded.retain(|form| form.len() >= SHORTEST_ENCODED);
    encoded.extend(in_urls(value));
    if let Ok(text) = str::from_utf8(value) {
        encoded.extend(in_json(text));
        encoded.extend(in_html(text));
        // As a terminal shows it.
        encoded.push(text.replace('\n', "\r\n"));
        let lines = text.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE);
        encoded.extend(lines.map(str::to_owned));
    }
    encoded.into_iter().map(String::into_bytes).chain([value.to_vec()]).collect()
}

/// The characters that depend on the value alone, wherever it lies in what was encoded.
fn within_base64(value: &[u8]) -> Vec<String> {
    let mut forms = Vec::new();
    for shift in 0..3 {
        let shifted = [&[0; 2][..shift], value].concat();
        let own = (shift * 8).div_ceil(6)..shifted.len() * 8 / 6;
        for encoded in [STANDARD_NO_PAD.encode(&shifted), URL_SAFE_NO_PAD.encode(&shifted)] {
            forms.extend(encoded.get(own.clone()).map(str::to_owned));
        }
    }
    forms
}

fn in_urls(value: &[u8]) -> Vec<String> {
    let encode = |kept: &[u8], upper: bool| {
        value.iter().fold(String::new(), |mut text, &byte| {
            let _ = match byte {
                _ if byte.is_ascii_alphanumeric() || kept.contains(&byte) => {
                    text.write_char(byte.into())
                }
                _ if upper => write!(text, "%{byte:02X}"),
                _ => write!(text, "%{byte:02x}"),
            };
            text
        })
    };
    // Encoders differ in what they leave alone.
    let habits: [&[u8]; 4] = [b"-._~", b"-._~/", b"-._~!*'()", b"-._*"];
    let forms = habits.into_iter().flat_map(|kept| [encode(kept, true), encode(kept, false)]);
    forms.flat_map(|form| [form.replace("%20", "+"), form]).collect()
}

fn in_json(text: &str) -> Vec<String> {
    let quoted = serde_json::Value::from(text).to_string();
    let plain = &quoted[1..quoted.len() - 1];
    let escaping = |also: &str, beyond_ascii: bool| {
        plain.chars().fold(String::new(), |mut text, character| {
            if also.contains(character) || (beyond_ascii && !character.is_ascii()) {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    let _ = write!(text, "\\u{unit:04x}");
                }
            } else {
                text.push(character);
            }
            text
        })
    };
    vec![
        plain.to_owned(),
        plain.replace('/', "\\/"),
        escaping("", true),
        escaping("<>&", false),
        escaping("<>&='", false),
    ]
}

fn in_html(text: &str) -> Vec<String> {
    let markup = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let quotes = [("\"", "'"), ("&quot;", "&#39;"), ("&quot;", "&#x27;"), ("&#34;", "&#39;")];
    quotes.map(|(double, single)| markup.replace('"', double).replace('\'', single)).into()
}
