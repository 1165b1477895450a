//! Tells by its name what a file in a git folder is.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// What a file in a git folder is to an undo.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// Anything in the object store or LFS's store, folders too. Later commits may need it. The
    /// shared half of a split index counts, as a later index may need it.
    Object,
    /// An index.
    Index,
    /// A reflog, also that of the stash.
    Log,
    /// HEAD, a loose ref or packed-refs. So is a file of a reftable, which no merge may touch.
    Ref,
    /// What git rewrites in passing and can do without: FETCH_HEAD, ORIG_HEAD, COMMIT_EDITMSG,
    /// AUTO_MERGE, gc.log, gc.pid, info/refs, locks, and the like.
    Scratch,
    /// Anything else, such as the configuration, a hook or the state of a rebase.
    Other,
}

const SCRATCH: &[&str] = &[
    "ADD_EDIT.patch",
    "AUTO_MERGE",
    "COMMIT_EDITMSG",
    "EDIT_DESCRIPTION",
    "FETCH_HEAD",
    "NOTES_EDITMSG",
    "ORIG_HEAD",
    "TAG_EDITMSG",
    "fsmonitor--daemon",
    "fsmonitor--daemon.ipc",
    "gc.log",
    "gc.pid",
    "gitk.cache",
    "packed-refs.new",
];
/// The other files that are commonly at the top of a git folder.
const FILES: &[&str] = &[
    "CHERRY_PICK_HEAD",
    "HEAD",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "REBASE_HEAD",
    "REVERT_HEAD",
    "config",
    "config.worktree",
    "description",
    "index",
    "packed-refs",
    "shallow",
];
/// The folders that git makes at the top of a git folder.
const FOLDERS: &[&str] = &[
    "branches",
    "hooks",
    "info",
    "lfs",
    "logs",
    "modules",
    "objects",
    "rebase-apply",
    "rebase-merge",
    "refs",
    "reftable",
    "rr-cache",
    "sequencer",
    "worktrees",
];

/// By name alone. `path` starts at the workspace. Returns the git folder that it lies in (a `.git`,
/// or `.git/modules/NAME…` or `.git/worktrees/NAME` within one, whichever is innermost) and its
/// part. None if it is beneath no `.git` folder, as `.git` itself is. `.bare` counts as one, being
/// the usual name where every work tree is a linked one.
///
/// A submodule's name may have slashes. Where a path can be read in two ways, as
/// `modules/a/logs/HEAD` can, the shorter name counts.
pub fn part_of(path: &Path) -> Option<(&Path, Part)> {
    let names: Vec<&[u8]> = path.iter().map(OsStrExt::as_bytes).collect();
    let dot_git =
        names.split_last()?.1.iter().rposition(|name| is_among(name, &[".git", ".bare"]))?;
    let mut inner = &names[dot_git + 1..];
    loop {
        inner = match inner {
            [b"worktrees", _, _, ..] => &inner[2..],
            [b"modules", _, _, ..] => {
                let mut ends = (2..inner.len()).map(|at| &inner[at..]);
                ends.find(|end| starts_at_the_top(end))?
            }
            _ => return Some((path.ancestors().nth(inner.len())?, part(inner))),
        };
    }
}

/// Returns the path of the stash's ref, if `path` is that of its log.
pub fn stash_of_log(path: &Path) -> Option<PathBuf> {
    let (folder, _) = part_of(path).filter(|_| path.ends_with("logs/refs/stash"))?;
    Some(folder.join("refs/stash"))
}

/// Whether `names` is a path from the top of a git folder, and does not start with the rest of a
/// submodule's name.
fn starts_at_the_top(names: &[&[u8]]) -> bool {
    match names {
        [b"objects", b"info", b"exclude" | b"refs" | b"attributes" | b"sparse-checkout"] => false,
        [] | [_] => true,
        [b"objects", b"info", ..]
        | [b"logs", b"HEAD" | b"HEAD.lock" | b"refs", ..]
        | [b"info", b"refs"]
        | [b"lfs", b"objects" | b"logs", ..]
        | [b"modules" | b"worktrees", _, _, ..] => true,
        [first, second, ..] => {
            let second = second.strip_suffix(b".lock").unwrap_or(second);
            is_among(first, FOLDERS)
                && !second.starts_with(b"sharedindex.")
                && ![FOLDERS, FILES, SCRATCH].iter().any(|list| is_among(second, list))
        }
    }
}

/// `names` starts at the top of a git folder.
fn part(names: &[&[u8]]) -> Part {
    match names {
        [b"objects" | b"lfs", ..] => Part::Object,
        [last] | [b"refs" | b"logs" | b"reftable", .., last] if last.ends_with(b".lock") => {
            Part::Scratch
        }
        [name] if name.starts_with(b"sharedindex.") => Part::Object,
        [b"index"] => Part::Index,
        [b"logs", _, ..] => Part::Log,
        [b"HEAD" | b"packed-refs"] | [b"refs" | b"reftable", _, ..] => Part::Ref,
        [b"info", b"refs"] => Part::Scratch,
        [name, ..] if is_among(name, SCRATCH) => Part::Scratch,
        _ => Part::Other,
    }
}

fn is_among(name: &[u8], list: &[&str]) -> bool {
    list.iter().any(|it| it.as_bytes() == name)
}
