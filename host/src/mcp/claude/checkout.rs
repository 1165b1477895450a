//! Keeps each call in the checkout that its caller believes it is in.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use hotcell_editors::claude::{Origin, checkout_of, host_of};
use hotcell_fs::without_dots;
use hotcell_git::layout;
use hotcell_places::resolved;
use hotcell_text::escaped_path;
use serde_json::Value;

use super::Claude;

/// The tools that can change a checkout.
const WRITERS: [&str; 5] = ["exec", "write_file", "edit_file", "apply_patch", "checkpoint"];
/// What comes before a file's name in either kind of patch.
const PATCH_HEADS: [&str; 9] = [
    "*** Add File:",
    "*** Update File:",
    "*** Delete File:",
    "*** Move to:",
    "--- ",
    "+++ ",
    "rename from ",
    "rename to ",
    "copy to ",
];

impl Claude {
    /// The folder in which the call works, unless that is the server's own.
    pub(super) fn folder_for(
        &self,
        origin: Option<&Origin>,
        tool: &str,
        arguments: &Value,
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
            self.stay_in_worktree(&folder, arguments)?;
        }
        Ok(has_moved.then_some(folder))
    }

    fn has_worktrees(&self) -> bool {
        layout::folder_of(&self.places.workspace)
            .is_some_and(|own| layout::linked_to(&layout::common_folder(&own)).next().is_some())
    }

    /// An agent that has entered a worktree still has the old paths in its context.
    fn stay_in_worktree(&self, folder: &Path, arguments: &Value) -> Result<()> {
        let persons_own = || {
            let own = checkout_of(folder).filter(|top| is_linked(top))?;
            Some((own, &*self.places.workspace))
        };
        let Some((own, host)) = host_of(folder).or_else(persons_own) else { return Ok(()) };
        let start = folder.join(arguments["scope"].as_str().unwrap_or_default());
        let named = ["path", "cwd"].iter().filter_map(|name| arguments[name].as_str());
        let patched = arguments["patch"].as_str().unwrap_or_default().lines().flat_map(names_in);
        for given in named.chain(patched).map(Path::new) {
            let path = match given.strip_prefix("~") {
                Ok(rest) => self.places.home_as_named.join(rest),
                Err(_) => start.join(given),
            };
            let path = resolved(&without_dots(&path));
            ensure!(
                path.starts_with(own) || !path.starts_with(host),
                "{} is in another checkout than your worktree, {}\nNothing was done. Use a path in \
                 the worktree, or leave that first.",
                escaped_path(&path),
                escaped_path(own)
            );
        }
        Ok(())
    }
}

fn is_linked(top: &Path) -> bool {
    layout::folder_of(top).is_some_and(|folder| layout::linked_from(&folder).is_some())
}

/// The files that one line of a patch may name for a change.
fn names_in(line: &str) -> Vec<&str> {
    let fields = match line.strip_prefix("diff --git ") {
        Some(both) => both.split(' ').collect(),
        None => Vec::from_iter(PATCH_HEADS.iter().find_map(|head| line.strip_prefix(head))),
    };
    // A diff's name may be quoted, have a time after a tab, and start with git's prefix.
    let names = fields.into_iter().filter_map(|field| field.trim().split('\t').next());
    let names = names.map(|name| name.trim_matches('"'));
    names.map(|name| name.strip_prefix("a/").or(name.strip_prefix("b/")).unwrap_or(name)).collect()
}
