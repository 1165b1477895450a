//! Changes and the journal in a check and in a bundle.

use super::*;
use crate::Why;

#[test]
fn verify_finds_what_a_change_or_the_journal_lacks() {
    let mut scratch = Scratch::new();
    scratch.change("d/f", Some(b"old"), Some(b"new"));
    let unheld = Edit { unheld: true, ..scratch.edit("large", None, Some(b"unheld")) };
    let checkpoint = scratch.with_change(unheld);
    scratch.publish(checkpoint);
    scratch.lose(b"unheld");
    scratch.file(b"pending");
    scratch.journal(&[b"pending"], "{\"obj");
    assert_eq!(scratch.problems(), "");

    scratch.lose(b"old");
    scratch.lose(b"pending");
    let change = scratch.store.checkpoint(2).unwrap().change.unwrap();
    let change = scratch.store.read().unwrap().objects.read(change).unwrap();
    scratch.lose(&change);
    let problems = scratch.problems();
    for words in ["1 needs it for ./d/f", "the change of checkpoint 2", "in no checkpoint yet"] {
        assert!(problems.contains(words), "{problems}");
    }
}

#[test]
fn no_rename_has_the_workspaces_own_folder() {
    let opens = |(from, to)| {
        let json = serde_json::json!({"steps": [{"move": {"from": from, "to": to}}], "version": 2});
        Change::parse(json.to_string().as_bytes()).is_ok()
    };
    assert_eq!([("a", "b"), (".", "b"), ("a", ".")].map(opens), [true, false, false]);
}

#[test]
fn a_bundle_has_a_change_with_its_chunks_and_not_the_checkpoint_before() {
    let (mut scratch, large) = (Scratch::new(), noise(1, 600_000));
    scratch.change("other", None, Some(b"of another run"));
    scratch.change("f", Some(&large), Some(b"short"));
    let folder = scratch.folder.path().join("bundle");
    scratch.store.export(&[2], &folder).unwrap();

    let bundle = Store::bundled(&folder).unwrap();
    assert_eq!((problems(&bundle), bundle.checkpoints().unwrap().len()), (String::new(), 1));
    let objects = bundle.read().unwrap().objects;
    assert!(objects.read(Digest::of(&large)).unwrap() == large);
    assert!(!objects.has(&Digest::of(b"of another run")));
}

#[test]
fn a_file_of_a_change_that_has_become_private_is_reported() {
    let mut scratch = Scratch::new();
    scratch.change("keys/one", Some(b"secret"), None);
    scratch.change("token", None, Some(b"secret too"));
    scratch.change("plain", None, Some(b"text"));
    assert!(scratch.store.private_by_now(&[1, 2, 3]).unwrap().is_empty());

    let private = Entry::LeftOut(Why::Private);
    let entries = vec![("keys".as_ref(), private.clone())];
    let tree = scratch.add(|objects, pack| seal_entries(entries, objects, pack).unwrap());
    scratch.publish(Checkpoint { tree: Some(tree.manifest), ..Checkpoint::default() });
    let edit = Edit { after: Some(private), ..scratch.edit("token", None, None) };
    let checkpoint = scratch.with_change(edit);
    scratch.publish(checkpoint);
    let found = |ids| Vec::from_iter(scratch.store.private_by_now(ids).unwrap());
    assert_eq!(found(&[1, 2, 3]), ["keys", "token"].map(std::path::PathBuf::from));
    assert!(found(&[3]).is_empty());
}
