//! Keeps the cell's git from storing the notice that stands in a private file's place.
//!
//! Git passes over such a file for its excludes, or for the size and the time in its index. Where it
//! reads one all the same, this filter gives it the version in the index, or fails if there is none.
//! The filter goes by the file's first bytes, so it also holds in a copy of the workspace, and leaves
//! other files of that name alone.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use hotcell_protocol::message::{Cover, Notice};

use crate::masks::Masks;

const NAME: &str = "hotcell-private";

/// The filter's definition, for git's configuration.
pub fn settings() -> String {
    let (mark, length) = (Notice::MARK, Notice::MARK.len());
    // A tracked file's notice may be cut short.
    let start = format!(r#"$(head -c {length} <%f | tr '\n\0' xx)"#);
    let is_notice = format!(r#"test -s %f && case '{mark}' in "{start}"*) ;; *) false ;; esac"#);
    let refuse = "echo hotcell: %f is private, so git cannot store it. If it was added, run git reset -- %f >&2; false";
    // After `git add -N` the index has an empty version, which nobody stored.
    let has_version = r#"test "$(git cat-file -s :0:%f)" -gt 0 || git cat-file -e HEAD:%f || ! git --literal-pathspecs diff --cached --quiet -- %f"#;
    let stored =
        format!("{{ {has_version} && git cat-file blob :0:%f; }} 2>/dev/null || {{ {refuse}; }}");
    let clean = format!("if {is_notice}; then {stored}; else cat; fi");
    let clean = clean.replace('\\', r"\\").replace('"', r#"\""#);
    format!("[filter \"{NAME}\"]\n\tclean = \"{clean}\"\n\tsmudge = cat\n\trequired = true\n")
}

/// The lines of git's attributes that apply the filter to each name which has a notice.
pub fn attributes(masks: &Masks) -> Vec<u8> {
    let noticed = masks.hidden().iter().filter(|(_, mask)| matches!(mask.cover, Cover::Notice(_)));
    let names: BTreeSet<_> = noticed.filter_map(|(path, _)| path.file_name()).collect();
    let plain = |&byte: &u8| match byte {
        b'.' | b'_' | b'-' => byte,
        _ if byte.is_ascii_alphanumeric() => byte,
        _ => b'?',
    };
    let ending = format!(" filter={NAME}");
    let line = |name: &OsStr| {
        [b"\n".to_vec(), name.as_bytes().iter().map(plain).collect(), ending.clone().into()]
            .concat()
    };
    names.into_iter().flat_map(line).collect()
}
