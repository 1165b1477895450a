//! A command's bytes as text that a model can read.

use anstream::adapter::strip_str;

const ESCAPE: u8 = 0x1b;
/// An escape sequence that is still open after this many bytes is not waited for.
const LONGEST_ESCAPE: usize = 256;

/// Without escape sequences and control characters. What is not UTF-8, and NUL, become U+FFFD.
pub fn text(bytes: &[u8], from_terminal: bool) -> String {
    let lossy = String::from_utf8_lossy(bytes);
    let unwanted = |c: char| c.is_control() && !matches!(c, '\n' | '\t' | '\r');
    let mut text = String::with_capacity(lossy.len());
    // Line by line, so that a sequence which never ends swallows no more than its line.
    for line in lossy.split_inclusive('\n') {
        let body = line.strip_suffix('\n').unwrap_or(line);
        if body.contains(unwanted) {
            let body = body.replace('\0', "\u{fffd}");
            text.extend(strip_str(&body).flat_map(str::chars).filter(|&c| !unwanted(c)));
        } else {
            text.push_str(body);
        }
        if body.len() < line.len() {
            if from_terminal {
                text.truncate(text.trim_end_matches('\r').len());
            }
            text.push('\n');
        }
    }
    text
}

/// `bytes` without a character or an escape sequence that they end in the middle of.
pub fn whole_prefix(bytes: &[u8]) -> &[u8] {
    let recent = bytes.len().saturating_sub(LONGEST_ESCAPE);
    let last = bytes[recent..].iter().rposition(|&byte| byte == ESCAPE || byte == b'\n');
    if let Some(start) = last.map(|at| recent + at).filter(|&at| bytes[at] == ESCAPE) {
        // An open sequence swallows whatever comes next.
        let probe = String::from_utf8_lossy(&bytes[start..]) + "~";
        if strip_str(&probe).last().is_none_or(|text| !text.ends_with('~')) {
            return &bytes[..start];
        }
    }
    let recent = bytes.len().saturating_sub(3);
    let open = (recent..bytes.len()).find(|&at| {
        str::from_utf8(&bytes[at..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    });
    &bytes[..open.unwrap_or(bytes.len())]
}

/// `bytes` without the rest of a character that began before them.
pub fn whole_suffix(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count()..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_controls_go_and_text_stays() {
        let noisy = "\x1b[1;31mñ\x1b[0m\t\x1b]0;title\x07b\x07\u{9b}\r\n";
        assert_eq!(text(noisy.as_bytes(), false), "ñ\tb\r\n");
        assert_eq!(text(noisy.as_bytes(), true), "ñ\tb\n");
        assert_eq!(text(b"a\0\xffb", false), "a\u{fffd}\u{fffd}b");
        assert_eq!(text(b"a\x1b]endless\nBROKEN", false), "a\nBROKEN");
    }

    #[test]
    fn only_what_is_unfinished_is_held_back() {
        assert_eq!(whole_prefix(b"a\xf0\x9f\x98"), b"a");
        assert_eq!(whole_prefix(b"a\x1b[3"), b"a");
        assert_eq!(whole_prefix(b"a\x1b"), b"a");
        for whole in [&b"a\x1b[3m"[..], b"\x1b[3mb", "ñ".as_bytes(), b"\xff", b"\x1b]x\n", b""] {
            assert_eq!(whole_prefix(whole), whole);
        }
    }
}
