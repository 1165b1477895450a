use std::time::{Duration, SystemTime};

use super::*;

const INDEX: Option<Part> = Some(Part::Index);

fn stage(repository: &Repository, path: &str, content: &str) {
    repository.write(path, content);
    repository.git(&format!("add {path}"));
}

/// Gives a file an old date, so that git believes its stat data.
fn age(repository: &Repository, path: &str, seconds: u64) {
    let file = std::fs::File::open(repository.top.join(path)).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
}

#[test]
fn the_persons_staging_outlasts_the_undo_in_each_form_of_index() {
    let long = format!("{}/file", "long".repeat(50));
    for (format, version) in [("sha1", 2), ("sha1", 4), ("sha256", 2), ("sha256", 4)] {
        let repository = Repository::new(format);
        for path in ["changed", "flagged", &long, "persons", "removed", "skipped"] {
            repository.write(path, "1");
        }
        repository.git("add .");
        repository.git("commit -m a");
        repository.git(&format!("update-index --index-version={version} --skip-worktree skipped"));
        let before = read(&repository, "index");
        stage(&repository, "changed", "2");
        stage(&repository, "added", "2");
        repository.git("rm removed");
        repository.git("update-index --no-skip-worktree skipped");
        let after = read(&repository, "index");
        stage(&repository, "persons", "2");
        repository.git("update-index --assume-unchanged flagged");
        // This fills the cache of trees.
        repository.git("write-tree");

        assert!(undo(&repository, "index", &before, &after));
        assert_eq!(read(&repository, "index")[7], version.max(3));
        repository.git("fsck --strict");
        let listed = format!("H changed\nh flagged\nH {long}\nH persons\nH removed\nS skipped");
        assert_eq!(repository.git("ls-files -v"), listed);
        let tree = repository.git("write-tree");
        assert_eq!(repository.git(&format!("diff --name-only HEAD {tree}")), "persons");
        assert_eq!(repository.git("status -s"), " M changed\nM  persons\n D removed\n?? added");
    }
}

#[test]
fn only_a_change_to_an_entry_counts() {
    let repository = Repository::new("sha1");
    repository.commit("a", "1");
    repository.write("b", "");
    let first = read(&repository, "index");
    age(&repository, "a", 1000);
    for step in
        ["status", "update-index --index-version=4", "-c index.skipHash=true read-tree HEAD"]
    {
        repository.git(step);
        let now = read(&repository, "index");
        assert!(now != first && indexes_agree(&first, &now), "{step}");
    }
    for step in [
        "update-index --chmod=+x a",
        "update-index --assume-unchanged a",
        "update-index --skip-worktree a",
        "add -N b",
        "add b",
    ] {
        let last = read(&repository, "index");
        repository.git(step);
        assert!(!indexes_agree(&last, &read(&repository, "index")), "{step}");
    }
    assert!(!indexes_agree(b"", b"") && !indexes_agree(&first[..50], &first[..50]));
}

#[test]
fn stale_stat_data_hides_no_change() {
    let repository = Repository::new("sha1");
    repository.git("config core.trustCtime false");
    // Each file is later changed in a way that its stat data does not show.
    let soon = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + 1000;
    let write = |content| {
        for (path, seconds) in [("old", 1000), ("racy", soon), ("restored", 1000)] {
            repository.write(path, if path == "old" { "1" } else { content });
            age(&repository, path, seconds);
        }
    };
    write("1");
    repository.git("add .");
    let before = read(&repository, "index");
    repository.git("rm --cached restored");
    let after = read(&repository, "index");
    write("2");
    assert!(undo(&repository, "index", &before, &after));
    age(&repository, ".git/index", soon + 1000);
    assert_eq!(repository.git("diff-files --name-only"), "racy\nrestored");
}

#[test]
fn a_path_staged_twice_and_a_file_against_a_folder_are_conflicts() {
    for (old, persons, is_clean) in
        [("a", "a", false), ("a", "a/b", false), ("a/b/c", "a", false), ("a", "ab/c", true)]
    {
        let repository = Repository::new("sha1");
        stage(&repository, "a.txt", "1");
        stage(&repository, old, "1");
        let before = read(&repository, "index");
        repository.git(&format!("rm -f {old}"));
        let after = read(&repository, "index");
        stage(&repository, persons, "2");
        assert_eq!(undo(&repository, "index", &before, &after), is_clean, "{old}, {persons}");
    }
}

#[test]
fn the_stages_of_a_conflict_come_back_together() {
    let repository = Repository::new("sha1");
    repository.commit("a", "1");
    repository.git("branch other");
    repository.commit("a", "2");
    repository.git("switch other");
    repository.commit("a", "3");
    assert!(!repository.command("merge main").output().unwrap().status.success());
    let (before, stages) = (read(&repository, "index"), repository.git("ls-files -s"));
    stage(&repository, "a", "4");
    let after = read(&repository, "index");
    stage(&repository, "b", "1");
    let resolved = read(&repository, "index");
    assert!(undo(&repository, "index", &before, &after));
    assert_eq!(repository.git("ls-files -s a"), stages);
    assert_eq!(repository.git("ls-files --resolve-undo"), "");

    assert!(undo(&repository, "index", &resolved, &read(&repository, "index")));
    assert_eq!(repository.git("ls-files --resolve-undo"), stages);
}

#[test]
fn a_first_index_is_emptied_of_the_change_alone() {
    let repository = Repository::new("sha256");
    stage(&repository, "cells", "1");
    let after = read(&repository, "index");
    stage(&repository, "persons", "1");
    assert!(undo(&repository, "index", b"", &after));
    assert_eq!(repository.git("ls-files"), "persons");
}

#[test]
fn a_split_or_sparse_index_comes_back_only_whole() {
    for form in ["update-index --split-index", "sparse-checkout set --sparse-index in"] {
        let repository = Repository::new("sha1");
        repository.commit("out/a", "1");
        repository.git(form);
        let before = read(&repository, "index");
        stage(&repository, "in/cells", "1");
        let after = read(&repository, "index");
        assert_eq!(take_back(INDEX, &before, &after, &after), Some(before.clone()), "{form}");
        stage(&repository, "in/persons", "1");
        assert!(!undo(&repository, "index", &before, &after), "{form}");
    }
}

#[test]
fn a_damaged_index_is_a_conflict_or_gives_one_that_can_be_read() {
    for version in [2, 4] {
        let repository = Repository::new("sha1");
        repository.commit("a/b", "1");
        repository.git(&format!("update-index --index-version={version}"));
        let mut sides = vec![read(&repository, "index")];
        for path in ["a/c", "d"] {
            stage(&repository, path, "1");
            sides.push(read(&repository, "index"));
        }
        for side in 0..3 {
            for (at, bits) in (0..sides[side].len()).flat_map(|at| [(at, 1), (at, 0x40), (at, 255)])
            {
                let mut sides = sides.clone();
                sides[side][at] ^= bits;
                let merged = take_back(INDEX, &sides[0], &sides[1], &sides[2]);
                assert!(merged.is_none_or(|it| indexes_agree(&it, &it)), "{side}, {at}, {bits}");
            }
        }
    }
}
