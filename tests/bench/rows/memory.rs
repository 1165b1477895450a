//! What a cell holds while nobody uses it.

use std::fs;

use hotcell_tests::{Mcp, hotcell_binary};
use rustix::fs::{Advice, fadvise};

use super::{Figure, Row};
use crate::fixture::{lab, warm_server};

pub const IDLE: Row = Row {
    name: "memory",
    measures: "PSS of an idle `hotcell mcp` and all its processes, after a command and a file tool",
    at_most: Some(10.0),
    goal: None,
    measure: || {
        uncache_the_binary();
        let lab = lab();
        let mut server = warm_server(&lab);
        server.call("read_file", serde_json::json!({"path": "README"})).ok();
        Figure::Mebibytes(held_by(&server))
    },
};

/// The kernel maps a file in the pieces that it is cached in, and those depend on who wrote it.
fn uncache_the_binary() {
    let binary = fs::File::open(hotcell_binary()).expect("open the binary");
    binary.sync_all().expect("sync the binary");
    fadvise(&binary, 0, None, Advice::DontNeed).expect("drop the binary's cached pages");
}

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
