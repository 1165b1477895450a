//! The checkouts between which Claude Code moves.

use std::path::Path;

use hotcell_places::Places;

use crate::file::SettingsFile;

/// Where Claude Code keeps its worktrees, from the top of a workspace.
pub const WORKTREES: &str = ".claude/worktrees";

/// The later a file comes, the less it counts.
const SETTINGS: [&str; 3] =
    [".claude/settings.local.json", ".claude/settings.json", "~/.claude/settings.json"];

fn is_worktree(folder: &Path) -> bool {
    folder.parent().is_some_and(|all| all.ends_with(WORKTREES))
}

/// The top of the checkout that holds `folder`. A worktree of Claude Code's is known by its path,
/// so that one which has lost its `.git` is not taken for the checkout around it.
pub fn checkout_of(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|top| is_worktree(top) || hotcell_fs::exists(&top.join(".git")))
}

/// If `folder` lies in a worktree of Claude Code's, that worktree and the outermost checkout that
/// holds it.
pub fn host_of(folder: &Path) -> Option<(&Path, &Path)> {
    let mut worktrees = folder.ancestors().filter(|top| is_worktree(top));
    let own = worktrees.next()?;
    Some((own, worktrees.last().unwrap_or(own).ancestors().nth(3)?))
}

/// The workspace of the server that Claude Code starts when a session begins in `folder`.
pub fn workspace_for<'a>(folder: &'a Path, places: &Places) -> Option<&'a Path> {
    folder.ancestors().find(|top| crate::is_set_up("claude", &places.at(top)))
}

/// Whether the settings have a new worktree start at `HEAD`, and not at the remote's default branch.
pub fn branches_from_head(places: &Places) -> bool {
    let base = |name| {
        let settings = SettingsFile::named(name, places).value().ok()?;
        settings["worktree"]["baseRef"].as_str().map(|base| base == "head")
    };
    SETTINGS.into_iter().find_map(base).unwrap_or(false)
}
