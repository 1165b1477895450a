//! What an idle cell holds of the machine, which must not grow with the work that it has done.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use hotcell_tests::Lab;

use super::census::{cgroups_of, family, hands_of, proc};

/// The folders that hold the history itself, which `gc` bounds.
const HISTORY: [&str; 2] = ["checkpoints/log", "checkpoints/packs"];

#[derive(Debug)]
pub struct Load {
    brain: Process,
    hands: Process,
    processes: usize,
    mounts: usize,
    cgroups: usize,
    /// In the workspace, and in hotcell's own folders.
    files: usize,
}

#[derive(Debug)]
struct Process {
    pid: u32,
    kib: usize,
    threads: usize,
    descriptors: usize,
}

impl Load {
    pub fn of(lab: &Lab, brain: u32) -> Self {
        let family = family(brain);
        let cgroups = family.iter().flat_map(|&pid| cgroups_of(pid)).flat_map(|top| beneath(&top));
        Self {
            brain: Process::of(brain),
            hands: Process::of(hands_of(brain)),
            processes: family.len(),
            mounts: family.iter().map(|&pid| proc(pid, "mountinfo").lines().count()).max().unwrap(),
            cgroups: cgroups.filter(|path| path.is_dir()).collect::<HashSet<_>>().len(),
            files: beneath(&lab.root).len(),
        }
    }

    /// The slack is for idle workers, and for what fills up and then stays as it is: the ended jobs
    /// that a brain remembers, and its catalogue of stored objects.
    pub fn assert_brain_within(&self, earlier: &Self) {
        let holds = self.brain.is_within(&earlier.brain, 4 << 10)
            && self.processes <= earlier.processes + 4
            && self.mounts <= earlier.mounts
            && self.files <= earlier.files + 16;
        assert!(holds, "from {earlier:?} to {self:?}");
    }

    /// Jobs' cgroups are used again, so there are as many as were ever needed at once.
    pub fn assert_cell_within(&self, earlier: &Self) {
        let holds =
            self.hands.is_within(&earlier.hands, 1 << 10) && self.cgroups <= earlier.cgroups + 32;
        assert!(holds, "from {earlier:?} to {self:?}");
    }
}

impl Process {
    fn of(pid: u32) -> Self {
        let status = proc(pid, "status");
        let number = |key: &str| {
            let value = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
            value.trim_end_matches("kB").trim().parse().unwrap()
        };
        // `FDSize` is all that an ordinary user may know of hands that cannot be traced.
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))
            .map_or_else(|_| number("FDSize:"), Iterator::count);
        Self { pid, kib: number("RssAnon:"), threads: number("Threads:"), descriptors }
    }

    fn is_within(&self, earlier: &Self, slack_kib: usize) -> bool {
        self.pid == earlier.pid
            && self.kib <= earlier.kib + slack_kib
            && self.threads <= earlier.threads + 3
            && self.descriptors <= earlier.descriptors + 8
    }
}

fn beneath(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        let is_history = HISTORY.iter().any(|history| path.ends_with(history));
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) && !is_history {
            paths.extend(beneath(&path));
        }
        paths.push(path);
    }
    paths
}
