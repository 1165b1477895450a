//! Takes a change out of an index, path by path.

use gix_hash::ObjectId;

use super::Outcome;
use super::clashes::Clashes;
use super::index_file::{Entry, IndexFile};

/// Whether two indexes have the same entries (path, mode, id, stage, intent-to-add, skip-worktree,
/// assume-unchanged), whatever their stat data and caches. `git status` rewrites the index and must
/// not count as a change. False if either cannot be read.
///
/// Split indexes agree only if they differ in the same way from the same shared half.
pub fn indexes_agree(a: &[u8], b: &[u8]) -> bool {
    let Some(a) = IndexFile::read(a) else { return false };
    IndexFile::read(b).is_some_and(|b| a.entries == b.entries && a.required == b.required)
}

/// Those of submodules are left out, since other repositories have them.
pub fn ids_in(index: &[u8]) -> Vec<ObjectId> {
    IndexFile::read(index).iter().flat_map(|it| &it.entries).filter_map(Entry::blob).collect()
}

pub fn take_back(before: &[u8], after: &[u8], now: &[u8]) -> Option<Vec<u8>> {
    merge(before, after, now).or_else(|| {
        if now == after || indexes_agree(after, now) {
            return Some(before.to_vec());
        }
        (indexes_agree(before, after) || indexes_agree(before, now)).then(|| now.to_vec())
    })
}

fn merge(before: &[u8], after: &[u8], now: &[u8]) -> Option<Vec<u8>> {
    let now = IndexFile::read(now).filter(IndexFile::is_plain)?;
    let [before, after] = [before, after].map(|data| match data {
        // There was no index.
        [] => Some(IndexFile { entries: vec![], required: vec![], resolved: &[], ..now }),
        _ => IndexFile::read(data).filter(|it| it.is_plain() && it.hash == now.hash),
    });
    let (before, after) = (before?, after?);
    let entries = merge_entries([&before.entries, &after.entries, &now.entries])?;
    if has_new_clash(&entries, [&before.entries, &now.entries]) {
        return None;
    }
    let resolved = if now.resolved == after.resolved { before.resolved } else { now.resolved };
    IndexFile { entries, resolved, required: vec![], ..now }.write()
}

/// The stages of one path stay or go together. `sides` are before, after and now.
fn merge_entries(mut sides: [&[Entry]; 3]) -> Option<Vec<Entry>> {
    // Git distrusts the stat data of a file that is no older than the index, as it may have changed
    // again within that second. The new index is younger, so such entries must lose theirs. The
    // present index was written no earlier than the last ctime in it.
    let written = sides[2].iter().map(|entry| entry.times()[0]).max().unwrap_or_default();
    let mut merged = Vec::new();
    while let Some(path) = sides.iter().filter_map(|side| Some(&side.first()?.path)).min() {
        let [before, after, now] = sides.each_mut().map(|side| {
            let stages;
            (stages, *side) = side.split_at(side.iter().take_while(|it| it.path == *path).count());
            stages
        });
        match Outcome::of(before, after, now)? {
            Outcome::Restored => merged.extend(before.iter().map(Entry::without_stat_data)),
            Outcome::Kept => merged.extend(now.iter().map(|entry| match entry.times()[1] {
                mtime if mtime < written => entry.clone(),
                _ => entry.without_stat_data(),
            })),
        }
    }
    Some(merged)
}

fn has_new_clash(entries: &[Entry], sources: [&[Entry]; 2]) -> bool {
    let mut clashes = Clashes::default();
    entries.iter().any(|Entry { path, .. }| {
        let has = |source: &[Entry]| source.binary_search_by(|it| it.path.cmp(path)).is_ok();
        clashes.is_new(path, sources.map(has))
    })
}
