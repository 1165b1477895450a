mod index;
mod lines;
mod refs;

use std::path::Path;

use proptest::prelude::*;

use super::*;
use crate::testing::Repository;

/// The bytes of a file in the git folder, or none.
fn read(repository: &Repository, name: &str) -> Vec<u8> {
    std::fs::read(repository.common().join(name)).unwrap_or_default()
}

/// Takes a change out of a file in the git folder. False for a conflict.
fn undo(repository: &Repository, name: &str, before: &[u8], after: &[u8]) -> bool {
    let path = format!(".git/{name}");
    let part = part_of(path.as_ref()).map(|(_, part)| part);
    let merged = take_back(part, before, after, &read(repository, name));
    merged.map(|merged| repository.write(&path, merged)).is_some()
}

#[test]
fn a_path_tells_its_part_in_each_kind_of_git_folder() {
    let parts = [
        (Part::Object, "objects objects/ab/cd objects/info/packs objects/pack/a.lock lfs"),
        (Part::Object, "lfs/objects/ab/cd/ef sharedindex.ab"),
        (Part::Index, "index"),
        (Part::Log, "logs/HEAD logs/refs/stash logs/refs/heads/index logs/refs/heads/objects/ab"),
        (Part::Ref, "HEAD packed-refs refs/heads/index refs/heads/objects/ab refs/heads/logs/HEAD"),
        (Part::Ref, "refs/heads/modules/a/index refs/remotes/a/HEAD reftable/tables.list"),
        (Part::Scratch, "FETCH_HEAD ORIG_HEAD gc.log info/refs index.lock refs/heads/a.lock"),
        (Part::Other, "config MERGE_HEAD hooks/a.lock info/exclude rebase-merge/done refs"),
    ];
    let folders = ".git a/objects/.git .git/worktrees/objects .git/modules/a .git/modules/objects \
        .git/modules/index .git/modules/logs .git/modules/a/b/c .git/modules/a/objects \
        .git/modules/a/index .git/modules/a/refs .git/modules/a/b/modules/logs \
        .git/modules/a/worktrees/index .git/a/.git";
    for (part, names) in parts {
        for (folder, name) in
            folders.split(' ').flat_map(|it| names.split(' ').map(move |n| (it, n)))
        {
            let path = Path::new(folder).join(name);
            assert_eq!(part_of(&path), Some((folder.as_ref(), part)), "{path:?}");
        }
    }
    for path in [".git/modules", ".git/modules/index", ".git/worktrees/index"] {
        assert_eq!(part_of(path.as_ref()), Some((".git".as_ref(), Part::Other)));
    }
    for path in ["", ".git", "a/.git", "a.git/index", "objects/ab/cd", ".github/index"] {
        assert_eq!(part_of(path.as_ref()), None);
    }
}

proptest! {
    #[test]
    fn no_text_causes_a_panic_and_a_log_never_conflicts(
        texts in proptest::array::uniform3(
            "((0{40}|a{40}|b{64}) |[ \n\n^>1\0]|refs/a(/b)?\n|# pack-refs with:|ref:|DIRC){0,14}"
        )
    ) {
        let [before, after, now] = texts.each_ref().map(|text| text.as_bytes());
        for part in [None, Some(Part::Ref), Some(Part::Index)] {
            let _ = take_back(part, before, after, now);
        }
        prop_assert!(take_back(Some(Part::Log), before, after, now).is_some());
        let written = ["HEAD", "packed-refs"].map(|it| (Path::new(it), Some(now), Some(before)));
        let moves = ref_moves(tempfile::tempdir().unwrap().path(), &written);
        prop_assert!(moves.iter().all(|it| it.from != it.to));
    }
}
