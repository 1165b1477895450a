//! Words what work did that has another result in a cell than outside: it read the notice in a
//! private file's place, or wrote where the host will not find it.

use std::path::{Component, Path};

use hotcell_protocol::message::{ChangeKind, FileOp, FileReply, Remark, RemarkKind, Surroundings};
use hotcell_text::escaped_path;

use super::Cell;

/// The hands may send any path.
const LONGEST_PATH: usize = 4096;
const MOST_NOTES: usize = 3;
const MOST_ROWS: usize = 64;

const CLIENTS_SANDBOX: &str = "The sandbox that your client asked for, and not the cell's policy,";

const WAY_ON: &str = "Keep what the person is to have in the workspace, or ask for the folder with \
    `sandbox_request`, or a person can share it with `hotcell grant`.";

impl Cell {
    /// The note for what the hands saw a command do.
    pub(crate) fn explain_remark(&self, Remark { kind, path }: &Remark) -> Option<String> {
        let path = Some(path.as_path()).filter(|it| it.as_os_str().len() <= LONGEST_PATH)?;
        let name = escaped_path(path.strip_prefix(&self.places.workspace).unwrap_or(path));
        let read_by = |reader| self.walls.consult(|guard| guard.explain_notice(path, reader));
        let mut note = match kind {
            RemarkKind::ReadNotice => read_by("the command")?,
            RemarkKind::MayHaveReadNotice => read_by("this command or another that ran beside it")?,
            RemarkKind::Skipped => format!(
                "{name} is private or read-only in the cell, so it was left as it is, and what the \
                 command put in its place was dropped."
            ),
            RemarkKind::Strayed => self.explain_stray(path)?,
            RemarkKind::Fenced => format!("{CLIENTS_SANDBOX} kept the command from {name}."),
            RemarkKind::KeptOffline => format!("{CLIENTS_SANDBOX} allows the command no network."),
            RemarkKind::WorkTreeRefused => format!(
                "A git worktree at {name} was refused, because only the cell would have that folder, \
                 while the repository on the host would list it. Put it in the workspace, as with \
                 `git worktree add .worktrees/NAME BRANCH`; a new branch that git made for it is \
                 still there. For a scratch checkout, use `git clone . /tmp/NAME`."
            ),
        };
        self.secrets.redact_text(&mut note);
        Some(note)
    }

    /// Notes for the files that a file tool wrote where the host will not find them.
    pub(crate) fn explain_written(&self, reply: &FileReply, climbed: bool) -> Vec<String> {
        let written = match reply {
            FileReply::Written(path) | FileReply::Edited { path, .. } => vec![path],
            FileReply::Patched { changes, .. } => {
                let kept = changes.iter().filter(|it| it.kind != ChangeKind::Deleted);
                kept.map(|it| &it.path).collect()
            }
            _ => return Vec::new(),
        };
        let around = self.surroundings();
        let strays = written.iter().map(|it| it.as_path()).filter(|path| {
            path.as_os_str().len() <= LONGEST_PATH && around.stray(path, climbed).is_some()
        });
        strays.filter_map(|path| self.explain_stray(path)).take(MOST_NOTES).collect()
    }

    /// A note for a command that could not write beside the workspace, as its `output` tells.
    pub(crate) fn explain_failed_write(&self, cwd: &Path, output: &[u8]) -> Option<String> {
        let (output, around) = (String::from_utf8_lossy(output), self.surroundings());
        let says = |row: &str, signs: [&str; 2]| signs.iter().any(|sign| row.contains(sign));
        let is_of_a_write = |row: &&str| says(row, ["ead-only file system", "cannot create"]);
        let path = output.lines().filter(is_of_a_write).take(MOST_ROWS).find_map(|row| {
            let words = row.split(|it: char| it.is_whitespace() || "'\"‘’`:".contains(it));
            let mut named = words.filter(|it| it.starts_with("../") || it.starts_with('/'));
            // Other words of the row may name the program.
            let path = hotcell_fs::without_dots(
                &cwd.join(named.next_back().filter(|it| it.len() <= LONGEST_PATH)?),
            );
            // A space in the workspace's own path cuts that short.
            let workspace = self.places.workspace.to_string_lossy();
            let is_cut =
                row.contains(&*workspace) && workspace.starts_with(&*path.to_string_lossy());
            let is_stray = !is_cut && around.stray(&path, false).is_some();
            (is_stray && !self.has_from_host(&path)).then_some(path)
        })?;
        let name = escaped_path(&path);
        Some(format!(
            "{name} is outside the workspace, where the cell does not have the host's folders. {WAY_ON}"
        ))
    }

    fn explain_stray(&self, path: &Path) -> Option<String> {
        (!self.has_from_host(path)).then(|| {
            format!(
                "{} is outside the workspace, so it is the cell's alone: the host has nothing of it \
                 at that path. {WAY_ON}",
                escaped_path(path)
            )
        })
    }

    fn has_from_host(&self, path: &Path) -> bool {
        self.walls.consult(|guard| guard.shown_at(path)).is_some()
    }

    /// Its git folders are among the trees that it has from the host.
    fn surroundings(&self) -> Surroundings {
        hotcell_backend::surroundings(&self.places, &[])
    }
}

/// Whether `op` names its file by way of `..`.
pub fn climbs(op: &FileOp) -> bool {
    match op {
        FileOp::Write { path, .. } | FileOp::Edit { path, .. } => {
            path.as_path().components().any(|part| part == Component::ParentDir)
        }
        FileOp::Patch { patch, .. } => {
            let is_heading = |line: &&[u8]| line.starts_with(b"*** ") || line.starts_with(b"+++ ");
            let mut headings = patch.split(|&byte| byte == b'\n').filter(is_heading);
            headings.any(|line| line.windows(3).any(|it| it == b"../"))
        }
        _ => false,
    }
}
