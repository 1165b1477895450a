//! Judges a plan by git's refs, and not by their files: `git gc` moves a ref from one file to
//! another, and drops the commits that no ref names.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use hotcell_git::LARGEST_PACKED_REFS;
use hotcell_git::layout::Tops;
use hotcell_git::undo::{
    self, Part, RefMove, lacks_object, loose_value, newest_in, packed_values, part_of,
};
use hotcell_store::{Change, Difference, Entry, Objects};

use super::RevertPlan;
use crate::looker::stored_bytes;

const PACKED: &str = "packed-refs";

pub struct Refs<'a> {
    pub tops: &'a Tops,
    pub objects: &'a Objects,
}

impl Refs<'_> {
    /// The refs that `plan` moves, each with its git folder.
    pub fn moves(&self, plan: &RevertPlan) -> Vec<(PathBuf, RefMove)> {
        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        for Difference { path, before, after } in plan.steps().filter(|it| !it.is_of_folders()) {
            if let Some((folder, name)) = as_ref(path) {
                let ends = [before, after].map(|end| self.bytes(end));
                by_folder.entry(folder).or_default().push((name, ends));
            }
        }
        let each = by_folder.into_iter().flat_map(|(folder, files)| {
            let written: Vec<_> =
                files.iter().map(|(path, [a, b])| (*path, a.as_deref(), b.as_deref())).collect();
            let moves = undo::ref_moves(&self.git_folder(plan, folder), &written);
            moves.into_iter().map(move |it| (folder.to_owned(), it))
        });
        each.collect()
    }

    /// The refs, reflogs and indexes of `plan` that would name an object which is gone.
    pub fn dangling(&self, plan: &RevertPlan) -> Vec<PathBuf> {
        let mut coming = plan.steps().filter(|it| it.after.is_some());
        if coming.any(|it| matches!(part_of(&it.path), Some((_, Part::Object)))) {
            return Vec::new();
        }
        let of_refs = plan.refs.iter().map(|(folder, RefMove { name, to, .. })| {
            (&**folder, folder.join(name), Vec::from_iter(to.clone()))
        });
        let of_lists = plan.steps().filter_map(|Difference { path, before, after }| {
            let (folder, part) =
                part_of(path).filter(|it| matches!(it.1, Part::Index | Part::Log))?;
            let ids =
                undo::new_ids(part, &self.bytes(before).unwrap_or_default(), &self.bytes(after)?);
            Some((folder, path.clone(), ids))
        });
        let (mut tests, mut dangling) = (HashMap::new(), Vec::new());
        for (folder, path, ids) in of_refs.chain(of_lists) {
            let lacks =
                tests.entry(folder).or_insert_with(|| lacks_object(&self.git_folder(plan, folder)));
            dangling.extend(ids.iter().any(|id| lacks(id)).then_some(path));
        }
        dangling
    }

    /// The loose refs of `change` that were packed since with a value that it did not leave, or
    /// whose former value only the packed list had.
    pub fn packed_since(&self, plan: &RevertPlan, change: &Change) -> Vec<PathBuf> {
        let mut ends = BTreeMap::new();
        for edit in change.edits().filter(|it| as_ref(&it.path).is_some()) {
            ends.entry(&*edit.path).or_insert((&edit.before, &edit.after)).1 = &edit.after;
        }
        let (mut lists, mut clashing) = (HashMap::new(), Vec::new());
        for (path, (before, after)) in &ends {
            let Some((folder, name)) = as_ref(path) else { continue };
            if hotcell_fs::exists(&self.tops.join(path)) {
                continue;
            }
            let (now, left) = lists.entry(folder).or_insert_with(|| {
                let list = folder.join(PACKED);
                let now = hotcell_fs::read(&self.tops.join(&list), LARGEST_PACKED_REFS).ok();
                let left = match ends.get(&*list) {
                    Some((_, after)) => self.bytes(after),
                    None => now.clone().filter(|_| !plan.may_postdate(&self.tops.join(&list))),
                };
                (packed_values(&now.unwrap_or_default()), packed_values(&left.unwrap_or_default()))
            });
            let Some(now) = now.get(name) else { continue };
            let [before, after] = [before, after].map(|end| loose_value(&self.bytes(end)?));
            // An undo deletes a loose ref to uncover the packed one, at which its reflog then ends.
            let is_logged = || {
                let log = self.edits_of(change, &folder.join("logs").join(name)).last();
                log.is_some_and(|[_, log]| newest_in(&log) == Some(now.as_bytes()))
            };
            let is_as_left = after.is_none() && (left.get(name) == Some(now) || is_logged());
            if before.as_ref() != Some(now) && !is_as_left && before != after {
                clashing.push(path.to_path_buf());
            }
        }
        clashing
    }

    /// Where the git `folder` of one of the plan's writes is now.
    pub fn git_folder(&self, plan: &RevertPlan, folder: &Path) -> PathBuf {
        self.tops.git_folder(plan.before_renames(folder).as_deref().unwrap_or(folder))
    }

    /// The bytes at both ends of each edit that `change` has of the reflog at `log`.
    pub fn edits_of(&self, change: &Change, log: &Path) -> impl Iterator<Item = [Vec<u8>; 2]> {
        let edits = change.edits().filter(move |it| it.path == log);
        edits.map(|it| [&it.before, &it.after].map(|end| self.bytes(end).unwrap_or_default()))
    }

    fn bytes(&self, end: &Option<Entry>) -> Option<Vec<u8>> {
        stored_bytes(self.objects, end.as_ref())
    }
}

/// The git folder of a file that holds refs, and its path from there.
fn as_ref(path: &Path) -> Option<(&Path, &Path)> {
    let (folder, _) = part_of(path).filter(|(_, part)| *part == Part::Ref)?;
    Some((folder, path.strip_prefix(folder).ok()?))
}
