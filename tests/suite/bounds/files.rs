//! The file tools.

use hotcell_tests::{Lab, Mcp};
use serde_json::json;

use super::{lines, padded};

#[test]
fn an_edit_is_held_to_its_lines_and_its_result() {
    let lab = Lab::new();
    lab.policy("checkpoint.max_file = '1KiB'");
    let mut mcp = Mcp::start(&lab);
    let patch = json!({"patch": "--- a/tall\n+++ b/tall\n@@ -1 +1 @@\n-top\n+new\n"});
    lab.write("tall", "top\n".to_owned() + &"\n".repeat(2_000_000));
    mcp.call("apply_patch", patch.clone()).refused("over 2000000 lines");
    lab.write("tall", "top\n\n");
    mcp.call("apply_patch", patch).ok();

    lab.write("wide", "a".repeat(1025));
    let mut grow = |length| {
        let new = "b".repeat(length);
        mcp.call("edit_file", json!({"path": "wide", "old": "a", "new": new, "all": true}))
    };
    grow(64 << 10).refused("limit of 64 MiB");
    grow(64).ok();
}

#[test]
fn the_files_of_a_patch_may_have_256_mib() {
    let lab = Lab::new();
    lab.policy("checkpoint.max_file = '1KiB'");
    lab.host("for n in {1..9}; do seq 3000 >$n; truncate -s 32M $n; done").ok();
    let patch = lines(9, |it| format!("--- a/{0}\n+++ b/{0}\n@@ -1 +1 @@\n-1\n+x", it + 1));
    let refused = lab.hotcell(&["call", "apply_patch", &json!({"patch": patch}).to_string()]);
    refused.refused("/9: the files together exceed 256 MiB");
    assert_eq!(lab.host("head -qn 1 {1..9} | uniq").ok(), "1");
}

#[test]
fn a_search_is_held_to_its_context_its_pattern_and_its_line() {
    let lab = Lab::new();
    lab.write("a", lines(500, |number| format!("<{number}>")));
    let mut mcp = Mcp::start(&lab);
    let around = mcp.call("search", json!({"pattern": "<250>", "context": 200})).ok().text.clone();
    assert!(around.contains("<150>") && !around.contains("<149>"), "{around}");
    mcp.call("search", json!({"pattern": "((a{99}){99}){999}"})).refused("bad pattern");
    mcp.call("read_file", json!({"path": "a/".repeat(2048)})).refused("too long");

    lab.write("b", "b".repeat((32 << 20) + 1));
    let searched = mcp.call("search", json!({"pattern": "<250>"}));
    assert!(searched.notes("too large to be read whole").text.contains("<250>"));
}

#[test]
fn a_search_obeys_an_ignore_file_of_1_mib() {
    let lab = Lab::new();
    lab.write("ignored", "needle");
    let mut mcp = Mcp::start(&lab);
    for (size, found) in [(1 << 20, 0), ((1 << 20) + 1, 1)] {
        lab.write(".gitignore", padded("ignored", size));
        let searched = mcp.call("search", json!({"pattern": "needle"}));
        assert_eq!(searched.ok()["matches"].as_array().unwrap().len(), found);
    }
}
