//! The store itself: damage, repair and collection.

mod chunks;
mod room;
mod versions;

use std::fs;
use std::path::Path;

use hotcell_tests::{Lab, Mcp, eventually};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{assert_is, change, checkpoints, copy, files_in, store_of, stored, undo};

/// Bytes that neither compress nor repeat.
fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(size + 32);
    for number in 0..size.div_ceil(32) as u64 {
        bytes.extend_from_slice(&Sha256::digest(
            [seed, number].map(u64::to_le_bytes).as_flattened(),
        ));
    }
    bytes.truncate(size);
    bytes
}

fn packs_size(lab: &Lab) -> u64 {
    files_in(&store_of(lab).join("packs"))
        .iter()
        .map(|pack| fs::metadata(pack).unwrap().len())
        .sum()
}

fn flip(file: &Path, at: usize) {
    let mut bytes = fs::read(file).unwrap();
    bytes[at] ^= 1 << (at % 8);
    fs::write(file, bytes).unwrap();
}

/// Damages the object that has `text` in it, which is too short to be compressed.
fn spoil(lab: &Lab, text: &str) {
    let find = |pack: std::path::PathBuf| {
        let at = fs::read(&pack).unwrap().windows(text.len()).position(|it| it == text.as_bytes());
        Some((pack, at?))
    };
    let (pack, at) = files_in(&store_of(lab).join("packs")).into_iter().find_map(find).unwrap();
    flip(&pack, at);
}

#[track_caller]
fn assert_finds(lab: &Lab, words: &str) {
    let checked = lab.hotcell(&["verify"]);
    assert!(checked.status == 1 && checked.stdout.contains(words), "{words}: {checked:#?}");
}

#[test]
fn one_flipped_byte_in_any_object_or_manifest_is_found() {
    let lab = Lab::new();
    lab.write("d/f", "content");
    lab.hotcell(&["checkpoint"]).ok();
    lab.hotcell(&["verify"]).ok();
    let store = store_of(&lab);
    let files = [files_in(&store.join("packs")), files_in(&store.join("log"))].concat();
    assert_eq!(files.len(), 2);
    for file in files.iter().chain([&store.join("format.json")]) {
        for at in 0..fs::read(file).unwrap().len() {
            flip(file, at);
            let checked = lab.hotcell(&["verify"]);
            assert!(checked.status == 1, "byte {at} of {file:?}: {checked:#?}");
            flip(file, at);
        }
    }
    lab.hotcell(&["verify"]).ok();
}

#[test]
fn undo_writes_nothing_damaged_and_a_repair_mends_from_any_copy() {
    let lab = Lab::new();
    for (name, text) in [("stays", "still here"), ("goes", "elsewhere too"), ("sound", "fine")] {
        lab.write(name, text);
    }
    let before = copy(&lab);
    change(&lab, "rm goes sound");
    spoil(&lab, "still here");
    spoil(&lab, "elsewhere too");
    assert_finds(&lab, "does not match its hash");

    let undone = lab.hotcell(&["undo", "--yes"]);
    assert!(undone.status == 1 && undone.stdout.contains("is damaged"), "{undone:?}");
    assert_eq!(lab.host("ls -A").ok(), "sound\nstays");

    let repaired = lab.hotcell(&["verify", "--repair"]);
    assert!(repaired.status == 1 && repaired.stdout.contains("./stays (repaired)"), "{repaired:?}");
    assert_finds(&lab, "needs it for ./goes");
    let other = lab.write("~/other/copy", "elsewhere too");
    lab.hotcell(&["checkpoint", "--workspace", other.parent().unwrap().to_str().unwrap()]).ok();
    lab.hotcell(&["verify", "--repair"]).ok();
    lab.hotcell(&["verify"]).ok();
    undo(&lab);
    assert_is(&lab, &before, "after the repair");
}

#[test]
fn a_repair_recovers_all_from_a_pack_with_a_damaged_heading_or_index() {
    let lab = Lab::new();
    lab.write("d/one", "only in the store");
    lab.write("two", "so is this");
    let before = copy(&lab);
    lab.hotcell(&["checkpoint"]).ok();
    lab.host("rm -r d two").ok();
    let pack = files_in(&store_of(&lab).join("packs")).remove(0);
    let whole = fs::read(&pack).unwrap();
    // The count and the index's offset; a row's checksum, sizes, offset and hash; then the heading.
    let places = [8, 16, 24, 32, 40, 48, 60].map(|back| whole.len() - back);
    for at in places.into_iter().chain([3]) {
        files_in(pack.parent().unwrap()).iter().for_each(|file| fs::remove_file(file).unwrap());
        fs::write(&pack, &whole).unwrap();
        flip(&pack, at);
        assert_finds(&lab, "is damaged");
        lab.hotcell(&["verify", "--repair"]).ok();
    }
    lab.hotcell(&["restore", "--yes", "1"]).ok();
    assert_is(&lab, &before, "after the repairs");
}

