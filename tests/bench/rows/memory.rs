//! What each further cell holds while nobody uses it.

use std::fs;

use hotcell_tests::Mcp;

use super::{Figure, Row};
use crate::fixture::{lab, warm_server};

/// The first cell is left out of the figure, since it bears the programs' pages, which all share.
const FURTHER_CELLS: u8 = 20;

pub const FURTHER_CELL: Row = Row {
    name: "memory",
    measures: "The PSS that each further idle `hotcell mcp` adds with all its processes, after a \
        command and a file tool",
    at_most: Some(2.5),
    goal: None,
    measure: || {
        let lab = lab();
        let used_server = || {
            let mut server = warm_server(&lab);
            server.call("read_file", serde_json::json!({"path": "README"})).ok();
            server
        };
        let mut servers = vec![used_server()];
        let first = held_by(&servers[0]);
        servers.extend((0..FURTHER_CELLS).map(|_| used_server()));
        let all: f64 = servers.iter().map(held_by).sum();
        servers.into_iter().for_each(|server| drop(server.finish()));
        Figure::Mebibytes((all - first) / f64::from(FURTHER_CELLS))
    },
};

/// In MiB, by the server and all its processes.
pub fn held_by(server: &Mcp) -> f64 {
    let family = family(server.process.id());
    assert!(family.len() >= 3, "a cell has a brain, a monitor and a PID 1: {family:?}");
    family.into_iter().map(pss_in_kib).sum::<f64>() / 1024.0
}

/// A process and its descendants.
fn family(ancestor: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").expect("list processes").flatten();
    let parents: Vec<(u32, u32)> = entries
        .filter_map(|entry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            Some((pid, field(pid, "status", "PPid:")?))
        })
        .collect();
    let mut family = vec![ancestor];
    let mut next = 0;
    while let Some(&member) = family.get(next) {
        family.extend(parents.iter().filter(|(_, parent)| *parent == member).map(|(pid, _)| pid));
        next += 1;
    }
    family
}

/// The proportional set size: each shared page is divided among its users.
fn pss_in_kib(pid: u32) -> f64 {
    field(pid, "smaps_rollup", "Pss:")
        .unwrap_or_else(|| panic!("process {pid} shows no PSS"))
        .into()
}

fn field(pid: u32, file: &str, key: &str) -> Option<u32> {
    let table = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    table.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}
