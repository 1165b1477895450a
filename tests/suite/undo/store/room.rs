//! What `gc` gives up when a store is over its size.

use hotcell_tests::Lab;
use serde_json::json;

use super::super::checkpoints;
use super::noise;

const SIZE: usize = 100_000;

/// The first checkpoint has the only copy of `notes`, and each of ten has another `app.db`.
fn churned() -> Lab {
    let lab = Lab::new();
    lab.write("notes", "the only copy");
    for version in 1..=10 {
        lab.write("app.db", noise(version, SIZE));
        lab.hotcell(&["checkpoint"]).ok();
        lab.host("rm -f notes").ok();
    }
    lab
}

#[test]
fn the_versions_of_what_churns_go_before_an_only_copy() {
    let lab = churned();
    let collected = lab.hotcell(&["gc", "--json", "--max-size", "250000B"]);
    collected.says("gc dropped 6 intermediate versions (6 of app.db).");
    let given_up = &collected.json()["checkpoints"]["for_room"][0];
    assert_eq!([&given_up["checkpoints"], &given_up["versions"]], [0, 6]);
    assert_eq!(given_up["paths"], json!([{"path": "app.db", "versions": 6}]));
    assert_eq!(checkpoints(&lab).len(), 10);
    lab.hotcell(&["verify"]).ok();

    let restore = |id| lab.hotcell(&["restore", "--yes", id]);
    let has = |version| std::fs::read(lab.path("app.db")).unwrap() == noise(version, SIZE);
    let refused = restore("2");
    assert!(refused.status == 1 && refused.stdout.contains("to make room"), "{refused:?}");
    assert!(has(10));
    restore("1").ok();
    assert!(has(1) && lab.read("notes") == "the only copy");

    lab.write("again", noise(2, SIZE));
    restore("2").ok();
    assert!(has(2));
}

#[test]
fn a_bare_undo_goes_on_past_a_change_whose_version_was_dropped() {
    let lab = Lab::new();
    lab.write("notes", "the only copy");
    lab.cell("rm notes").ok();
    for version in 1..=10 {
        lab.write("~/next", noise(version, SIZE));
        lab.host("mv ~/next next").ok();
        lab.cell("cat next >app.db").ok();
    }
    lab.hotcell(&["gc", "--max-size", "450000B"]).says("dropped").ok();
    // What comes back after a gap is not what the later change found.
    let undo = || lab.hotcell(&["undo", "--yes", "--force"]);
    let told: Vec<_> = (0..11).map(|_| undo()).collect();
    assert!(told.iter().any(|it| it.status == 1 && it.stdout.contains("to make room")));
    assert_eq!(lab.read("notes"), "the only copy");
}

#[test]
fn the_next_run_says_what_the_gc_that_ran_by_itself_gave_up() {
    let lab = churned();
    lab.hotcell(&["gc", "--unattended", "--max-size", "150000B"]).ok();
    lab.cell("true").says(
        "gc dropped 6 intermediate versions (6 of app.db) and removed 2 checkpoints that had not",
    );
    lab.hotcell(&["verify"]).ok();
}
