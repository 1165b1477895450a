//! Adding objects to packs, and finding them there.

use std::io::{self, Read};
use std::sync::Mutex;

use super::*;
use crate::format::{FORMAT, PREVIOUS};
use crate::lookup::Pack;
use crate::record::{LARGEST_CHUNK, Record};

fn rows_in_memory(objects: &Objects) -> usize {
    objects.packs().iter().map(Pack::held).sum()
}

/// Adds a pack whose rows have these digests, and no content.
fn add_rows(scratch: &mut Scratch, digests: impl Iterator<Item = Digest>) {
    scratch.add(|_, pack| digests.for_each(|it| pack.push(&Record::of(it, b"").unwrap()).unwrap()));
}

fn numbered(number: u32) -> Digest {
    Digest::of(&number.to_le_bytes())
}

#[test]
fn content_of_any_size_comes_back() {
    let mut scratch = Scratch::new();
    for size in [0, 1, 63, 64, LARGEST_CHUNK, LARGEST_CHUNK + 1, 5 * LARGEST_CHUNK] {
        for content in [noise(size as u64, size), vec![7; size]] {
            scratch.tree(&content);
            assert!(scratch.has(&content), "{size}");
        }
    }
    assert_eq!(scratch.problems(), "");
}

#[test]
fn an_index_is_read_only_while_it_is_asked_often() {
    const COUNT: u32 = 50_000;
    let mut scratch = Scratch::new();
    add_rows(&mut scratch, (0..COUNT).map(numbered));
    let finds = |objects: &Objects, step| {
        (0..2 * COUNT).step_by(step).all(|it| objects.has(&numbered(it)) == (it < COUNT))
    };
    scratch.file(b"one more");
    assert!(finds(scratch.brain.objects(), 250));
    assert!(rows_in_memory(scratch.brain.objects()) <= 1);
    assert!(finds(scratch.brain.objects(), 10));
    assert!(rows_in_memory(scratch.brain.objects()) >= COUNT as usize);
    scratch.brain.tidy(|| ()).unwrap();
    assert!(rows_in_memory(scratch.brain.objects()) <= 1);
}

#[test]
fn a_search_in_the_file_finds_each_row_however_the_digests_crowd() {
    let crowded = |start: u8, number: u32| {
        let mut digest = Digest([start; 32]);
        digest.0[28..].copy_from_slice(&number.to_be_bytes());
        digest
    };
    let all = || {
        (0..1000).flat_map(|it| [crowded(0, it), crowded(9, it), crowded(255, it), numbered(it)])
    };
    let mut scratch = Scratch::new();
    add_rows(&mut scratch, all().step_by(3));
    let pack = &scratch.brain.objects().packs()[0];
    let file = fs::File::open(&pack.path).unwrap();
    for (place, digest) in all().enumerate() {
        let found = pack.layout.search(&file, &digest).unwrap().map(|row| row.digest);
        assert_eq!(found, (place % 3 == 0).then_some(digest));
    }
}

#[test]
fn the_tries_to_read_a_growing_log_leave_no_chunk_of_their_own() {
    let (mut scratch, log) = (Scratch::new(), noise(1, 600_020));
    let mut packs_after_a_try = |size| {
        scratch.add(|objects, pack| {
            PackWriter::add_shared(
                &Mutex::new(pack),
                objects,
                &log[..],
                size,
                &mut Vec::new(),
                || false,
            )
            .unwrap()
        });
        scratch.brain.objects().packs().len()
    };
    assert_eq!([600_000, 600_010, 600_020].map(&mut packs_after_a_try), [1; 3]);
}

#[test]
fn content_that_changes_or_ends_while_it_is_read_is_not_named() {
    let mut scratch = Scratch::new();
    for size in [1000, 600_000] {
        let content = noise(1, size);
        for (claimed, is_unchanged, is_kept) in
            [(size, false, false), (size + 1, true, false), (size, true, true)]
        {
            let added = scratch.add(|objects, pack| {
                let (pack, size) = (Mutex::new(pack), claimed as u64);
                PackWriter::add_shared(&pack, objects, &content[..], size, &mut Vec::new(), || {
                    is_unchanged
                })
            });
            assert_eq!((added.unwrap().is_some(), scratch.has(&content)), (is_kept, is_kept));
        }
    }
}

