//! Ordinary work.

use hotcell_tests::repository;

use super::Row;
use crate::fixture::{bare, in_cell, lab};
use crate::timing::{interleave, time_command};

pub const CARGO: Row = Row {
    name: "build",
    measures: "`cargo build` of hotcell's protocol crate and its dependencies, against the same outside",
    at_most: Some(1.03),
    goal: None,
    measure: || {
        let mut lab = lab();
        lab.use_installed_toolchains();
        lab.host(&format!("git -C '{}' archive HEAD | tar -x", repository().display())).ok();
        let build = ["cargo", "build", "--quiet", "--offline", "--package=hotcell-protocol"];
        let afresh = |mut command| {
            lab.host("rm -rf target").ok();
            time_command(&mut command)
        };
        interleave(5, || afresh(in_cell(&lab, &build)), || afresh(bare(&lab, &build)))
    },
};
