//! Many cells, and many jobs, against a tenth as many.

use std::time::{Duration, Instant};

use hotcell_tests::Mcp;
use serde_json::json;

use super::memory::held_by;
use super::{Figure, Row};
use crate::fixture::{lab, warm_server};
use crate::timing::interleave;

/// Ten times, and a fifth for noise.
const LINEAR: Option<f64> = Some(12.0);

pub const CELLS_TIME: Row = Row {
    name: "cells-time",
    measures: "100 cells of one workspace start at once and answer, against 10",
    at_most: LINEAR,
    goal: None,
    measure: || interleave(3, || cells(100).0, || cells(10).0),
};

pub const CELLS_MEMORY: Row = Row {
    name: "cells-memory",
    measures: "Their PSS",
    at_most: LINEAR,
    goal: None,
    measure: || Figure::Sizes { subject: cells(100).1, baseline: cells(10).1 },
};

pub const JOBS_TIME: Row = Row {
    name: "jobs-time",
    measures: "1,000 jobs start in one cell, and each answers a line, against 100",
    at_most: LINEAR,
    goal: None,
    measure: || interleave(3, || jobs(1000).0, || jobs(100).0),
};

pub const JOBS_MEMORY: Row = Row {
    name: "jobs-memory",
    measures: "Their PSS, with the cell's",
    at_most: LINEAR,
    goal: None,
    measure: || Figure::Sizes { subject: jobs(1000).1, baseline: jobs(100).1 },
};

fn cells(count: usize) -> (Duration, f64) {
    let lab = lab();
    let begun = Instant::now();
    let started: Vec<_> = (0..count).map(|_| lab.start(&["mcp"])).collect();
    let greeted = started.into_iter().map(|process| Mcp::over(process).shake_hands());
    let mut servers: Vec<_> = greeted.collect();
    let ask = |server: &mut Mcp| server.begin("exec", json!({"command": "echo here"}));
    let calls: Vec<_> = servers.iter_mut().map(ask).collect();
    for (server, call) in servers.iter_mut().zip(calls) {
        assert_eq!(server.answer(call).stdout(), "here");
    }
    let figures = (begun.elapsed(), servers.iter().map(held_by).sum());
    servers.into_iter().for_each(|server| drop(server.finish()));
    figures
}

fn jobs(count: usize) -> (Duration, f64) {
    let lab = lab();
    let mut server = warm_server(&lab);
    let begun = Instant::now();
    let jobs: Vec<_> = (0..count).map(|_| server.background("exec cat")).collect();
    for job in &jobs {
        let answer = server.job("write", job, json!({"input": "here\n", "pattern": "here\n"}));
        assert_eq!(answer.ok().string("stdout"), "here\n");
    }
    let figures = (begun.elapsed(), held_by(&server));
    server.finish();
    figures
}
