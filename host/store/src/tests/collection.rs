//! What a collection keeps, and what it gives up first.

use super::*;

const SIZE: usize = 10_000;

/// Overwrites `path` until it has had `count` versions, and returns them.
fn churn(scratch: &mut Scratch, path: &str, seed: u64, count: u64, size: usize) -> Vec<Vec<u8>> {
    let versions: Vec<_> = (seed..seed + count).map(|seed| noise(seed, size)).collect();
    versions.windows(2).for_each(|pair| scratch.change(path, Some(&pair[0]), Some(&pair[1])));
    versions
}

/// Publishes the two checkpoints that always stay whole.
fn settle(scratch: &mut Scratch) {
    scratch.change("last", None, Some(b"1"));
    scratch.change("last", Some(b"1"), Some(b"2"));
}

fn held(scratch: &Scratch, versions: &[Vec<u8>]) -> String {
    versions.iter().map(|version| if scratch.has(version) { 'x' } else { '-' }).collect()
}

#[test]
fn a_checkpoint_that_is_taken_during_a_collection_keeps_its_old_objects() {
    let (mut scratch, back) = (Scratch::new(), noise(1, 600_000));
    [&back[..], b"gone", b"third", b"fourth"].iter().for_each(|content| scratch.tree(content));
    std::thread::sleep(Duration::from_millis(2));
    let (mut collector, retention) = scratch.store.prepare(Duration::ZERO, 0).unwrap();
    scratch.tree(&back);
    scratch.tree(b"new");
    let lock = collector.lock().unwrap();
    let Collected { removed, kept, .. } = collector.collect(&lock, retention).unwrap();

    assert_eq!((removed, kept), (2, 4));
    assert_eq!([&back[..], b"new", b"gone"].map(|it| scratch.has(it)), [true, true, false]);
    assert_eq!(scratch.problems(), "");
}

#[test]
fn a_checkpoint_that_the_listing_missed_keeps_its_objects() {
    let mut scratch = Scratch::new();
    ["gone", "second", "missed", "fourth"].iter().for_each(|it| scratch.tree(it.as_bytes()));
    let objects = Objects::load(&scratch.store.folder).unwrap();
    let mut log = scratch.store.log().unwrap();
    log.remove(2);
    let retention = scratch.store.choose(log, &objects, Duration::ZERO, 0);
    let mut collector = Writer::with_objects(scratch.store.clone(), objects);
    let lock = collector.lock().unwrap();
    collector.collect(&lock, retention).unwrap();
    assert_eq!([scratch.has(b"missed"), scratch.has(b"gone")], [true, false]);
}

#[test]
fn what_the_journal_names_under_the_lock_stays() {
    let (mut scratch, pending) = (Scratch::new(), noise(1, 600_000));
    [&pending[..], b"stray", b"cut short"].iter().for_each(|content| _ = scratch.file(content));
    let (mut collector, retention) = scratch.store.prepare(KEPT_AGE, 0).unwrap();
    scratch.journal(&[&pending], &format!("{{\"objects\":[\"{}\"]}}", Digest::of(b"cut short")));
    let lock = collector.lock().unwrap();
    collector.collect(&lock, retention).unwrap();
    assert_eq!(
        [&pending[..], b"stray", b"cut short"].map(|it| scratch.has(it)),
        [true, false, false]
    );
}

#[test]
fn no_object_goes_while_a_line_of_the_journal_is_damaged() {
    let mut scratch = Scratch::new();
    scratch.file(b"perhaps pending");
    scratch.journal(&[], "{\"objects\":[\"x\n");
    scratch.expire_all();
    assert!(scratch.has(b"perhaps pending") && scratch.problems().contains("a line is damaged"));
    scratch.journal(&[], "");
    scratch.expire_all();
    assert!(!scratch.has(b"perhaps pending"));
}

#[test]
fn chunks_stay_while_a_damaged_index_hides_their_list() {
    let (mut scratch, content) = (Scratch::new(), noise(1, 600_000));
    scratch.file(&[&content[..], b"more"].concat());
    scratch.change("f", Some(&content), None);
    let (digest, packs) = (Digest::of(&content), scratch.brain.objects().packs());
    let pack = &packs.iter().find(|pack| pack.find(&digest).unwrap().is_some()).unwrap().path;
    let mut bytes = fs::read(pack).unwrap();
    let row = bytes.windows(32).rposition(|found| found == digest.0).unwrap();
    bytes[row + 31] ^= 1;
    fs::write(pack, bytes).unwrap();
    scratch.expire_all();
    assert!(!scratch.has(&content));
    scratch.store.verify(Some(&|| Ok(()))).unwrap();
    assert!(scratch.has(&content) && scratch.problems().is_empty());
}

