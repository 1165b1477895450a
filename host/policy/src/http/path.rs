//! The one spelling of a URL's path, in which it is both judged and sent.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;

/// Normalises `path` as RFC 3986 does, and drops empty segments. It refuses a path that servers
/// disagree about, with an error that completes the sentence "The path …".
pub fn normal_path(path: &str) -> Result<String> {
    ensure!(path.starts_with('/'), "does not start with /");
    let escaped = with_normal_escapes(path)?;
    check_decoded(&escaped)?;
    let mut normal = String::new();
    for segment in escaped.split('/').filter(|segment| !matches!(*segment, "" | ".")) {
        normal.extend(["/", segment]);
    }
    if escaped.ends_with('/') || escaped.ends_with("/.") {
        normal.push('/');
    }
    Ok(normal)
}

/// An escaped separator, such as `%2F` or `%3B`, can mean something else than the plain one, so
/// only letters, digits and `-._~` lose their escapes.
fn with_normal_escapes(path: &str) -> Result<String> {
    let (mut normal, mut rest) = (String::new(), path.as_bytes());
    while let Some((&first, after)) = rest.split_first() {
        let (byte, is_separator) = match first {
            b'%' => (escape(after).context("has a % without two hexadecimal digits")?, false),
            _ => (first, b"/!$&'()*+,;=:@".contains(&first)),
        };
        rest = &after[if first == b'%' { 2 } else { 0 }..];
        if is_separator || byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            normal.push(byte.into());
        } else {
            write!(normal, "%{byte:02X}")?;
        }
    }
    Ok(normal)
}

fn escape(after_percent: &[u8]) -> Option<u8> {
    let [high, low] = after_percent.first_chunk()?.map(|digit| char::from(digit).to_digit(16));
    u8::try_from(high? * 16 + low?).ok()
}

/// Looks at the path as a server does that decodes it first.
fn check_decoded(path: &str) -> Result<()> {
    let decoded = percent_decode_str(path).decode_utf8().ok().context("is not UTF-8")?;
    ensure!(!decoded.contains('\\'), "has a backslash, which some servers take for a slash");
    ensure!(!decoded.contains(char::is_control), "has a control character");
    // Some servers normalise Unicode.
    let is_lookalike = |it: char| !it.is_ascii() && it.nfkd().any(|plain| "./\\%".contains(plain));
    ensure!(!decoded.contains(is_lookalike), "has a character that looks like a dot or a slash");
    let is_escape =
        |after: &str| escape(after.strip_prefix(['u', 'U']).unwrap_or(after).as_bytes()).is_some();
    ensure!(!decoded.split('%').skip(1).any(is_escape), "is percent-encoded twice");
    for segment in decoded.split('/') {
        // Some servers drop a segment's parameters, or its last dots and spaces.
        let name = segment.split([';', '?', '#']).next().unwrap_or_default().trim();
        let is_dots = name.trim_matches(['.', ' ']).is_empty();
        ensure!(!(is_dots && name.contains("..")), "has a .. segment");
        ensure!(!is_dots || matches!(segment, "" | "."), "has a segment without a name");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_has_one_spelling() {
        for (given, normal) in [
            ("/", "/"),
            ("//a/./b//", "/a/b/"),
            ("/a/%2e", "/a/"),
            ("/%72epos/%7e%2fx", "/repos/~%2Fx"),
            ("/é/%c3%a9/{a}", "/%C3%A9/%C3%A9/%7Ba%7D"),
            ("/compare/a...b/100%25;v=1", "/compare/a...b/100%25;v=1"),
        ] {
            assert_eq!(normal_path(given).unwrap(), normal);
            assert_eq!(normal_path(normal).unwrap(), normal);
        }
    }

    #[test]
    fn a_path_that_servers_disagree_about_is_refused() {
        for (path, why) in [
            ("*", "start with /"),
            ("/a/../b", ".. segment"),
            ("/a/%2E%2e", ".. segment"),
            ("/a/..;x/b", ".. segment"),
            ("/a/..%20/b", ".. segment"),
            ("/a/x%2F..%2Fb", ".. segment"),
            ("/a/%EF%B8%B0/b", "looks like a dot"),
            ("/a/;x/b", "without a name"),
            ("/a\\b", "backslash"),
            ("/a%5cb", "backslash"),
            ("/%252e", "twice"),
            ("/%25%32%66", "twice"),
            ("/%25u002e", "twice"),
            ("/%u002e", "two hexadecimal"),
            ("/%+1", "two hexadecimal"),
            ("/a%", "two hexadecimal"),
            ("/%c0%ae", "UTF-8"),
            ("/a%00", "control"),
            ("/．．/", "looks like"),
        ] {
            let error = normal_path(path).unwrap_err().to_string();
            assert!(error.contains(why), "{path}: {error}");
        }
    }
}
