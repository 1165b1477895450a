//! Keeps each call in the checkout that its caller believes it is in.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail, ensure};
use hotcell_editors::claude::{Origin, checkout_of, host_of};
use hotcell_git::layout;
use hotcell_places::resolved;
use hotcell_text::escaped_path;
use serde_json::Value;

use super::Claude;

/// The tools that can change a checkout.
const WRITERS: [&str; 5] = ["exec", "write_file", "edit_file", "apply_patch", "checkpoint"];
/// What comes before a file's name in either kind of patch.
const PATCH_HEADS: [&str; 5] =
    ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: ", "+++ "];

impl Claude {
    /// The folder in which the call works, unless that is the server's own.
    pub(super) fn folder_for(
        &self,
        origin: Option<&Origin>,
        tool: &str,
        arguments: &mut Value,
    ) -> Result<Option<PathBuf>> {
        let writes = WRITERS.contains(&tool);
        let scope = arguments["scope"].as_str().map(PathBuf::from);
        let folder = match (origin, scope.filter(|scope| scope.is_absolute())) {
            (Some(origin), _) => resolved(&origin.cwd),
            (None, Some(scope)) if self.has_worktrees() => resolved(&scope),
            (None, None) if writes && self.has_worktrees() => bail!(
                "the repository has several checkouts, and Claude Code did not say which one you \
                 are in\nPass the absolute path of your working folder as `scope` in each call. A \
                 person can end the need for that with `hotcell init --editor claude`, whose hook \
                 did not run."
            ),
            (None, _) => return Ok(None),
        };
        let has_moved = checkout_of(&folder) != checkout_of(&self.started_in);
        ensure!(
            !has_moved || folder.starts_with(&self.places.workspace),
            "you are in {}, and this sandbox holds only {}\nNothing was done. Go back there, or \
             ask the person to start Claude Code in your folder.",
            escaped_path(&folder),
            escaped_path(&self.places.workspace)
        );
        if writes {
            stay_in_worktree(&folder, tool, arguments)?;
        }
        Ok(has_moved.then_some(folder))
    }

    fn has_worktrees(&self) -> bool {
        layout::folder_of(&self.places.workspace)
            .is_some_and(|own| layout::linked_to(&layout::common_folder(&own)).next().is_some())
    }
}

/// An agent that has entered a worktree still has the old paths in its context.
fn stay_in_worktree(folder: &Path, tool: &str, arguments: &mut Value) -> Result<()> {
    let Some((own, host)) = host_of(folder) else { return Ok(()) };
    let start = folder.join(arguments["scope"].as_str().unwrap_or_default());
    let patch = arguments["patch"].as_str().unwrap_or_default().lines();
    let patched = patch.filter_map(|line| PATCH_HEADS.iter().find_map(|it| line.strip_prefix(it)));
    for given in ["path", "cwd"].iter().filter_map(|name| arguments[name].as_str()).chain(patched) {
        let path = resolved(&normal(&start.join(given)));
        ensure!(
            path.starts_with(own) || !path.starts_with(host),
            "{} is in another checkout than your worktree, {}\nNothing was done. Use a path in the \
             worktree, or leave that first.",
            escaped_path(&path),
            escaped_path(own)
        );
    }
    // Checkpoints hold the whole workspace.
    if tool == "checkpoint" && arguments["action"] == "restore" && arguments["path"].is_null() {
        arguments["path"] = own.to_string_lossy().into();
    }
    Ok(())
}

/// `path` without `..`, which also works for folders that a write is about to make.
fn normal(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut path, part| {
        match part {
            Component::ParentDir => drop(path.pop()),
            other => path.push(other),
        }
        path
    })
}
