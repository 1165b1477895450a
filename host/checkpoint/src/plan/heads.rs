//! Finds each HEAD that a plan moves, though someone else has since moved the branch that it leaves
//! or returns to. The index, the files and the state of a rebase would then be of another commit.
//! Nor can a HEAD return to a branch that is gone, or that another work tree has taken.

use std::path::{Path, PathBuf};

use hotcell_git::layout::{linked_from, linked_to};
use hotcell_git::undo::{RefMove, newest_in, present_value};
use hotcell_store::Change;

use super::RevertPlan;
use super::refs::Refs;

/// The commits that a HEAD was at, as far as its reflog tells.
struct Stations {
    /// Where the log ended before the change. A program may move a branch and log nothing.
    logged: Option<String>,
    /// Where the first line that the change added starts. That of an orphan branch starts nowhere.
    first: Option<String>,
    /// Where the last such line leads.
    last: Option<String>,
}

impl Refs<'_> {
    /// Returns the paths of those HEADs, for the `plan` that takes back `change`.
    pub fn outdated_heads(&self, plan: &RevertPlan, change: &Change) -> Vec<PathBuf> {
        let is_outdated = |(tree, RefMove { from, to, .. }): &&(PathBuf, RefMove)| {
            let common = linked_from(tree).unwrap_or(tree);
            let present = |branch| present_value(&self.git_folder(plan, common), branch);
            let Stations { logged, first, last } = self.stations(change, tree);
            let has_gone_on =
                |branch| present(branch).zip(last).is_some_and(|(now, then)| now != then);
            let is_elsewhere = |branch| match planned(plan, common, branch) {
                Some(coming) => coming.as_ref().zip(first).is_some_and(|(it, then)| *it != then),
                None => first.or(logged).is_some_and(|then| present(branch) != Some(then)),
            };
            branch_of(from).is_some_and(has_gone_on)
                || branch_of(to).is_some_and(is_elsewhere)
                || branch_of(to).is_some_and(|branch| self.is_taken(plan, tree, branch))
        };
        let heads = plan.refs.iter().filter(|(_, it)| it.name == "HEAD");
        heads.filter(is_outdated).map(|(tree, _)| tree.join("HEAD")).collect()
    }

    /// Whether a work tree whose git folder is not `tree` has `branch`, and `plan` leaves it there.
    fn is_taken(&self, plan: &RevertPlan, tree: &Path, branch: &str) -> bool {
        let common = linked_from(tree).unwrap_or(tree);
        let real = self.git_folder(plan, common);
        linked_to(&real).chain([real.clone()]).any(|other| {
            let name = common.join(other.strip_prefix(&real).unwrap_or(&other));
            name != tree
                && planned(plan, &name, "HEAD").is_none()
                && branch_of(&present_value(&other, "HEAD")) == Some(branch)
                // A bare repository has a HEAD too.
                && hotcell_fs::exists(&other.join("index"))
        })
    }

    /// Those of the HEAD in the git folder `tree`, around `change`.
    fn stations(&self, change: &Change, tree: &Path) -> Stations {
        let commit = |id: &[u8]| {
            id.iter().any(|&digit| digit != b'0').then(|| String::from_utf8_lossy(id).into_owned())
        };
        let edits = Vec::from_iter(self.edits_of(change, &tree.join("logs/HEAD")));
        let logged = edits.first().and_then(|[old, _]| commit(newest_in(old)?));
        let added: Option<Vec<_>> =
            edits.iter().map(|[old, new]| new.strip_prefix(&old[..])).collect();
        let added = added.unwrap_or_default().concat();
        let first = added.split(|&byte| byte == b' ').next().and_then(commit);
        Stations { logged, first, last: newest_in(&added).and_then(commit) }
    }
}

fn branch_of(head: &Option<String>) -> Option<&str> {
    head.as_ref()?.strip_prefix("ref: ")
}

/// The coming value of the ref `name` of the git `folder`, if `plan` moves it.
fn planned<'a>(plan: &'a RevertPlan, folder: &Path, name: &str) -> Option<&'a Option<String>> {
    plan.refs.iter().find(|(other, it)| other == folder && it.name == name).map(|(_, it)| &it.to)
}
