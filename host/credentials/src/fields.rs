//! Fields such as `password = …`, in whatever syntax a file of settings has.
//!
//! The text is ASCII, so any offset in it is a character's.

use std::ops::Range;

use super::lists::{LISTS, has};

/// The quotes that can stand around a name or a value, longest first. JSON within a string of
/// JSON has the escaped one.
const QUOTES: [&str; 5] = ["\"\"\"", "'''", "\\\"", "\"", "'"];

/// Whether a field of this name holds a credential.
pub fn is_credential(name: &str) -> bool {
    let lists = &LISTS.fields;
    let (before, last) = last_word(name);
    let ends_in = |ending: &String| {
        let start = last.len().checked_sub(ending.len());
        start.is_some_and(|start| last[start..].eq_ignore_ascii_case(ending))
    };
    let is_phrase = |phrase: &String| {
        phrase.split_once(' ').is_some_and(|(first, second)| {
            last.eq_ignore_ascii_case(second) && last_word(before).1.eq_ignore_ascii_case(first)
        })
    };
    // Variables often end in what they are for, as `TOKEN_GITHUB` does.
    let is_variable_one = || {
        has(&lists.variable_words, last.as_bytes())
            || name.ends_with("PASS")
            || name.split('_').any(|word| has(&lists.endings, word.as_bytes()))
    };
    lists.endings.iter().any(ends_in)
        || (has(&lists.words, last.as_bytes()) && name != "PWD")
        || (is_variable(name) && is_variable_one())
        || lists.phrases.iter().any(is_phrase)
        || is_bundlers_login(name)
}

/// Whether `name` is written as the names of environment variables are.
pub fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
}

/// Bundler keeps a registry's login under the host's name, as in `BUNDLE_GEMS__A__TEST`.
fn is_bundlers_login(name: &str) -> bool {
    let section = name.strip_prefix("BUNDLE_").and_then(|rest| rest.split_once("__"));
    section.is_some_and(|(first, _)| !["BUILD", "GEM", "LOCAL", "MIRROR"].contains(&first))
}

/// What comes before the last word of `name`, and that word. A capital may start a word.
fn last_word(name: &str) -> (&str, &str) {
    let name = name.trim_end_matches(|c: char| !c.is_ascii_alphabetic());
    let start = match name.trim_end_matches(|c: char| c.is_ascii_lowercase()) {
        rest if rest.len() == name.len() => name.trim_end_matches(char::is_uppercase).len(),
        rest => rest.len() - usize::from(rest.ends_with(char::is_uppercase)),
    };
    name.split_at(start)
}

/// A name in a text, which may be a field's.
pub struct Field<'a> {
    pub text: &'a str,
    pub name: Range<usize>,
    /// Whether it stands between double quotes.
    pub is_in_string: bool,
}

