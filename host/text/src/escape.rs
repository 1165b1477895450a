//! Makes text from a cell or a workspace safe to show as hotcell's own.

use std::fmt::Write;
use std::path::Path;

/// Puts `text` on one line, with nothing that a terminal would obey or that reorders what is read.
pub fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || reorders(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// As [`escaped`], for a path. A byte that is not UTF-8 is shown as U+FFFD.
pub fn escaped_path(path: &Path) -> String {
    escaped(&path.to_string_lossy())
}

/// As [`escaped`], for a message that has several lines.
pub fn escaped_lines(text: &str) -> String {
    text.split('\n').map(escaped).collect::<Vec<_>>().join("\n")
}

/// Gives the same JSON value, with an escape for each character that a terminal would obey.
pub fn escaped_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        // Those below a space are escaped already, or are the layout's.
        if character > ' ' && character.is_control() || reorders(character) {
            let _ = write!(safe, "\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe
}

fn reorders(character: char) -> bool {
    matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Quotes `word` as one word of a shell command that a person may paste.
pub fn shell_word(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-./:@%+=,".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.to_owned()
    } else {
        format!("'{}'", escaped(word).replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_overrides_are_spelled_out() {
        assert_eq!(escaped("a\x1b[2J\n\u{9b}\u{202e}ñ"), r"a\u{1b}[2J\n\u{9b}\u{202e}ñ");
    }

    #[test]
    fn a_shell_word_stays_one_word() {
        assert_eq!(shell_word("src/a.rs"), "src/a.rs");
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
        assert_eq!(shell_word(""), "''");
    }
}