#[test]
fn only_a_difference_of_trees_needs_the_expired_checkpoint_before_it() {
    for (has_change, removed) in [(true, 1), (false, 0)] {
        let mut scratch = Scratch::new();
        scratch.publish(Checkpoint { time_ms: 1, ..Checkpoint::default() });
        match has_change {
            true => scratch.change("f", None, Some(b"new")),
            false => scratch.tree(b"new"),
        }
        settle(&mut scratch);
        let collected = scratch.gc(u64::MAX);
        assert_eq!((collected.removed, collected.for_room), (removed, Vec::new()));
    }
}

#[test]
fn what_churns_most_goes_first_and_checkpoints_go_last() {
    let mut scratch = Scratch::new();
    let notes = churn(&mut scratch, "notes", 100, 3, SIZE);
    scratch.change("notes", Some(&notes[2]), None);
    scratch.change("notes", None, Some(b"begun again"));
    let database = churn(&mut scratch, "app.db", 200, 10, SIZE);
    settle(&mut scratch);
    let state = |scratch: &Scratch| [held(scratch, &notes), held(scratch, &database)];

    // One version of each size is the largest checkpoint, and the changes take under a half.
    let room = |versions: u64| (versions - 1) * SIZE as u64 + SIZE as u64 / 2;
    assert_eq!(scratch.gc(room(13)).for_room, []);
    let given_up = scratch.gc(room(10)).for_room.remove(0);
    assert_eq!(state(&scratch), ["xxx", "x---xxxxxx"]);
    assert_eq!(
        given_up.to_string(),
        "To make room in the checkpoints of project, gc dropped 3 intermediate versions (3 of app.db)."
    );
    let given_up = scratch.gc(room(4)).for_room.remove(0);
    assert_eq!(state(&scratch), ["x-x", "x--------x"]);
    assert_eq!((given_up.checkpoints, given_up.versions, given_up.paths.len()), (0, 6, 2));
    assert_eq!(scratch.gc(room(4)).for_room, []);

    let given_up = scratch.gc(room(2)).for_room.remove(0);
    assert_eq!(state(&scratch), ["---", "x--------x"]);
    assert!(given_up.to_string().ends_with("gc removed 3 checkpoints that had not expired."));
}

#[test]
fn a_version_that_was_deleted_outlasts_one_that_was_overwritten() {
    let mut scratch = Scratch::new();
    let rotated: Vec<_> = (0..5).map(|seed| noise(seed, SIZE)).collect();
    rotated.iter().for_each(|version| scratch.change("log", Some(version), None));
    let edited = churn(&mut scratch, "edited", 100, 3, SIZE);
    settle(&mut scratch);
    scratch.gc(5 * SIZE as u64 + SIZE as u64 / 2);
    assert_eq!([held(&scratch, &rotated), held(&scratch, &edited)], ["x-xxx", "x-x"]);
}

#[test]
fn a_version_stays_while_it_is_another_paths_only_copy_or_pending() {
    let mut scratch = Scratch::new();
    let versions = churn(&mut scratch, "app.db", 0, 6, SIZE);
    scratch.change("backup.db", Some(&versions[1]), None);
    scratch.journal(&[&versions[2]], "");
    settle(&mut scratch);
    assert_eq!(scratch.gc(3 * SIZE as u64 + SIZE as u64 / 2).removed, 0);
    assert_eq!(held(&scratch, &versions), "xxx--x");
}

#[test]
fn a_dropped_version_is_told_from_a_lost_one_until_it_is_stored_again() {
    let mut scratch = Scratch::new();
    let versions = churn(&mut scratch, "app.db", 0, 3, 600_000);
    settle(&mut scratch);
    scratch.gc(700_000);
    let (objects, dropped) = (scratch.store.read().unwrap().objects, Digest::of(&versions[1]));
    assert!(objects.read(dropped).unwrap_err().to_string().contains("gc dropped this version"));
    assert!(objects.is_dropped(&dropped) && !objects.is_dropped(&Digest::of(b"never stored")));
    let folder = scratch.folder.path().join("bundle");
    scratch.store.export(&[1, 2], &folder).unwrap();
    assert_eq!(problems(&Store::bundled(&folder).unwrap()), "");

    let list = scratch.store.folder.join(crate::dropped::DROPPED);
    let whole = fs::read(&list).unwrap();
    for at in 0..whole.len() {
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        fs::write(&list, bytes).unwrap();
        assert!(scratch.problems().contains("dropped-v2: it is damaged"));
    }
    fs::write(&list, whole).unwrap();

    scratch.file(&versions[1]);
    assert_eq!(held(&scratch, &versions), "xxx");
    scratch.gc(u64::MAX);
    assert!(held(&scratch, &versions) == "xxx" && !list.exists());
}
