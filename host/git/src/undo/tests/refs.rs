use super::*;

fn stash(repository: &Repository, name: &str) {
    repository.write("a", name);
    repository.git(&format!("stash -m {name}"));
}

#[test]
fn dropped_stashes_return_to_their_places_and_added_ones_go() {
    const LOG: &str = "logs/refs/stash";
    for format in ["sha1", "sha256"] {
        let repository = Repository::new(format);
        repository.commit("a", "1");
        ["one", "two", "three", "four"].iter().for_each(|name| stash(&repository, name));
        let before = read(&repository, LOG);
        repository.git("stash drop 3");
        repository.git("stash drop 1");
        stash(&repository, "cells");
        let after = read(&repository, LOG);
        stash(&repository, "persons");
        assert!(undo(&repository, LOG, &before, &after));
        assert!(read(&repository, LOG).starts_with(&before));
        let names = ["persons", "four", "three", "two", "one"];
        let listed = names.map(|name| format!("On main: {name}")).join("\n");
        assert_eq!(repository.git("stash list --format=%gs"), listed);
        for (number, name) in names.into_iter().enumerate() {
            let shown = repository.command(&format!("show stash@{{{number}}}:a")).output().unwrap();
            assert_eq!((shown.stdout, shown.stderr), (name.into(), vec![]));
        }
        repository.git("fsck --strict");
    }
}

#[test]
fn lines_of_a_log_go_by_their_time_and_equal_ones_are_counted() {
    let log = |times: &[u32]| {
        let id = "a".repeat(40);
        let line = |time| format!("{id} {id} a <a@a.test> {time} +0000\tb\n").into_bytes();
        times.iter().flat_map(line).collect::<Vec<u8>>()
    };
    let merge =
        |before, after, now| take_back(Some(Part::Log), &log(before), &log(after), &log(now));
    assert_eq!(merge(&[1, 9, 30], &[], &[5, 10]), Some(log(&[1, 5, 9, 10, 30])));
    assert_eq!(merge(&[1], &[1, 1], &[1, 1, 1]), Some(log(&[1, 1])));
    assert_eq!(merge(&[1, 2], &[1, 2, 3], &[2, 4]), Some(log(&[2, 4])));
}

#[test]
fn packed_refs_merge_by_ref_into_what_git_would_write() {
    for format in ["sha1", "sha256"] {
        let repository = Repository::new(format);
        let pack = |steps: &[&str]| {
            steps.iter().for_each(|step| _ = repository.git(step));
            repository.git("pack-refs --all");
            read(&repository, "packed-refs")
        };
        repository.commit("a", "1");
        repository.commit("a", "2");
        let before = pack(&["tag -a -m a v1", "branch a", "branch moved"]);
        let after = pack(&["tag -d v1", "branch -D a", "branch -f moved HEAD~", "tag -a -m a v2"]);
        let now = pack(&["branch a-b", "tag -a -m a v3"]);
        let clashing = pack(&["branch a/b"]);
        let moved_again = pack(&["branch -D a/b moved"]);
        for now in [clashing, moved_again] {
            assert_eq!(take_back(Some(Part::Ref), &before, &after, &now), None);
        }
        repository.write(".git/packed-refs", &before);
        let merged = take_back(Some(Part::Ref), &before, &after, &now).unwrap();
        let v3 = str::from_utf8(&now).unwrap().lines().find(|it| it.ends_with("v3")).unwrap();
        let v3 = format!("update-ref refs/tags/v3 {}", v3.split(' ').next().unwrap());
        assert_eq!(merged, pack(&["branch a-b", &v3]));

        // A file without a header need not have peeled lines.
        let plain = before.split_inclusive(|&it| it == b'\n').filter(|it| !b"#^".contains(&it[0]));
        repository.write(".git/packed-refs", &now);
        assert!(undo(&repository, "packed-refs", &Vec::from_iter(plain).concat(), &after));
        assert!(repository.git("show-ref -d v1").ends_with("refs/tags/v1^{}"));
    }
}

#[test]
fn a_loose_ref_comes_back_only_if_it_has_not_moved_again() {
    let [a, b, c] = ["a", "b", "c"].map(|digit| (digit.repeat(40) + "\n").into_bytes());
    assert_eq!(take_back(Some(Part::Ref), &a, &b, &b), Some(a.clone()));
    for now in [&c[..], b"ref: refs/heads/a\n", b""] {
        assert_eq!(take_back(Some(Part::Ref), &a, &b, now), None);
    }
}

#[test]
fn only_refs_whose_value_changes_are_moves() {
    let repository = Repository::new("sha1");
    let (old, new) = (repository.commit("a", "1"), repository.commit("a", "2"));
    let moves = |written: &[(&str, Option<&str>, Option<&str>)]| {
        let written = written.iter().map(|(name, from, to)| {
            (Path::new(name), from.map(str::as_bytes), to.map(str::as_bytes))
        });
        let show = |RefMove { name, from, to }| {
            let [from, to] = [from, to].map(|it| it.unwrap_or("none".into()));
            format!("{name}: {from} > {to}").replace(&old, "old").replace(&new, "new")
        };
        Vec::from_iter(
            ref_moves(&repository.common(), &Vec::from_iter(written)).into_iter().map(show),
        )
    };
    let text = |name| String::from_utf8(read(&repository, name)).unwrap();
    let (main, loose) = ("refs/heads/main", text("refs/heads/main"));
    repository.git("pack-refs --all");
    let packed = text("packed-refs");
    assert!(moves(&[(main, None, Some(&loose)), ("packed-refs", Some(&packed), None)]).is_empty());
    assert_eq!(moves(&[(main, None, Some(&old))]), ["refs/heads/main: new > old"]);

    let other = format!("{old} refs/../../a\n{old} refs/heads/a\n{old} {main}\n");
    let written = [
        ("packed-refs", Some(&*packed), Some(&*other)),
        ("HEAD", Some("ref: refs/heads/main\n"), Some(&old)),
        ("refs/heads/a.lock", None, Some(&old)),
        ("ORIG_HEAD", None, Some(&old)),
    ];
    let all = ["HEAD: ref: refs/heads/main > old", "refs/heads/a: none > old"];
    assert_eq!(moves(&written), [&all[..], &["refs/heads/main: new > old"]].concat());
    repository.write(".git/refs/heads/main", &loose);
    assert_eq!(moves(&written), all);
}
