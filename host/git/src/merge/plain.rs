//! The part of git's syntax that every version of git reads as [`crate::config::parse`] does.

/// Whether each line of `text` is empty, a comment, a header or one whole setting, in the forms
/// that git itself writes. `text` must have been parsed.
pub fn is_plain(text: &[u8]) -> bool {
    let mut in_section = false;
    text.split(|&byte| byte == b'\n').all(|line| {
        if line.iter().any(|&byte| byte.is_ascii_control() && byte != b'\t') {
            return false;
        }
        match line.trim_ascii() {
            [b'[', header @ ..] => {
                in_section = true;
                after_header(header).is_some_and(is_blank)
            }
            line => is_blank(line) || (in_section && is_setting(line)),
        }
    })
}

/// Whether this may be the name of a section or of a key.
pub fn is_name(name: &[u8]) -> bool {
    !name.is_empty() && after_name(name).is_empty()
}

fn after_name(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'-').count()..]
}

fn is_blank(text: &[u8]) -> bool {
    matches!(text.trim_ascii_start(), [] | [b'#' | b';', ..])
}

fn after_header(header: &[u8]) -> Option<&[u8]> {
    let mut rest = Some(after_name(header)).filter(|rest| rest.len() < header.len())?;
    if let Some(subsection) = rest.strip_prefix(b" \"") {
        rest = subsection;
        while !rest.starts_with(b"\"") {
            rest = match rest {
                [b'\\', b'\\' | b'"', rest @ ..] => rest,
                [] | [b'\\', ..] => return None,
                [_, rest @ ..] => rest,
            };
        }
        rest = &rest[1..];
    }
    rest.strip_prefix(b"]")
}

fn is_setting(line: &[u8]) -> bool {
    let mut rest = match after_name(line).trim_ascii_start() {
        [] => return true,
        [b'=', value @ ..] => value.trim_ascii_start(),
        _ => return false,
    };
    let mut is_quoted = false;
    while !rest.is_empty() && (is_quoted || !matches!(rest[0], b'#' | b';')) {
        rest = match rest {
            [b'\\', b'\\' | b'"' | b'n' | b't', rest @ ..] => rest,
            [b'\\', ..] => return false,
            // Before 2.45, git made a space of a tab within a value.
            [b'\t', ..] if !is_quoted => return is_blank(rest),
            _ => {
                is_quoted ^= rest[0] == b'"';
                &rest[1..]
            }
        };
    }
    !is_quoted
}
