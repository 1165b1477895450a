//! Reading and searching files, over MCP to a cell that is up.

use std::time::Duration;

use hotcell_tests::Lab;
use serde_json::json;

use super::Row;
use crate::fixture::{bare, bare_line, lab, warm_server};
use crate::timing::{interleave, time, time_command};

pub const READ: Row = Row {
    name: "read",
    measures: "An MCP `read_file` of 4 KiB, against a spawn of `bash -c true`",
    at_most: Some(0.3),
    goal: None,
    measure: || {
        let lab = lab();
        let content = format!("{}\n", "x".repeat(63)).repeat(64);
        lab.write("page", &content);
        let mut server = warm_server(&lab);
        let mut bash = bare(&lab, &["/bin/bash", "-c", "true"]);
        let read =
            || time(|| assert_eq!(server.call("read_file", json!({"path": "page"})).text, content));
        interleave(500, read, || time_command(&mut bash))
    },
};

pub const SEARCH: Row = Row {
    name: "search",
    measures: "An MCP `search` over 50,000 files, against ripgrep",
    at_most: Some(1.5),
    goal: None,
    measure: || {
        let lab = haystack();
        let mut server = warm_server(&lab);
        let mut ripgrep = bare(&lab, &["rg", "--line-number", PATTERN, "."]);
        let ours = || {
            finds_all(|| server.call("search", json!({"pattern": PATTERN})).text.lines().count())
        };
        let theirs = || {
            finds_all(|| {
                let output = ripgrep.output().expect("this row needs ripgrep");
                String::from_utf8_lossy(&output.stdout).lines().count()
            })
        };
        interleave(11, ours, theirs)
    },
};

pub const RIPGREP: Row = Row {
    name: "ripgrep",
    measures: "A warm `exec` of ripgrep over 50,000 files, against the same outside",
    at_most: Some(1.05),
    goal: None,
    measure: || {
        let lab = haystack();
        let mut server = warm_server(&lab);
        let line = format!("rg --line-number '{PATTERN}' .");
        interleave(
            31,
            || finds_all(|| server.exec(&line).stdout().lines().count()),
            || finds_all(|| bare_line(&lab, &line).lines().count()),
        )
    },
};

const PATTERN: &str = r"fn needle_\w+";

/// A workspace of 50,000 files, of which 50 have a line that matches [`PATTERN`].
fn haystack() -> Lab {
    let lab = lab();
    lab.write(".gitignore", "*.log\n/target\n");
    let filler = "    let value = compute(first, second) + 1;\n".repeat(40);
    for number in 0..50_000 {
        let name = if number % 1000 == 0 { "needle" } else { "other" };
        let path = format!("src/{}/{}/{number}.rs", number % 50, number / 2500);
        lab.write(path, format!("{filler}fn {name}_{number}() {{}}\n"));
    }
    lab
}

fn finds_all(search: impl FnOnce() -> usize) -> Duration {
    time(|| assert_eq!(search(), 50))
}
