//! Finds the branches that a plan moves, though someone else has switched a work tree to one or from
//! it since the work began. That tree's index and files would then not belong to its HEAD.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use hotcell_git::LARGEST_REF;
use hotcell_git::layout::{folder_of, linked_to};
use hotcell_git::undo::{loose_value, newest_in};
use hotcell_store::Change;

use super::RevertPlan;
use super::refs::Refs;

impl Refs<'_> {
    /// Returns the paths of those branches, for the `plan` that takes back `change`.
    pub fn switched(&self, plan: &RevertPlan, change: &Change) -> Vec<PathBuf> {
        let mut branches = BTreeMap::<_, Vec<_>>::new();
        for (folder, it) in plan.refs.iter().filter(|(_, it)| it.name.starts_with("refs/heads/")) {
            branches.entry(folder).or_default().extend(it.from.is_some().then_some(&*it.name));
        }
        let written: HashSet<_> = plan.steps().map(|it| self.tops.join(&it.path)).collect();
        let may_have_switched = |tree: &PathBuf| {
            let head = tree.join("HEAD");
            plan.may_postdate(&head) && !written.contains(&head)
        };
        // The checkpoint tells where the workspace's own HEAD was when the work ended.
        let own = folder_of(&self.tops.workspace);
        let left_on = plan.target.git.as_ref().and_then(|head| head.branch.as_deref());
        let mut clashing = Vec::new();
        for (folder, moved) in branches {
            let common = self.tops.git_folder(folder);
            for tree in linked_to(&common).chain([common]).filter(may_have_switched) {
                let left_on = left_on.filter(|_| own.as_ref() == Some(&tree));
                let names = self.clashing_in(&tree, &moved, left_on, change);
                clashing.extend(names.iter().map(|name| folder.join(name)));
            }
        }
        clashing
    }

    /// Those of the `moved` branches that clash with the work tree whose git folder is `tree`.
    fn clashing_in<'a>(
        &self,
        tree: &Path,
        moved: &[&'a str],
        left_on: Option<&str>,
        change: &Change,
    ) -> Vec<&'a str> {
        let head = hotcell_fs::read(&tree.join("HEAD"), LARGEST_REF).ok();
        let head = head.and_then(|it| loose_value(&it));
        let present = moved.iter().copied().find(|it| head == Some(format!("ref: {it}")));
        let has_left = left_on.is_some_and(|it| moved.contains(&it) && present != Some(it));
        match (present, self.has_moved_head(change, tree)) {
            // It has switched away from the branch that the work committed on.
            (_, Some(true) | None) if has_left => moved.to_vec(),
            (None, Some(true)) => moved.to_vec(),
            // It has switched to one that the work moved from elsewhere.
            (Some(present), Some(false)) => vec![present],
            (Some(present), None) if left_on != Some(present) => vec![present],
            _ => Vec::new(),
        }
    }

    /// Whether `change` has taken that work tree to another commit. Only a reflog tells.
    fn has_moved_head(&self, change: &Change, tree: &Path) -> Option<bool> {
        let log = Some(tree.join("logs/HEAD")).filter(|it| hotcell_fs::exists(it))?;
        let log = self.tops.name_of(&log)?;
        Some(self.edits_of(change, &log).any(|[old, new]| newest_in(&old) != newest_in(&new)))
    }
}
