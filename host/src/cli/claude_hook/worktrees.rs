//! Has a cell make and remove Claude Code's worktrees.
//!
//! Claude Code obeys the settings of a worktree that it starts in, and a cell's commit can hold any
//! settings. The host's git would write them out. A cell's git meets the guard, which lets through
//! only the protected files that the person has vouched for.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hotcell_cell::{CheckpointMode, Status};
use hotcell_editors::claude::{WORKTREES, branches_from_head};
use hotcell_places::resolved;
use hotcell_protocol::message::Program;
use hotcell_session::{Exec, OwnCell, Principal, Settings};
use hotcell_text::{escaped, escaped_lines, escaped_path};
use tokio_util::sync::CancellationToken;

use crate::cli::options::CellOptions;
use crate::cli::{block_on, output};

/// Its arguments are the path, the branch, the start, and why the branch cannot be made, if so.
/// A branch that exists keeps its commits.
const MAKE: &str = r#"
git show-ref -q --verify "refs/heads/$2" && exec git worktree add -q "$1" "$2"
[ -z "$4" ] || { echo "$4" >&2; exit 1; }
start=$(git rev-parse -q --verify "$3") || start=HEAD
exec git worktree add -q --no-track -b "$2" "$1" "$start""#;

/// Its arguments are paths. Git itself keeps a worktree that has changed or new files.
const REMOVE: &str = r#"
for path; do
    branch=worktree-${path##*/}
    own=$(git -C "$path" rev-list -1 HEAD "$branch" --not --exclude="$branch" --branches --remotes) &&
        [ -z "$own" ] && git worktree remove "$path" && git branch -qD "$branch"
done; exit 0"#;

/// Gives the path of the worktree `name`, which is made unless it exists. The caller works in `cwd`.
pub fn make(cell: &CellOptions, name: &str, cwd: &Path) -> Result<PathBuf> {
    let places = cell.places()?;
    let name = folder_name(name)?;
    let path = places.workspace.join(WORKTREES).join(&name);
    ensure!(
        resolved(&path) == path,
        "a symlink leads elsewhere from {}\nRemove it, or choose another name.",
        escaped_path(&path)
    );
    if !hotcell_fs::exists(&path.join(".git")) {
        let branch = format!("worktree-{name}");
        let start = if branches_from_head(&places) { "HEAD" } else { "refs/remotes/origin/HEAD" };
        let cwd = Some(resolved(cwd)).filter(|cwd| cwd.starts_with(&places.workspace));
        let obstacle = unfetched(&name, &branch).unwrap_or_default();
        let arguments = [path.as_os_str(), branch.as_ref(), start.as_ref(), obstacle.as_ref()];
        in_a_cell(cell, cwd, MAKE, &arguments)?;
    }
    Ok(path)
}

/// For `claude -w '#7'` the hook gets only the name `pr-7`, and a cell has no login to fetch with.
fn unfetched(name: &str, branch: &str) -> Option<String> {
    let number: u32 = name.strip_prefix("pr-")?.parse().ok()?;
    Some(format!(
        "{name} stands for a pull request, which is not fetched here. Choose another name, or \
         first run: git fetch origin pull/{number}/head:{branch}"
    ))
}

/// Claude Code removes such worktrees only if it has made them itself.
pub fn remove_unused(cell: &CellOptions, transcript: &Path) -> Result<()> {
    let all = cell.places()?.workspace.join(WORKTREES);
    let subagents = fs::read_dir(transcript.with_extension("").join("subagents"));
    let names = subagents.into_iter().flatten().flatten().map(|entry| entry.path());
    let names = names.filter(|file| file.extension().is_some_and(|end| end == "jsonl"));
    let paths = names.filter_map(|file| Some(all.join(file.file_stem()?)));
    let paths: Vec<_> = paths.filter(|path| path.is_dir()).collect();
    if paths.is_empty() {
        return Ok(());
    }
    in_a_cell(cell, None, REMOVE, &Vec::from_iter(paths.iter().map(|path| path.as_os_str())))
}

/// Spells a name as Claude Code does for its own worktrees.
fn folder_name(name: &str) -> Result<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-/".contains(c);
    ensure!(
        !name.is_empty() && !name.starts_with('.') && name.chars().all(is_plain),
        "`{}` is no name for a worktree\nUse letters, digits, dots, dashes and underscores.",
        escaped(name)
    );
    ensure!(
        !hotcell_guard::is_bulk(name.as_ref()),
        "hotcell protects no settings in a folder called {name}\nChoose another name."
    );
    Ok(name.replace('/', "+"))
}

fn in_a_cell(
    options: &CellOptions,
    cwd: Option<PathBuf>,
    script: &str,
    arguments: &[&OsStr],
) -> Result<()> {
    let config = options.config();
    let cell = OwnCell::new(options.places()?, move || {
        let (places, policy) = config.load()?;
        policy.for_errand(&places).map(|policy| (places, policy))
    });
    let cell = cell.with_checkpoints(CheckpointMode::ChangesOnly);
    let shell = ["/bin/sh", "-c", script, "sh"].map(OsStr::new);
    let argv = shell.iter().chain(arguments).map(|word| word.as_bytes().to_vec()).collect();
    let exec =
        Exec { cwd: cwd.map(Into::into), plain_output: true, ..Exec::new(Program::Argv(argv)) };
    let finished = block_on(async {
        let session = cell.session(Settings::new(Principal::PERSON));
        let finished = session.run("git worktree", exec, &CancellationToken::new()).await;
        output::notes(&cell.close().await.notes);
        Ok(finished??)
    })?;
    output::notes(&finished.notes);
    ensure!(
        finished.status == Some(Status::Code(0)),
        "git failed in the cell\n{}",
        escaped_lines(finished.stderr.trim())
    );
    Ok(())
}
