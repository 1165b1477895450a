//! What a cell holds of the machine.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use hotcell_tests::{Lab, children, eventually};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

/// Each process and cgroup that was ever seen beneath a brain.
#[derive(Default)]
pub struct Census {
    /// With its start time, since numbers are used again.
    processes: HashMap<u32, String>,
    cgroups: HashSet<PathBuf>,
}

/// Of a brain and all beneath it.
#[derive(Debug)]
pub struct Load {
    brain: u32,
    processes: usize,
    descriptors: usize,
    mounts: usize,
    brain_kib: usize,
}

fn proc(pid: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default()
}

fn family(pid: u32) -> Vec<u32> {
    [pid].into_iter().chain(children(pid).into_iter().flat_map(family)).collect()
}

/// None once it has died.
fn start_time(pid: u32) -> Option<String> {
    let stat = proc(pid, "stat");
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z").and(fields.nth(18)).map(str::to_owned)
}

impl Census {
    pub fn note(&mut self, brain: u32) {
        for pid in family(brain) {
            self.processes.extend(start_time(pid).map(|time| (pid, time)));
            for line in proc(pid, "cgroup").lines().filter(|line| line.contains("/hotcell-")) {
                let folder = line.splitn(3, ':').skip(1).collect::<String>();
                let folder = Path::new("/sys/fs/cgroup").join(folder.trim_start_matches('/'));
                let is_ours = |folder: &&Path| folder.to_string_lossy().contains("/hotcell-");
                self.cgroups.extend(folder.ancestors().filter(is_ours).map(Path::to_owned));
            }
        }
    }

    /// Kills a process that was noted, and waits for its death.
    pub fn kill(&self, pid: Option<u32>) {
        let pid = pid.expect("a running cell has hands");
        let handle = pidfd_open(Pid::from_raw(pid as i32).unwrap(), PidfdFlags::empty()).unwrap();
        assert!(self.lives(pid), "{pid} died by itself");
        pidfd_send_signal(handle, Signal::KILL).unwrap();
        eventually("it is dead", || !self.lives(pid));
    }

    fn lives(&self, pid: u32) -> bool {
        start_time(pid).is_some_and(|time| self.processes.get(&pid) == Some(&time))
    }

    pub fn assert_all_gone(&self, lab: &Lab) {
        eventually("no process is left", || !self.processes.keys().any(|&pid| self.lives(pid)));
        eventually("no cgroup is left", || !self.cgroups.iter().any(|folder| folder.exists()));
        let mounts = proc(std::process::id(), "mountinfo");
        assert!(!mounts.contains(lab.root.to_str().unwrap()), "{mounts}");
        println!("gone: {} processes, {} cgroups", self.processes.len(), self.cgroups.len());
    }
}

impl Load {
    pub fn of(brain: u32) -> Self {
        let (family, status) = (family(brain), proc(brain, "status"));
        let memory = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        Self {
            brain,
            processes: family.len(),
            descriptors: fs::read_dir(format!("/proc/{brain}/fd")).unwrap().count(),
            mounts: family.iter().map(|&pid| proc(pid, "mountinfo").lines().count()).max().unwrap(),
            brain_kib: memory.trim_end_matches("kB").trim().parse().unwrap(),
        }
    }

    /// The slack is for idle workers, and for the ended jobs that a brain keeps.
    pub fn assert_no_more_than(&self, earlier: &Self) {
        let holds = self.brain == earlier.brain
            && self.processes <= earlier.processes + 4
            && self.descriptors <= earlier.descriptors + 8
            && self.mounts <= earlier.mounts
            && self.brain_kib <= earlier.brain_kib + (16 << 10);
        assert!(holds, "from {earlier:?} to {self:?}");
    }
}
