//! Finds each HEAD that a plan moves, though someone else has since moved the branch that it leaves
//! or returns to. The index, the files and the state of a rebase would then be of another commit.

use std::path::{Path, PathBuf};

use hotcell_git::layout::linked_from;
use hotcell_git::undo::{RefMove, newest_in, present_value};
use hotcell_store::Change;

use super::RevertPlan;
use super::refs::Refs;

impl Refs<'_> {
    /// Returns the paths of those HEADs, for the `plan` that takes back `change`.
    pub fn outdated_heads(&self, plan: &RevertPlan, change: &Change) -> Vec<PathBuf> {
        let is_outdated = |(tree, RefMove { from, to, .. }): &&(PathBuf, RefMove)| {
            let common = linked_from(tree).unwrap_or(tree);
            let commit = |head: &Option<String>, is_coming: bool| {
                let branch = head.as_ref()?.strip_prefix("ref: ")?;
                match plan.refs.iter().find(|(folder, it)| folder == common && it.name == branch) {
                    Some((_, moved)) if is_coming => moved.to.clone(),
                    _ => present_value(&self.git_folder(plan, common), branch),
                }
            };
            let differs = |now: Option<String>, then| now.is_some_and(|now| now != then);
            self.commits_around(change, tree).is_some_and(|[first, last]| {
                differs(commit(from, false), last) || differs(commit(to, true), first)
            })
        };
        let heads = plan.refs.iter().filter(|(_, it)| it.name == "HEAD");
        heads.filter(is_outdated).map(|(tree, _)| tree.join("HEAD")).collect()
    }

    /// The commits at which `change` found and left the HEAD in the git folder `tree`. Only the
    /// lines that it added to the reflog tell.
    fn commits_around(&self, change: &Change, tree: &Path) -> Option<[String; 2]> {
        let log = tree.join("logs/HEAD");
        let mut added = Vec::new();
        for [old, new] in self.edits_of(change, &log) {
            added.extend(new.strip_prefix(&old[..])?);
        }
        let first = added.split(|&byte| byte == b' ').next()?;
        Some([first, newest_in(&added)?].map(|id| String::from_utf8_lossy(id).into_owned()))
    }
}
