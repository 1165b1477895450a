//! Finds each HEAD that a plan moves, though someone else has since moved the branch that it leaves
//! or returns to. The index, the files and the state of a rebase would then be of another commit.
//! Nor can a HEAD return to a branch that is gone, or that another work tree has taken. The same
//! goes for a merge in progress, and for work that switched branches around someone's commit.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hotcell_git::RepositoryReader;
use hotcell_git::layout::{folder_of, linked_from, linked_to};
use hotcell_git::undo::{RefMove, newest_in, present_value};
use hotcell_store::Change;

use super::RevertPlan;
use super::refs::Refs;

/// While git has one of these, the index is a merge into the commit of HEAD.
const MERGING: [&str; 3] = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"];
const LOG: &str = "logs/HEAD";
const LARGEST_LOG: u64 = 64 << 20;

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
            let is_unborn = branch_of(from).is_some_and(|branch| present(branch).is_none());
            let Stations { logged, first, last } = self.stations(change, tree, is_unborn);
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
        let trees = heads.filter(is_outdated).map(|(tree, _)| &**tree);
        let logs =
            BTreeSet::from_iter(change.edits().map(|it| &it.path).filter(|it| it.ends_with(LOG)));
        let shared = logs.into_iter().filter(|log| self.was_interrupted(change, log));
        let all = trees.chain(shared.flat_map(|log| log.ancestors().nth(2)));
        all.chain(self.own_if_outdated(plan, change)).map(|tree| tree.join("HEAD")).collect()
    }

    /// The workspace's own git folder, if `change` has switched or merged there and HEAD has come to
    /// another commit since. The checkpoint tells that even where no reflog does.
    fn own_if_outdated<'a>(&self, plan: &RevertPlan, change: &'a Change) -> Option<&'a Path> {
        let is_last_part = plan.other_parts.iter().all(|id| *id < plan.target.id);
        let then = plan.target.git.as_ref().filter(|_| is_last_part)?;
        let now = RepositoryReader::of(&self.tops.workspace)?.head()?;
        let own = folder_of(&self.tops.workspace).filter(|_| now.commit != then.commit)?;
        change.edits().find_map(|edit| {
            let (tree, name) = edit.path.parent().zip(edit.path.file_name()?.to_str())?;
            let is_switch = name == "HEAD" && planned(plan, tree, name).is_some();
            ((is_switch || MERGING.contains(&name)) && self.tops.git_folder(tree) == own)
                .then_some(tree)
        })
    }

    /// Whether `change` has switched branches, and someone else took that HEAD to another commit in
    /// the middle of it.
    fn was_interrupted(&self, change: &Change, log: &Path) -> bool {
        let edits = Vec::from_iter(self.edits_of(change, log));
        let switches = |[old, new]: &[Vec<u8>; 2]| {
            let added = new.strip_prefix(&old[..]).unwrap_or_default();
            memchr::memmem::find(added, b"\tcheckout: ").is_some()
        };
        edits.windows(2).any(|pair| newest_in(&pair[0][1]) != newest_in(&pair[1][0]))
            && edits.iter().any(switches)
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

    /// Those of the HEAD in the git folder `tree`, around `change`. Git logs no switch to a branch
    /// that `is_unborn`.
    fn stations(&self, change: &Change, tree: &Path, is_unborn: bool) -> Stations {
        let commit = |id: &[u8]| {
            id.iter().any(|&digit| digit != b'0').then(|| String::from_utf8_lossy(id).into_owned())
        };
        let log = tree.join(LOG);
        let edits = Vec::from_iter(self.edits_of(change, &log));
        let untouched =
            || is_unborn.then(|| hotcell_fs::read(&self.tops.join(&log), LARGEST_LOG).ok())?;
        let earlier = edits.first().map(|[old, _]| old.clone()).or_else(untouched);
        let logged = earlier.and_then(|log| commit(newest_in(&log)?));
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
