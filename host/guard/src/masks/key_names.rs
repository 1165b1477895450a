//! Finds the names in a `.env` that a cell may be told.
//!
//! Loaders differ on where a value ends, so a line that looks like `NAME=value` may be a part of the
//! value above it. A name is told only where no loader would read it so, and only if it reads as words.

use hotcell_credentials::token_start;
use hotcell_policy::parse_dotenv;

const MOST: usize = 100;
const LONGEST: usize = 64;
const LONGEST_WORD: usize = 15;

/// None are told of a file that is malformed.
pub fn of(content: &[u8]) -> Vec<String> {
    let text = hotcell_text::decode(content).unwrap_or_default();
    let mut names = Vec::new();
    for (name, value) in parse_dotenv(&text, "").unwrap_or_default() {
        // The padding at the end of base64 looks like an assignment.
        let is_assigned = !value.is_empty() && !value.starts_with('=');
        if is_assigned && reads_as_words(&name) && !names.contains(&name) {
            names.push(name);
        }
        if names.len() == MOST || may_go_on(&value) {
            break;
        }
    }
    names
}

/// Whether some loader could take the next line for more of `value`.
fn may_go_on(value: &str) -> bool {
    let count = |mark: char| value.matches(mark).count();
    ['`', '"', '\''].into_iter().any(|quote| count(quote) % 2 == 1)
        // One kind of mark can disarm another, so counting them tells nothing.
        || ['`', '"', '\'', '\\'].into_iter().filter(|&mark| count(mark) > 0).count() > 1
        || [('(', ')'), ('{', '}'), ('[', ']')].into_iter().any(|it| count(it.0) > count(it.1))
        || value.ends_with('\\')
        || value.contains("<<")
        || value.matches("-----BEGIN").count() > value.matches("-----END").count()
}

/// It is so for `S3_BUCKET` and `OAUTH2_URL`, and not for a token that was pasted in a name's place.
fn reads_as_words(name: &str) -> bool {
    let is_word = |word: &str| {
        let numbers = word.split(|it: char| !it.is_ascii_digit()).filter(|it| !it.is_empty());
        let numbers: Vec<_> = numbers.collect();
        word.len() <= LONGEST_WORD && matches!(numbers[..], [] | [_]) && numbers.concat().len() <= 3
    };
    let has_one_case = name == name.to_uppercase() || name == name.to_lowercase();
    name.len() <= LONGEST
        && has_one_case
        && name.split(['_', '.', '-']).all(is_word)
        && token_start(name).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_value_is_taken_for_a_name() {
        let cases = [
            ("export S3_URL=a\n# OLD=b\nport=1\nS3_URL=c\n", "S3_URL port"),
            ("A=\"x\nINNER=y\n\"\nB='x\nINNER=y'\nC=1", "A B C"),
            ("A=`x\nINNER=y\nINNER=z`\n", "A"),
            ("A=x\\\nINNER=y\n", "A"),
            ("A=`x\\`\nINNER=y\n", "A"),
            ("A={\nINNER=y}\n", "A"),
            ("A=-----BEGIN KEY-----\nINNER=y\n", "A"),
            ("A=first\nMZXQ====\nMZXR=\nB=1\n", "A B"),
            ("hunTer=1\nA1B2C3=1\nPIN_482913=1\nABCDEFGHIJKLMNOPQ=1\nB=1\n", "B"),
            ("A=\"x\nINNER=y\n", ""),
            ("A=1\nhunter2\n", ""),
        ];
        for (text, names) in cases {
            assert_eq!(of(text.as_bytes()).join(" "), names, "{text}");
        }
    }

    #[test]
    fn the_first_100_names_are_told() {
        let text: String = (0..101).map(|number| format!("KEY_{number}=1\n")).collect();
        assert_eq!(of(text.as_bytes()).last().unwrap(), "KEY_99");
    }
}
