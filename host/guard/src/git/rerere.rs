//! `MERGE_RR` lists the files whose conflicts are being resolved. The host's next commit copies each
//! of them into `rr-cache`, where a cell can read it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use super::resolve_without_symlinks;
use crate::masks::Masks;
use crate::pass::Pass;

pub const LIST: &str = "MERGE_RR";
const LARGEST: u64 = 16 << 20;

/// Takes `list` away unless it names only readable files of the work trees at `tops`. Git then
/// commits as ever, and records no resolution. Who wrote the list does not matter, as work can put a
/// symlink in the place of a file that it names.
pub fn check(list: &Path, tops: &[&Path], masks: &Masks, pass: &mut Pass) {
    let is_readable = |path: &Path| {
        let is_plain = |part| matches!(part, Component::Normal(name) if name != ".git");
        let is_open = |top: &&Path| {
            resolve_without_symlinks(&top.join(path)).is_some_and(|it| masks.hiding(&it).is_none())
        };
        // No mask says what is private in a work tree that the cell does not see.
        let is_private = |part| pass.state.search.rules.private(part, part != path).is_some();
        path.components().all(is_plain)
            && tops.iter().all(is_open)
            && !(tops.is_empty() && path.ancestors().any(is_private))
    };
    let is_harmless = hotcell_fs::read(list, LARGEST).is_ok_and(|content| {
        let records = content.split(|&byte| byte == 0);
        let mut paths = records.filter_map(|record| record.splitn(2, |&byte| byte == b'\t').nth(1));
        paths.all(|path| is_readable(Path::new(OsStr::from_bytes(path))))
    });
    if !is_harmless {
        let reason =
            "the host's git would copy a file that the cell may not read into the repository";
        pass.quarantine(list, reason);
    }
}
