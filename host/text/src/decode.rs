//! Turns the bytes of a file that a person saved into text.

use std::path::Path;
use std::{error, fmt, io};

use encoding_rs::UTF_8;

/// Why [`decode`] refused a file. The message quotes none of the file, which may hold a secret,
/// and the caller puts the file's name before it.
#[derive(Debug)]
pub struct NotText {
    line: usize,
    fault: &'static str,
}

/// Decodes UTF-8, or what a byte-order mark names, and gives the text with LF for line ends.
///
/// A NUL and a CR without an LF are refused. They are valid UTF-8, but a parser would take a file
/// of them for other text than its author sees.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n");
    let fault = |(at, character)| match character {
        char::REPLACEMENT_CHARACTER if is_malformed => Some((at, "is not UTF-8")),
        '\0' => Some((at, "has a NUL character, so it is not UTF-8 text")),
        '\r' => Some((at, "ends in a carriage return alone")),
        _ => None,
    };
    match text.char_indices().find_map(fault) {
        Some((at, fault)) => Err(NotText { line: text[..at].split('\n').count(), fault }),
        None => Ok(text),
    }
}

/// Reads another program's file, which hotcell only searches and so never refuses. A byte that is
/// not UTF-8 spoils only the word that it is in.
pub fn read_lossy(file: impl AsRef<Path>) -> io::Result<String> {
    hotcell_fs::read_following(file.as_ref()).map(|bytes| UTF_8.decode(&bytes).0.into_owned())
}

impl fmt::Display for NotText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { line, fault } = self;
        write!(f, "line {line} {fault}\nSave the file as UTF-8, with LF or CRLF line ends.")
    }
}

impl error::Error for NotText {}

#[cfg(test)]
mod tests {
    use super::*;

    const SAVED: &str = "\u{feff}a = \"ñ\u{fffd}\"\r\nb = 1\r\n";

    fn utf16(unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        SAVED.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn windows_encodings_decode_alike() {
        let (little, big) = (utf16(u16::to_le_bytes), utf16(u16::to_be_bytes));
        for bytes in [SAVED.as_bytes(), &SAVED.as_bytes()[3..], &little, &big] {
            assert_eq!(decode(bytes).unwrap(), "a = \"ñ\u{fffd}\"\nb = 1\n");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused_with_its_line_and_the_remedy() {
        let (little, big) = (utf16(u16::to_le_bytes), utf16(u16::to_be_bytes));
        for (bytes, cause) in [
            (&b"a = 1\n# \xe9\n"[..], "line 2 is not UTF-8"),
            (&little[..7], "line 1 is not UTF-8"),
            (&little[2..], "line 1 has a NUL"),
            (&big[2..], "line 1 has a NUL"),
            (b"# note\rA=1\r", "line 1 ends in a carriage return"),
            (b"A=1\r\n# note\rB=2\n", "line 2 ends in a carriage return"),
        ] {
            let error = decode(bytes).unwrap_err().to_string();
            assert!(error.starts_with(cause), "{error}");
            assert!(error.ends_with("\nSave the file as UTF-8, with LF or CRLF line ends."));
        }
    }
}
