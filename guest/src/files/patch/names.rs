//! Reads the paths in a diff's headers.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// A name that may be quoted as in C, or followed by a tab and a time.
pub fn name(field: &[u8]) -> PathBuf {
    match unquoted(field) {
        Some((name, _)) => path(&name),
        None => path(field.split(|&byte| byte == b'\t').next().unwrap_or_default()),
    }
}

/// The quoted string at the start of `text`, and what follows it.
fn unquoted(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let (mut name, mut rest) = (Vec::new(), text.strip_prefix(b"\"")?);
    loop {
        let (byte, after) = match rest {
            [b'"', after @ ..] => return Some((name, after)),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', after @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), after)
            }
            [b'\\', letter, after @ ..] => {
                let control = b"abtnvfr".iter().position(|known| known == letter);
                (control.map_or(*letter, |index| 7 + index as u8), after)
            }
            [byte, after @ ..] => (*byte, after),
            [] => return None,
        };
        name.push(byte);
        rest = after;
    }
}

/// The file that the two names after `diff --git` both mean, if they do mean one.
pub fn of_git_header(names: &[u8]) -> Option<PathBuf> {
    let (old, new) = match unquoted(names) {
        Some((old, rest)) => (path(&old), name(rest.trim_ascii())),
        // Names may hold spaces, but these two are equally long.
        None => {
            let (old, new) = names.split_at(names.len() / 2);
            (path(old), path(new.strip_prefix(b" ")?))
        }
    };
    if old == new { Some(new) } else { common_tail(&old, &new) }
}

/// What two paths share once each loses its first folder.
pub fn common_tail(old: &Path, new: &Path) -> Option<PathBuf> {
    let tail = |path: &Path| path.iter().skip(1).collect::<PathBuf>();
    Some(tail(new)).filter(|new| *new == tail(old) && !new.as_os_str().is_empty())
}

/// A diff's two names without `a/` and `b/`, if each that is there has its own.
pub fn without_prefixes(
    old: Option<PathBuf>,
    new: Option<PathBuf>,
) -> (Option<PathBuf>, Option<PathBuf>) {
    let strip = |path: &Option<PathBuf>, prefix| {
        path.as_ref().map(|path| path.strip_prefix(prefix).map(Path::to_owned)).transpose()
    };
    match (strip(&old, "a"), strip(&new, "b")) {
        (Ok(old), Ok(new)) => (old, new),
        _ => (old, new),
    }
}
