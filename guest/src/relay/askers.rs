//! Finds the program behind a refused lookup. The brain can then tell a package manager's download
//! from other traffic, also where a script or an agent has started the manager.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const LONGEST_LINE: u64 = 4096;
const LONGEST_SEARCH: Duration = Duration::from_millis(50);
/// Searches take at most about this fraction of PID 1's time, however many names are refused.
const SHARE: u32 = 10;

#[derive(Default)]
pub struct Askers {
    resting_until: Cell<Option<Instant>>,
}

impl Askers {
    /// The arguments of the process that has the UDP socket at `port`.
    pub fn line_of(&self, port: u16) -> Option<String> {
        let begun = Instant::now();
        if self.resting_until.get().is_some_and(|until| begun < until) {
            return None;
        }
        let line = owner_of(port, begun).and_then(|process| arguments(&process));
        self.resting_until.set(Some(begun + begun.elapsed().min(LONGEST_SEARCH) * SHARE));
        line
    }
}

/// Its folder in `/proc`.
fn owner_of(port: u16, begun: Instant) -> Option<PathBuf> {
    let (table, end) = (fs::read_to_string("/proc/self/net/udp").ok()?, format!(":{port:04X}"));
    let inode = table.lines().find_map(|row| {
        let mut columns = row.split_whitespace();
        columns.nth(1).filter(|local| local.ends_with(&end)).and(columns.nth(7))
    })?;
    let socket = PathBuf::from(format!("socket:[{inode}]"));
    let entries = |folder: &Path| {
        let all = fs::read_dir(folder).into_iter().flatten().flatten();
        all.take_while(|_| begun.elapsed() < LONGEST_SEARCH)
    };
    let number = |entry: fs::DirEntry| entry.file_name().to_str()?.parse::<u32>().ok();
    let numbers: Vec<_> = entries("/proc".as_ref()).filter_map(number).collect();
    // The newest is the likeliest.
    let mut processes = numbers.iter().rev().map(|number| PathBuf::from(format!("/proc/{number}")));
    processes.find(|process| {
        entries(&process.join("fd")).any(|it| fs::read_link(it.path()).is_ok_and(|to| to == socket))
    })
}

fn arguments(process: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(process.join("cmdline")).ok()?.take(LONGEST_LINE).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).replace('\0', " "))
}
