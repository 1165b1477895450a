//! Subtrees of maps whose keys are paths. Paths sort name by name, so a subtree is one range.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::path::{Path, PathBuf};

/// The keys of `map` that are `path` or lie beneath it.
pub fn beneath<'a, T>(
    map: &'a BTreeMap<PathBuf, T>,
    path: &'a Path,
) -> impl Iterator<Item = &'a PathBuf> {
    let from_there = map.range::<Path, _>((Included(path), Unbounded));
    from_there.map(|(key, _)| key).take_while(move |key| key.starts_with(path))
}

/// Takes `path` and what lies beneath it out of `map`, and returns those keys.
pub fn remove_beneath<T>(map: &mut BTreeMap<PathBuf, T>, path: &Path) -> Vec<PathBuf> {
    let gone: Vec<_> = beneath(map, path).cloned().collect();
    for key in &gone {
        map.remove(key);
    }
    gone
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_name_is_not_beneath_a_shorter_one() {
        let mut map = BTreeMap::from(["a", "a.b", "a/c", "ab"].map(|key| (key.into(), ())));
        assert_eq!(remove_beneath(&mut map, "a".as_ref()), ["a", "a/c"].map(PathBuf::from));
        assert_eq!(map.len(), 2);
    }
}
