//! Reads from `/proc` whether a cell on this machine is suspended.
//!
//! All of its processes must be. Work that runs on beside stopped hands has no deadline and no
//! watchdog, so such a cell is ended like one whose hands hang.

use std::fs;

use hotcell_text::read_lossy;

/// Whether `first` and all that descend from it are stopped, frozen or dead, and `first` lives.
pub fn holds_tree(first: u32) -> bool {
    let mut waiting = children(first);
    while let Some(pid) = waiting.pop() {
        if !matches!(state(pid), None | Some('Z' | 'X')) && !is_suspended(pid) {
            return false;
        }
        waiting.extend(children(pid));
    }
    is_suspended(first)
}

pub fn children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|thread| read_lossy(thread.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

fn is_suspended(pid: u32) -> bool {
    matches!(state(pid), Some('T' | 't')) || is_frozen(pid) == Some(true)
}

fn state(pid: u32) -> Option<char> {
    // A process picks its own name, brackets included.
    read_lossy(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

/// By its version 2 cgroup, as `systemctl freeze` does.
fn is_frozen(pid: u32) -> Option<bool> {
    let cgroups = read_lossy(format!("/proc/{pid}/cgroup")).ok()?;
    let path = cgroups.lines().find_map(|line| line.strip_prefix("0::"))?;
    let events = read_lossy(format!("/sys/fs/cgroup{path}/cgroup.events")).ok()?;
    Some(events.lines().any(|line| line == "frozen 1"))
}
