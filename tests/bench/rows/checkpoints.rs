//! Checkpoints of a large repository.

use std::fs;
use std::process::Stdio;

use hotcell_tests::{Lab, Mcp};
use serde_json::json;

use super::{Figure, Row};
use crate::fixture::{bare, lab, warm_server};
use crate::timing::{interleave, time, time_command};

const FILES: usize = 50_000;

pub const FIRST: Row = Row {
    name: "checkpoint-first",
    measures: "The first `hotcell checkpoint` of 50,000 files, against `git add -A` into a new repository",
    at_most: Some(1.0),
    goal: None,
    measure: || {
        let lab = large(FILES, nested);
        let ours = || {
            lab.host("rm -rf ~/.local/state/hotcell/workspaces/v1/*/checkpoints; sync").ok();
            time(|| assert_eq!(lab.hotcell(&["checkpoint", "--json"]).json()["files"], FILES + 2))
        };
        let theirs = || {
            lab.host("rm -rf .git && git init -q && sync").ok();
            time_command(&mut bare(&lab, &["git", "add", "-A"]))
        };
        interleave(3, ours, theirs)
    },
};

pub const CHANGE: Row = Row {
    name: "checkpoint-change",
    measures: "An `exec` that changes one of those files, against the same with checkpoints off",
    at_most: Some(5.0),
    goal: None,
    measure: || one_change(nested),
};

pub const CHANGE_FLAT: Row = Row {
    name: "checkpoint-flat",
    measures: "The same with all 50,000 in one folder",
    at_most: Some(5.0),
    goal: None,
    measure: || one_change(|number| format!("src/{number}.rs")),
};

pub const WARM: Row = Row {
    name: "checkpoint-exec",
    measures: "A warm `exec` of `true` on 100,000 checkpointed files, against a spawn of `bash -c true`",
    at_most: Some(2.0),
    goal: Some(1.4),
    measure: || {
        let lab = large(2 * FILES, nested);
        lab.host("git add -A && sync").ok();
        let mut server = warm_server(&lab);
        assert_eq!(newest(&mut server)["files"], 2 * FILES + 2);
        let mut bash = bare(&lab, &["/bin/bash", "-c", "true"]);
        let ours = || time(|| assert_eq!(server.exec("true").stdout(), ""));
        interleave(500, ours, || time_command(&mut bash))
    },
};

pub const CHUNKS: Row = Row {
    name: "checkpoint-chunks",
    measures: "What 100 `exec` calls store that each change one page of a 60 MiB file, beyond its first copy",
    at_most: Some(30.0),
    goal: None,
    measure: || {
        const PAGES: usize = (60 << 20) / 4096;
        let lab = lab();
        lab.host("head -c 60M /dev/urandom >data").ok();
        lab.hotcell(&["checkpoint"]).ok();
        let stored = || -> f64 {
            let size =
                lab.host("du -sB1 ~/.local/state/hotcell/workspaces/v1/*/checkpoints | cut -f1");
            size.ok().parse::<f64>().expect("one size") / f64::from(1 << 20)
        };
        let (mut server, first) = (warm_server(&lab), stored());
        assert!(first >= 60.0, "the first copy takes {first} MiB");
        for call in 0..100 {
            let page = call * 7919 % PAGES;
            let line = format!(
                "dd if=/dev/urandom of=data bs=4096 seek={page} count=1 conv=notrunc status=none"
            );
            assert_eq!(server.exec(&line).stdout(), "");
        }
        assert_eq!(newest(&mut server)["changed"], 1);
        server.finish();
        Figure::Mebibytes(stored() - first)
    },
};

pub const DIFF: Row = Row {
    name: "undo-diff",
    measures: "`hotcell diff` after a `run` that changed one of 300,000 files, against `git status` there",
    at_most: Some(0.5),
    goal: None,
    measure: || after_one_change(&["diff"], "+// more"),
};

pub const UNDO: Row = Row {
    name: "undo-one",
    measures: "The same for `hotcell undo --yes`",
    at_most: Some(0.5),
    goal: None,
    measure: || after_one_change(&["undo", "--yes"], "revert src/"),
};

fn after_one_change(command: &[&str], says: &str) -> Figure {
    let lab = large(6 * FILES, nested);
    lab.host("git add -A && git -c gc.auto=0 commit -qm all && sync").ok();
    lab.hotcell(&["checkpoint"]).ok();
    let mut number = 0;
    let ours = || {
        number += 199;
        lab.cell(&format!("echo '// more' >>{}", nested(number))).ok();
        time(|| assert!(lab.hotcell(command).ok().contains(says)))
    };
    interleave(15, ours, || time_command(bare(&lab, &["git", "status"]).stdout(Stdio::null())))
}

fn nested(number: usize) -> String {
    format!("src/{}/{}/{number}.rs", number % 50, number / 2500)
}

/// No two files are alike, so that neither side can store one for many.
fn large(files: usize, path: fn(usize) -> String) -> Lab {
    let lab = lab();
    lab.write(".gitignore", "*.log\n/target\n");
    lab.write("target/built", "");
    let filler = "    let value = compute(first, second) + 1;\n".repeat(40);
    for number in 0..files {
        lab.write(path(number), format!("{filler}fn item_{number}() {{}}\n"));
    }
    lab
}

fn one_change(path: fn(usize) -> String) -> Figure {
    const ROUNDS: usize = 200;
    // Two workspaces, so that neither cell meets the other's changes.
    let (tracked, plain) = (large(FILES, path), large(FILES, path));
    plain.policy("[checkpoint]\nauto = false");
    tracked.host("git add -A && sync").ok();
    let mut servers = [warm_server(&tracked), warm_server(&plain)];
    let [ours, theirs] = servers.each_mut().map(|server| {
        let mut number = 0;
        move || {
            number += 199;
            let line = format!("echo '// more' >>{}", path(number));
            time(|| assert_eq!(server.exec(&line).stdout(), ""))
        }
    });
    let figure = interleave(ROUNDS, ours, theirs);
    let last = newest(&mut servers[0]);
    assert!(last["id"] == (ROUNDS + 2).to_string().as_str() && last["changed"] == 1, "{last}");
    assert!(fs::read_to_string(plain.path(path(199))).is_ok_and(|text| text.ends_with("more\n")));
    figure.by_difference()
}

fn newest(server: &mut Mcp) -> serde_json::Value {
    let listed = server.call("checkpoint", json!({"action": "list"}));
    listed["checkpoints"].as_array().and_then(|all| all.last()).expect("a checkpoint").clone()
}
