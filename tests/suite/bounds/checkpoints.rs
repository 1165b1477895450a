//! What a checkpoint holds, and what is shown of it.

use hotcell_tests::{Lab, Mcp};
use serde_json::{Value, json};

use super::padded;

fn take(lab: &Lab) -> Value {
    lab.hotcell(&["checkpoint"]).ok();
    newest(lab)
}

fn newest(lab: &Lab) -> Value {
    let listed = lab.hotcell(&["checkpoint", "list", "--json"]).json();
    listed["checkpoints"].as_array().unwrap().last().unwrap().clone()
}

#[test]
fn a_file_over_4_mib_is_not_compared_by_line() {
    let lab = Lab::new();
    let make = "printf %4194303s >fits; echo >>fits; printf %4194305s >over";
    lab.hotcell(&["run", "--checkpoint", "--", "sh", "-c", make]).ok();
    let diff = lab.hotcell(&["diff"]).ok();
    let binary: Vec<_> = diff.lines().filter(|line| line.starts_with("Binary")).collect();
    assert!(diff.contains("+++ b/fits") && binary.len() == 1 && binary[0].contains("over"));
}

#[test]
fn a_checkpoint_reads_1_mib_of_an_ignore_file() {
    let lab = Lab::new();
    lab.write("x", "");
    for (before, files) in [((1 << 20) - 1, 1), (1 << 20, 2)] {
        lab.write(".gitignore", padded("", before) + "x");
        assert_eq!(take(&lab)["files"], files);
    }
}

#[test]
fn a_path_over_4000_bytes_is_left_out() {
    let lab = Lab::new();
    let folder = ("d".repeat(199) + "/").repeat(19);
    let [fits, over] = [200, 201].map(|length| "f".repeat(length));
    lab.host(&format!("mkdir -p {folder} && cd {folder} && touch {fits} {over}")).ok();
    assert_eq!(take(&lab)["files"], 1);
}

#[test]
fn the_tool_lists_30_checkpoints() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let mut after_writes = |numbers: std::ops::Range<u32>| {
        for number in numbers {
            mcp.call("write_file", json!({"path": "f", "content": number.to_string()})).ok();
        }
        let listed = mcp.call("checkpoint", json!({"action": "list"}));
        (listed["checkpoints"].as_array().unwrap().len(), listed.text.contains("older ones"))
    };
    assert_eq!([after_writes(0..29), after_writes(29..30)], [(30, false), (30, true)]);
}

#[test]
fn gits_excludes_and_refs_are_read_up_to_their_sizes() {
    let lab = Lab::with_repository();
    lab.write("stray", "");
    for (size, files) in [(1 << 20, 1), ((1 << 20) + 1, 2)] {
        lab.write(".git/info/exclude", padded("stray", size));
        assert_eq!(take(&lab)["files"], files);
    }
    let commit = lab.host("git pack-refs --all && git rev-parse HEAD").ok();
    for (size, known) in [(64 << 20, json!(commit)), ((64 << 20) + 1, json!(null))] {
        lab.host(&format!("truncate -s {size} .git/packed-refs")).ok();
        assert_eq!(take(&lab)["git"]["commit"], known);
    }
    for (size, known) in [(4096, json!(commit)), (4097, json!(null))] {
        lab.write(".git/HEAD", format!("{commit:size$}"));
        assert_eq!(take(&lab)["git"]["commit"], known);
    }
}

#[test]
fn a_store_remembers_4096_private_files() {
    let lab = Lab::new();
    (0..4097).for_each(|number| _ = lab.write(format!(".env.{number}"), "secret"));
    take(&lab);
    let stored = lab.host("cat ~/.local/state/hotcell/workspaces/v1/*/checkpoints/private.json");
    assert_eq!(stored.json()["files"].as_array().unwrap().len(), 4096);
}

#[test]
fn the_old_bytes_of_a_file_over_8_gib_are_not_kept() {
    let lab = Lab::new();
    lab.host("truncate -s $((8 * 2 ** 30 + 1)) huge").ok();
    lab.cell("rm huge").says("huge (too large)").ok();
    let result = lab.hotcell(&["undo", "--yes", "--json"]).json();
    assert_eq!(result["not_restored"][0]["why"], "too_large");
}

#[test]
fn a_file_over_16_mib_is_not_merged() {
    for (size, status) in [(16 << 20, 0), ((16 << 20) + 1, 1)] {
        let lab = Lab::new();
        lab.write("long", format!("a\n{}\nb\n", "x".repeat(size - 5)));
        lab.cell("sed -i s/a/A/ long").ok();
        lab.host("sed -i s/b/B/ long").ok();
        assert_eq!(lab.hotcell(&["undo", "--yes"]).status, status);
    }
}
