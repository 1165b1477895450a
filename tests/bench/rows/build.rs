//! Ordinary work.

use hotcell_tests::repository;

use super::Row;
use crate::fixture::{bare_line, lab, warm_server};
use crate::timing::{interleave, time};

pub const CARGO: Row = Row {
    name: "build",
    measures: "A warm `exec` of `cargo build` for hotcell's protocol crate and its dependencies, against the same outside",
    at_most: Some(1.03),
    goal: None,
    measure: || {
        let mut lab = lab();
        lab.use_installed_toolchains();
        lab.host(&format!("git -C '{}' archive HEAD | tar -x", repository().display())).ok();
        let mut server = warm_server(&lab);
        let line = "cargo build --quiet --offline --package=hotcell-protocol";
        let afresh = |build: &mut dyn FnMut() -> String| {
            lab.host("rm -rf target").ok();
            let took = time(|| assert_eq!(build(), ""));
            assert!(lab.exists("target/debug/libhotcell_protocol.rlib"), "nothing was built");
            took
        };
        interleave(
            5,
            || afresh(&mut || server.exec(line).stdout().to_owned()),
            || afresh(&mut || bare_line(&lab, line)),
        )
    },
};
