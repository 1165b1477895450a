//! The files that a run changed.

use hotcell_tests::{Lab, Mcp, Screen};
use serde_json::{Value, json};

/// Each as `change path size`.
fn listed(lab: &Lab) -> Vec<String> {
    let word = |value: &Value| value.as_str().unwrap().to_owned();
    let line = |it: &Value| format!("{} {} {}", word(&it["change"]), word(&it["path"]), it["size"]);
    lab.hotcell(&["artifacts", "--json"]).json()["files"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

#[test]
fn a_run_without_checkpoints_lists_what_it_made_changed_and_removed() {
    let lab = Lab::with_repository();
    for name in ["kept", "opened", "old/a", "old/b"] {
        lab.write(name, "1\n");
    }
    lab.cell(
        "mkdir -p out/deep node_modules/x; echo four >out/deep/new; echo >node_modules/x/y
         echo more >>README; rm -r old; echo >scratch; rm scratch; git commit -qam second",
    )
    .ok();
    lab.write("persons", "");
    let expected = [
        "changed README 13",
        "made node_modules null",
        "removed old/a null",
        "removed old/b null",
        "made out/deep/new 5",
    ];
    assert_eq!(listed(&lab), expected);
    assert!(lab.hotcell(&["artifacts"]).ok().contains("made     5B    live    out/deep/new"));
    let tree = lab.hotcell(&["artifacts", "--tree"]).ok();
    assert!(tree.ends_with("└── out/\n    └── deep/\n        └── new (made, 5B)"), "{tree}");

    lab.host("rm -r node_modules").ok();
    let paths = ["README", "out/deep/new"].map(|path| lab.path(path).display().to_string());
    assert_eq!(lab.hotcell(&["artifacts", "--path"]).ok(), paths.join("\n"));
    lab.cell("cat README").ok();
    assert!(lab.hotcell(&["artifacts"]).ok().ends_with("changed no files."));
}

#[test]
fn the_changes_of_many_calls_add_up_and_a_persons_between_them_do_not_count() {
    let lab = Lab::with_repository();
    let mut server = Mcp::start(&lab);
    server.exec("mkdir d; echo 1 >d/a; echo 1 >b; rm README").ok();
    lab.write("persons", "");
    server.exec("rm -r d; echo 22 >b; echo >README; touch $'\\xff'").ok();
    server.finish().ok();
    assert_eq!(listed(&lab), ["changed README 1", "made b 3", "made \u{fffd} 0"]);
    let odd = &lab.hotcell(&["artifacts", "--json"]).json()["files"][2];
    assert_eq!([&odd["path_base64"], &odd["exists"]], [&json!("/w=="), &json!(true)]);
}

#[test]
fn more_files_than_can_be_followed_are_said_to_be_partial() {
    let lab = Lab::new();
    lab.cell("mkdir /tmp/many && (cd /tmp/many; seq 10001 | xargs touch) && mv /tmp/many .").ok();
    let report = lab.hotcell(&["artifacts", "--json"]).json();
    let count = report["files"].as_array().unwrap().len();
    // A slow machine spreads them over several looks, and then it has them all.
    assert!(count == 10_001 || (count >= 9_999 && report["partial"] == true), "{count}");
}

#[test]
fn a_remote_cells_files_are_harvested() {
    let Some(lab) = Lab::over_ssh() else { return };
    lab.cell("echo far >result").ok();
    let file = &lab.hotcell(&["artifacts", "--json"]).json()["files"][0];
    assert_eq!(
        [&file["path"], &file["origin"], &file["size"]],
        [&json!("result"), &json!("harvested"), &json!(4)]
    );
}

#[test]
fn only_a_run_that_changed_files_and_ends_on_a_terminal_prints_a_summary() {
    let lab = Lab::new();
    let line = "$HOTCELL run -- true; echo one; $HOTCELL run -- touch a b c d e f; echo two";
    let mut screen = Screen::open(&lab, line);
    assert!(!screen.await_text("one").contains("changed"));
    let summary = screen.await_text("two");
    assert!(summary.contains("changed 6 files") && summary.contains("a (made, 0B)"), "{summary}");
    assert!(summary.contains(&format!("hotcell artifacts {}", super::latest(&lab))));
    assert!(!lab.cell("touch g").stderr.contains("changed"));
}

#[test]
fn nothing_behind_a_symlink_is_an_artifact() {
    let lab = Lab::new();
    for name in ["d/in/old", "~/out/in/unseen", "~/out/made"] {
        lab.write(name, "");
    }
    let mut server = Mcp::start(&lab);
    server.exec("touch d/made plain").ok();
    server.exec("rm -r d; ln -s ../out d").ok();
    server.finish().ok();
    assert!(!lab.hotcell(&["logs", "--json"]).ok().contains("unseen"));
    let paths = ["d", "plain"].map(|path| lab.path(path).display().to_string());
    assert_eq!(lab.hotcell(&["artifacts", "--path"]).ok(), paths.join("\n"));
}
