//! Tests of a whole store, for what no command can bring about by itself.

mod changes;
mod collection;
mod packs;

use std::fs;
use std::time::Duration;

use tempfile::TempDir;

use crate::{
    Change, Checkpoint, Collected, Digest, Edit, Entry, JOURNAL, KEPT_AGE, Objects, PackWriter,
    Step, Store, Writer, seal_entries,
};

/// Bytes that neither compress nor repeat.
fn noise(seed: u64, size: usize) -> Vec<u8> {
    let block = |number: u64| Digest::of([seed, number].map(u64::to_le_bytes).as_flattened()).0;
    let mut bytes = Vec::with_capacity(size + 32);
    (0..size.div_ceil(32) as u64).for_each(|number| bytes.extend_from_slice(&block(number)));
    bytes.truncate(size);
    bytes
}

/// A store in a scratch folder, with a brain that writes to it.
struct Scratch {
    store: Store,
    brain: Writer,
    folder: TempDir,
}

impl Scratch {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::at(folder.path().join("project/checkpoints")).unwrap();
        Self { brain: Writer::new(store.clone()), store, folder }
    }

    fn add<T>(&mut self, fill: impl FnOnce(&Objects, &mut PackWriter) -> T) -> T {
        let (lock, mut pack) = (self.brain.lock().unwrap(), self.brain.pack());
        let filled = fill(self.brain.objects(), &mut pack);
        self.brain.add(&lock, pack, false).unwrap();
        filled
    }

    fn file(&mut self, content: &[u8]) -> Entry {
        let digest = self.add(|objects, pack| pack.add_bytes(objects, content).unwrap());
        Entry::File { mode: 0o644, size: content.len() as u64, content: digest }
    }

    fn publish(&mut self, checkpoint: Checkpoint) {
        let lock = self.brain.lock().unwrap();
        let time_ms = jiff::Timestamp::now().as_millisecond().unsigned_abs();
        let time_ms = if checkpoint.time_ms == 0 { time_ms } else { checkpoint.time_ms };
        self.brain.publish(&lock, Checkpoint { changed: 1, time_ms, ..checkpoint }).unwrap();
    }

    /// Publishes a workspace of one file.
    fn tree(&mut self, content: &[u8]) {
        let entries = vec![("file".as_ref(), self.file(content))];
        let tree = self.add(|objects, pack| seal_entries(entries, objects, pack).unwrap());
        let (size, tree) = (tree.totals.size, Some(tree.manifest));
        self.publish(Checkpoint { files: 1, size, tree, ..Checkpoint::default() });
    }

    fn edit(&mut self, path: &str, before: Option<&[u8]>, after: Option<&[u8]>) -> Edit {
        let [before, after] = [before, after].map(|end| end.map(|content| self.file(content)));
        Edit { path: path.into(), before, after, linked: None, obeyed: false, unheld: false }
    }

    /// Returns a checkpoint with a change of one edit, and no tree.
    fn with_change(&mut self, edit: Edit) -> Checkpoint {
        let change = Change(vec![Step::Edit(edit)]);
        let change = Some(self.add(|objects, pack| change.store(objects, pack).unwrap()));
        Checkpoint { change, ..Checkpoint::default() }
    }

    fn change(&mut self, path: &str, before: Option<&[u8]>, after: Option<&[u8]>) {
        let edit = self.edit(path, before, after);
        let checkpoint = self.with_change(edit);
        self.publish(checkpoint);
    }

    /// Has the journal name these contents, and end with `rest`.
    fn journal(&self, contents: &[&[u8]], rest: &str) {
        let line = |content: &&[u8]| format!("{{\"objects\":[\"{}\"]}}\n", Digest::of(content));
        let lines = contents.iter().map(line).collect::<String>() + rest;
        hotcell_places::write_private_file(&self.store.folder.join(JOURNAL), lines.as_bytes())
            .unwrap();
    }

    fn has(&self, content: &[u8]) -> bool {
        let read = self.store.read().unwrap().objects.read(Digest::of(content));
        read.is_ok_and(|found| found == content)
    }

    /// Collects with this size, and checks that the store is sound afterwards.
    #[track_caller]
    fn gc(&self, size: u64) -> Collected {
        let collected = self.store.gc(KEPT_AGE, size).unwrap();
        assert_eq!(self.problems(), "");
        collected
    }

    fn expire_all(&self) -> Collected {
        std::thread::sleep(Duration::from_millis(2));
        self.store.gc(Duration::ZERO, u64::MAX).unwrap()
    }

    fn problems(&self) -> String {
        problems(&self.store)
    }

    /// Removes the pack that has this content.
    fn lose(&self, content: &[u8]) {
        let (objects, digest) = (self.store.read().unwrap().objects, Digest::of(content));
        let pack = objects.packs().iter().find(|pack| pack.find(&digest).unwrap().is_some());
        fs::remove_file(&pack.unwrap().path).unwrap();
    }
}

fn problems(store: &Store) -> String {
    let findings = store.verify(None).unwrap();
    findings.iter().map(|it| format!("{}: {}\n", it.subject, it.problem)).collect()
}