impl Field<'_> {
    /// The value that follows the name, without its quotes. It may be empty.
    pub fn value(&self) -> Option<Range<usize>> {
        let (text, before) = (self.text, &self.text[..self.name.start]);
        let (name, after) = (&text[self.name.clone()], &text[self.name.end..]);
        if before.ends_with('<') && after.starts_with('>') {
            return Some(self.name.end + 1..self.name.end + after.find("</")?);
        }
        let closing = QUOTES.iter().find(|quote| after.starts_with(**quote)).copied();
        let is_in_string = self.is_in_string && closing != Some("\"");
        let start = self.after_sign(name, closing)?;
        if let Some(quote) = QUOTES.iter().find(|quote| text[start..].starts_with(**quote)) {
            // In `"--token="`, the quote ends the string around the name.
            return (!is_in_string || !quote.starts_with('"'))
                .then(|| self.quoted(start + quote.len(), quote, is_in_string));
        }
        // JSON's numbers and tables are no credentials, and it has no other bare values.
        let is_json = closing.is_some_and(|quote| quote != "'")
            && after.trim_start_matches(['\\', '"']).starts_with(':');
        if is_json && !text[start..].starts_with(char::is_alphabetic) {
            return None;
        }
        let is_one_word = name.starts_with('-') || before.ends_with(['?', '&']);
        let end = self.until(start, |c| {
            matches!(c, '\n' | '\r')
                || (is_in_string && c == '"')
                || (is_json && matches!(c, ',' | '}'))
                || (is_one_word && matches!(c, ' ' | '&' | '"' | '\''))
        });
        let value = &text[start..end];
        Some(match value.trim_end() {
            _ if is_in_string => start..start + value.trim_end_matches('\\').len(),
            "|" | "|-" | ">" | ">-" => start..self.end_of_block(end),
            line if line.ends_with('\\') => start..self.end_of_continued(end),
            _ => start..end,
        })
    }

    /// Where the value starts, if what follows the name and its `closing` quote gives it one.
    fn after_sign(&self, name: &str, closing: Option<&str>) -> Option<usize> {
        let end = self.name.end + closing.map_or(0, str::len);
        let end = end + usize::from(self.text[end..].starts_with(']'));
        let sign = self.until(end, |c| c != ' ' && c != '\t');
        let opening = self.text[..self.name.start].trim_end_matches(['\'', '"']).trim_end();
        let is_listed = name.starts_with('-') || opening.ends_with("define(");
        let length = match &self.text.as_bytes()[sign..] {
            [b':', b':', ..] | [b'=', b'=', b' ', ..] | [b':', b'/', b'/', ..] => return None,
            [b'=', b'>', ..] | [b':', b'=', ..] => 2,
            [b'=' | b':', ..] => 1,
            // A flag in a list of arguments, or PHP's `define`.
            [b',', ..] if closing.is_some() && is_listed => 1,
            // An attribute of XML, or a setting of Yarn 1.
            [b'v', b'a', b'l', b'u', b'e', b'=', ..] if closing.is_some() => 6,
            [b'"', ..] if closing.is_some() && sign > end => 0,
            [first, ..] if name.starts_with("--") && sign > end && *first != b'-' => 0,
            _ => return None,
        };
        let start = self.until(sign + length, |c| c != ' ' && c != '\t');
        let next = self.until(start, |c| !c.is_whitespace());
        Some(if closing.is_some() && self.text[next..].starts_with('"') { next } else { start })
    }

    /// What lies between `start` and the next `quote`. A quote that is never closed ends with the text.
    fn quoted(&self, start: usize, quote: &str, is_in_string: bool) -> Range<usize> {
        let (bytes, mut at) = (self.text.as_bytes(), start);
        while at < bytes.len()
            && !bytes[at..].starts_with(quote.as_bytes())
            && !(is_in_string && bytes[at] == b'"')
        {
            at += if bytes[at] == b'\\' && (quote != "'" || is_in_string) { 2 } else { 1 };
        }
        start..at.min(bytes.len())
    }

    /// The end of the lines after `from` that are deeper than the name's, as a block of YAML is.
    fn end_of_block(&self, from: usize) -> usize {
        let depth = |line: &str| line.len() - line.trim_start().len();
        let own = depth(self.text[..self.name.end].rsplit('\n').next().unwrap_or_default());
        let lines = self.text[from..].split('\n').skip(1);
        let deeper = lines.take_while(|line| depth(line) > own || line.trim().is_empty());
        self.until(from, |c| c == '\n') + deeper.map(|line| line.len() + 1).sum::<usize>()
    }

    /// The end of the last line that a backslash joins to the one that ends at `end`.
    fn end_of_continued(&self, mut end: usize) -> usize {
        while end < self.text.len() && self.text[..end].trim_end_matches('\r').ends_with('\\') {
            end = self.until(end + 1, |c| c == '\n');
        }
        end
    }

    fn until(&self, from: usize, stops: impl Fn(char) -> bool) -> usize {
        self.text[from..].find(stops).map_or(self.text.len(), |at| from + at)
    }
}

/// Whether `value` is to be replaced by the credential, as `${TOKEN}` is.
pub fn is_placeholder(value: &str) -> bool {
    let pairs = [("{", "}"), ("[", "]"), ("<", ">"), ("`", "`"), ("%(", ")s")];
    let is_between =
        |(open, close): &(&str, &str)| value.starts_with(open) && value.ends_with(close);
    ["${", "$(", "op://"].iter().any(|start| value.starts_with(start))
        || (pairs.iter().any(is_between) && !value.starts_with("<![CDATA["))
        || value.strip_prefix('$').is_some_and(is_variable)
}

/// Whether `value` only says where the credential is, or is a switch or a count.
pub fn is_reference(value: &str) -> bool {
    const SWITCHES: [&str; 8] = ["true", "false", "null", "none", "yes", "no", "on", "off"];
    let value = value.trim().trim_end_matches([',', ';']);
    let schemes = ["Bearer ", "Basic ", "Token ", "token "];
    let value = schemes.iter().find_map(|scheme| value.strip_prefix(scheme)).unwrap_or(value);
    let callee = value.split(['(', '[']).next().unwrap_or_default();
    let is_call = callee.len() < value.len()
        && callee.chars().all(|c| c.is_ascii_alphabetic() || "_.:".contains(c))
        && value.ends_with([')', ']']);
    let is_file = value
        .rsplit_once('/')
        .and_then(|(_, name)| name.rsplit_once('.'))
        .is_some_and(|(_, end)| end.len() <= 4 && !value.contains([':', ' ']));
    // A URL's own login and tokens are found as any URL's are.
    let is_place = ["./", "../", "~/", "$HOME/", "$PWD/", "http://", "https://"]
        .iter()
        .any(|it| value.starts_with(it));
    !value.contains(char::is_alphanumeric)
        || is_placeholder(value)
        || SWITCHES.iter().any(|word| value.eq_ignore_ascii_case(word))
        || (value.len() <= 4 && value.bytes().all(|byte| byte.is_ascii_digit()))
        || is_call
        || is_file
        || is_place
}
