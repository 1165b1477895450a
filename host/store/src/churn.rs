//! Finds the versions of files that a store can best do without: those between a path's oldest and
//! its newest. The files that work makes and deletes in one folder, such as bundles with a hash in
//! their names, count as versions of one path.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use anyhow::Result;

use super::needed::Needed;
use super::{Change, Checkpoint, Digest, Entry, Id, Objects, Trees};

/// A version that may be dropped.
pub struct Spare {
    pub content: Digest,
    pub path: PathBuf,
}

type Histories = BTreeMap<PathBuf, History>;

/// The versions of one path that the store has, oldest first.
#[derive(Default)]
struct History {
    versions: Vec<Digest>,
    /// Those that were deleted, and not overwritten.
    deleted: Vec<Digest>,
    /// Those that work destroyed, and no work had written.
    others: Vec<Digest>,
    /// What work last left there.
    works: Option<Digest>,
    /// Whether work made the path, and nobody else has changed it.
    is_works: bool,
    /// What the last edit left, and in which checkpoint.
    left: (Option<Entry>, Id),
}

impl History {
    fn push(&mut self, objects: &Objects, entry: Option<&Entry>) {
        let content = entry.and_then(Entry::content);
        let is_new = |content: &Digest| self.versions.last() != Some(content);
        self.versions.extend(content.filter(|it| is_new(it) && objects.has(it)));
    }

    fn push_after(&mut self, objects: &Objects, after: Option<&Entry>) {
        match after.and_then(Entry::content) {
            Some(_) => self.push(objects, after),
            None => self.deleted.extend(self.versions.last()),
        }
    }

    /// The versions that go only with their checkpoints.
    fn ends(&self) -> impl Iterator<Item = Digest> {
        [self.versions.first(), self.versions.last(), self.deleted.last()]
            .into_iter()
            .flatten()
            .copied()
    }
}

/// Lists the spare versions of `checkpoints`, which are oldest first, in the order in which to drop
/// them. None is among `kept`, at either end of any path's history, or in a labelled tree.
pub fn spare_versions(
    objects: &Objects,
    checkpoints: &[&Checkpoint],
    mut kept: Needed,
) -> Result<Vec<Spare>> {
    // A file that never changed has no history, and is in the first and the last tree.
    let trees = || checkpoints.iter().filter_map(|it| it.tree);
    let labelled = checkpoints.iter().filter(|it| it.label.is_some()).filter_map(|it| it.tree);
    for tree in trees().take(1).chain(trees().next_back()).chain(labelled) {
        kept.add_tree(objects, tree);
    }
    let (passing, mut histories) = passing_apart(histories(objects, checkpoints)?);
    histories.values().flat_map(History::ends).for_each(|end| kept.add_object(objects, end));
    histories.extend(passing);

    let mut ranked = Vec::new();
    for (path, History { mut versions, deleted, others, .. }) in histories {
        let [deleted, others] = [deleted, others].map(HashSet::<_>::from_iter);
        versions.retain(|version| !kept.objects.contains(version));
        let mark = kept.mark();
        let before = kept.size;
        versions.iter().for_each(|version| kept.add_object(objects, *version));
        let churn = (kept.size - before).saturating_mul(versions.len() as u64);
        kept.return_to(mark);
        for content in versions {
            let rank = (others.contains(&content), deleted.contains(&content), Reverse(churn));
            ranked.push((rank, Spare { content, path: path.clone() }));
        }
    }
    // The sort is stable, so a path's older versions go first.
    ranked.sort_by_key(|(rank, _)| *rank);
    Ok(ranked.into_iter().map(|(_, spare)| spare).collect())
}

/// Takes out the files that work has made and deleted, and returns them as one history for each
/// folder that outlasted them. Those that the last such change deleted there stay as they are.
fn passing_apart(mut histories: Histories) -> (Histories, Histories) {
    let is_passing = |it: &History| it.is_works && it.left.0.is_none();
    let mut folders = BTreeMap::<PathBuf, Vec<(Id, PathBuf)>>::new();
    for (path, history) in histories.iter().filter(|(_, it)| is_passing(it)) {
        let folder = path.ancestors().find(|it| !histories.get(*it).is_some_and(is_passing));
        let files = folders.entry(folder.unwrap_or(path).join("*")).or_default();
        files.extend((!history.versions.is_empty()).then(|| (history.left.1, path.clone())));
    }
    let mut passing = Histories::new();
    for (folder, mut files) in folders {
        files.sort();
        let last = files.last().map(|(id, _)| *id);
        let earlier = files.iter().filter(|(id, _)| Some(*id) != last);
        for History { versions, deleted, .. } in earlier.flat_map(|it| histories.remove(&it.1)) {
            let joined = passing.entry(folder.clone()).or_default();
            joined.versions.extend(versions);
            joined.deleted.extend(deleted);
        }
    }
    (passing, histories)
}

fn histories(objects: &Objects, checkpoints: &[&Checkpoint]) -> Result<Histories> {
    let (mut histories, mut last_tree) = (Histories::new(), None);
    for checkpoint in checkpoints {
        let change = checkpoint.change.map(|digest| Change::read(objects, digest)).transpose()?;
        for edit in change.iter().flat_map(Change::edits) {
            let new = || History { is_works: true, ..History::default() };
            let history = histories.entry(edit.path.clone()).or_insert_with(new);
            // An undo brings back what may be a person's.
            history.is_works &= !checkpoint.work.is_empty()
                && checkpoint.target.is_none()
                && Entry::alike(edit.before.as_ref(), history.left.0.as_ref());
            if !checkpoint.work.is_empty() && checkpoint.target.is_none() {
                let [before, after] =
                    [&edit.before, &edit.after].map(|end| end.as_ref().and_then(Entry::content));
                let left = std::mem::replace(&mut history.works, after);
                history.others.extend(before.filter(|_| before != left));
            }
            history.left = (edit.after.clone(), checkpoint.id);
            history.push(objects, edit.before.as_ref());
            history.push_after(objects, edit.after.as_ref().filter(|_| !edit.unheld));
        }
        let Some(tree) = checkpoint.tree else { continue };
        let Some(before) = last_tree.replace(tree) else { continue };
        for difference in Trees::of(objects).differences(before, tree)? {
            let history = histories.entry(difference.path).or_default();
            // The changes between the two trees may have had later versions than this one.
            if history.versions.is_empty() {
                history.push(objects, difference.before.as_ref());
            }
            history.push_after(objects, difference.after.as_ref());
        }
    }
    Ok(histories)
}
