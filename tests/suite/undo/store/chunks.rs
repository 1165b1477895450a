//! Large files, which are stored in chunks.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;

use hotcell_tests::Lab;

use super::super::{assert_is, copy, files_in, store_of, stored};
use super::{assert_finds, flip, noise, packs_size};

#[test]
fn a_changed_page_and_an_appended_line_store_little() {
    let lab = Lab::new();
    let database =
        File::options().write(true).open(lab.write("app.db", noise(0, 8 << 20))).unwrap();
    let lines: String =
        (0..200_000).map(|number| format!("request {number} took 3 ms\n")).collect();
    let mut log = File::options().append(true).open(lab.write("server.txt", &lines)).unwrap();
    let before = copy(&lab);
    lab.hotcell(&["checkpoint"]).ok();
    let first = packs_size(&lab);
    assert!(first < 9 << 20, "{first}");
    assert!(stored(&lab, "request 123456 took") && !stored(&lab, "request 200000 took"));

    log.write_all(b"one more line\n").unwrap();
    lab.hotcell(&["checkpoint"]).ok();
    let second = packs_size(&lab);
    assert!(second - first < 32 << 10, "{}", second - first);
    for round in 1..=5 {
        database.write_all_at(&noise(round, 4096), round << 20).unwrap();
        lab.hotcell(&["checkpoint"]).ok();
    }
    assert!(packs_size(&lab) - second < 5 * (300 << 10), "{}", packs_size(&lab) - second);

    lab.hotcell(&["gc"]).ok();
    lab.hotcell(&["verify"]).ok();
    lab.hotcell(&["restore", "--yes", "1"]).ok();
    assert_is(&lab, &before, "after the restore");
}

#[test]
fn a_damaged_chunk_is_mended_from_any_version_that_has_it() {
    let (lab, content) = (Lab::new(), noise(0, 1 << 20));
    lab.write("large", &content);
    let before = copy(&lab);
    lab.hotcell(&["checkpoint"]).ok();
    let spoil_first_chunk = || {
        let holds = |pack: &std::path::PathBuf| fs::metadata(pack).unwrap().len() > 1 << 19;
        flip(&files_in(&store_of(&lab).join("packs")).into_iter().find(holds).unwrap(), 100);
        assert_finds(&lab, "needs it for ./large");
    };
    spoil_first_chunk();
    lab.hotcell(&["verify", "--repair"]).ok();

    let later = [&content[..], b"more"].concat();
    fs::remove_file(lab.path("large")).unwrap();
    let other = lab.write("~/other/later", later);
    lab.hotcell(&["checkpoint", "--workspace", other.parent().unwrap().to_str().unwrap()]).ok();
    spoil_first_chunk();
    lab.hotcell(&["verify", "--repair"]).ok();
    lab.hotcell(&["restore", "--yes", "1"]).ok();
    assert_is(&lab, &before, "after the repairs");
}