#[test]
fn a_lost_manifest_and_an_open_mode_are_found_and_later_checkpoints_work() {
    let lab = Lab::new();
    for number in 0..3 {
        change(&lab, &format!("echo {number} >f"));
    }
    let (store, log) = (store_of(&lab), files_in(&store_of(&lab).join("log")));
    assert_eq!(lab.host(&format!("find {store:?} -perm /077")).ok(), "");
    lab.host(&format!("chmod 644 {:?}", log[0])).ok();
    assert_finds(&lab, "lets others in");
    lab.hotcell(&["verify", "--repair"]).ok();
    fs::remove_file(&log[1]).unwrap();
    assert_finds(&lab, "the chain is broken");

    flip(&log[3], 5);
    lab.hotcell(&["undo", "--yes"]).refused("cannot read checkpoint 4");
    change(&lab, "echo later >f");
    undo(&lab);
    assert_eq!(lab.read("f"), "2\n");
}

#[test]
fn gc_keeps_the_stated_age_and_size_and_a_running_cell_goes_on() {
    let lab = Lab::new();
    lab.write("stays", noise(0, 100_000));
    lab.host("mkdir {1..7}").ok();
    let mut mcp = Mcp::start(&lab);
    let write = |mcp: &mut Mcp, number: u32| {
        // Each file is its folder's only copy, so no version can be dropped in place of a checkpoint.
        let content = format!("echo content-$(({number})); head -c 10000 /dev/urandom");
        mcp.exec(&format!("rm -f ?/f; ({content}) >{number}/f")).stdout();
    };
    (1..=6).for_each(|number| write(&mut mcp, number));
    let ids = || checkpoints(&lab).iter().map(|it| it["id"].clone()).collect::<Value>();
    lab.hotcell(&["gc"]).ok();
    assert_eq!((checkpoints(&lab).len(), files_in(&store_of(&lab).join("packs")).len()), (7, 1));
    lab.hotcell(&["gc", "--max-size", "36KiB"])
        .says("removed 3 checkpoints that had not expired")
        .ok();
    assert_eq!(ids(), json!(["4", "5", "6", "7"]));
    // The oldest change has what it deleted.
    assert!(stored(&lab, "content-2") && !stored(&lab, "content-1"));
    eventually("all are over a second old", || {
        lab.hotcell(&["gc", "--max-age", "1s"]).ok();
        ids() == json!(["6", "7"])
    });
    write(&mut mcp, 2);
    write(&mut mcp, 7);
    lab.hotcell(&["verify"]).ok();
    undo(&lab);
    assert_eq!(lab.host("head -qn 1 ?/f").ok(), "content-2");
    lab.hotcell(&["undo", "--yes", "5"]).refused("no checkpoint 5");
}

#[test]
fn many_small_packs_are_joined_unasked() {
    let lab = Lab::new();
    change(&lab, "echo 1 >f");
    let packs = store_of(&lab).join("packs");
    for number in 0..128_u64 {
        let object = number.to_le_bytes();
        let numbers = [16_u64, 8, 24, 1].map(u64::to_le_bytes);
        let tail = [&Sha256::digest(object)[..], numbers.as_flattened()].concat();
        let pack = [b"hotcell pack v1\n", &object[..], &tail].concat();
        fs::write(packs.join(hex(&tail) + ".pack"), pack).unwrap();
    }
    undo(&lab);
    assert_eq!(files_in(&packs).len(), 1);
    lab.hotcell(&["verify"]).ok();
}

fn hex(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn undo_keeps_a_file_whose_stored_copy_is_damaged() {
    let lab = Lab::new();
    lab.write("edited", "old");
    change(&lab, "echo first $((1 + 1)) >edited; echo second $((1 + 1)) >made; touch other");
    spoil(&lab, "first 2");
    spoil(&lab, "second 2");
    let undone = lab.hotcell(&["undo", "--yes"]);
    assert!(undone.status == 1 && undone.stdout.contains("not safe"), "{undone:?}");
    assert_eq!(lab.host("ls -A; cat edited made").ok(), "edited\nmade\nfirst 2\nsecond 2");
    lab.hotcell(&["verify", "--repair"]).ok();
    undo(&lab);
    assert_eq!(lab.host("ls -A; cat edited").ok(), "edited\nold");
}

#[test]
fn gc_keeps_a_deleted_workspace_that_is_larger_than_its_size() {
    let lab = Lab::new();
    lab.write("large", noise(0, 100_000));
    let before = copy(&lab);
    change(&lab, "rm large");
    change(&lab, "touch later");
    lab.hotcell(&["gc", "--max-size", "32KiB"]).ok();
    lab.hotcell(&["restore", "--yes", "1"]).ok();
    assert_is(&lab, &before, "after the restore");
}

/// That is the one which knows what an unfinished loop needs.
#[test]
fn a_store_that_has_grown_starts_the_gc_that_reads_the_runs() {
    let lab = Lab::new();
    lab.hotcell(&["checkpoint"]).ok();
    let (packs, database) = (store_of(&lab).join("packs"), "~/.local/state/hotcell/runs/runs.db");
    fs::File::create(packs.join("ballast")).unwrap().set_len(513 << 20).unwrap();
    assert!(!lab.exists(database));
    let mut mcp = Mcp::start(&lab);
    mcp.exec("echo 1 >f").stdout();
    eventually("gc has run", || lab.exists(database) && files_in(&packs).len() == 2);
}