#[test]
fn a_chunk_that_repeats_is_stored_once() {
    let (mut scratch, size) = (Scratch::new(), 64 << 20);
    let added = scratch.add(|objects, pack| {
        let zeros = io::repeat(0).take(size);
        PackWriter::add_shared(&Mutex::new(pack), objects, zeros, size, &mut Vec::new(), || true)
    });
    scratch.brain.objects().copy(added.unwrap().unwrap(), io::sink()).unwrap();
    assert!(scratch.store.packs_size().unwrap() < 10_000);
}

#[test]
fn joining_small_packs_makes_no_writer_scan_again() {
    let mut scratch = Scratch::new();
    (0..200_u8).for_each(|number| _ = scratch.file(&[number]));
    let mut other = Writer::new(scratch.store.clone());
    other.lock().unwrap();
    (0..2).for_each(|_| scratch.brain.tidy(|| ()).unwrap());
    other.lock().unwrap();
    for objects in [scratch.brain.objects(), other.objects()] {
        assert_eq!((objects.packs().len(), objects.epoch()), (1, 0));
        assert!((0..200_u8).all(|number| objects.has(&Digest::of(&[number]))));
    }
    scratch.expire_all();
    other.lock().unwrap();
    assert_eq!(other.objects().epoch(), 1);
}

/// Writes a pack of version 1 with one object, and returns its path and its bytes.
fn old_pack(scratch: &Scratch, content: &[u8]) -> (std::path::PathBuf, Vec<u8>) {
    let size = content.len() as u64;
    let numbers = [16, size, 16 + size, 1].map(u64::to_le_bytes);
    let tail = [&Digest::of(content).0[..], numbers.as_flattened()].concat();
    let path = scratch.brain.objects().path(Digest::of(&tail));
    let bytes = [b"hotcell pack v1\n", content, &tail].concat();
    hotcell_places::write_private_file(&path, &bytes).unwrap();
    (path, bytes)
}

#[test]
fn gc_cuts_the_large_objects_of_version_1_and_may_be_killed_before_the_old_pack_goes() {
    let (mut scratch, first) = (Scratch::new(), noise(1, 5 << 20));
    let second = [&first[..], b"appended"].concat();
    let old = [&first, &second].map(|content| old_pack(&scratch, content));
    hotcell_places::write_private_file(&scratch.store.folder.join(FORMAT), PREVIOUS).unwrap();
    assert!(scratch.has(&first) && scratch.problems().is_empty());
    let ends = [&first, &second].map(|it| Entry::File {
        mode: 0,
        size: it.len() as u64,
        content: Digest::of(it),
    });
    let [before, after] = ends.map(Some);
    let edit =
        Edit { path: "log".into(), before, after, linked: None, obeyed: false, unheld: false };
    let checkpoint = scratch.with_change(edit);
    scratch.publish(checkpoint);
    for _ in 0..2 {
        assert!(scratch.gc(u64::MAX).kept_bytes < 6 << 20);
        assert!(scratch.has(&first) && scratch.has(&second));
        for (path, bytes) in &old {
            assert!(!path.exists());
            hotcell_places::write_private_file(path, bytes).unwrap();
        }
        assert_eq!(scratch.problems(), "");
    }
}

#[test]
fn any_flipped_bit_of_a_pack_is_found_and_only_one_in_an_object_loses_anything() {
    let contents =
        [b"raw".to_vec(), b"compressed ".repeat(20), vec![0; LARGEST_CHUNK + 1], Vec::new()];
    let mut scratch = Scratch::new();
    scratch.add(|objects, pack| {
        contents.iter().for_each(|it| _ = pack.add_bytes(objects, it).unwrap())
    });
    let pack = &scratch.brain.objects().packs()[0];
    let (path, records) = (pack.path.clone(), 16..pack.layout.start as usize);
    let whole = fs::read(&path).unwrap();
    for at in 0..whole.len() {
        for bit in if records.contains(&at) { 0..8 } else { at % 8..at % 8 + 1 } {
            let mut bytes = whole.clone();
            bytes[at] ^= 1 << bit;
            fs::write(&path, bytes).unwrap();
            assert_ne!(scratch.problems(), "", "bit {bit} of byte {at}");
        }
        if !records.contains(&at) {
            let mut saved = scratch.brain.pack();
            saved.salvage(&fs::File::open(&path).unwrap()).unwrap();
            let mut digests = contents.iter().map(|it| &it[..]).chain([&contents[2][1..], &[0]]);
            assert!(digests.all(|content| saved.has(&Digest::of(content))), "byte {at}");
        }
    }
}
