//! The processes and cgroups that a brain has had, all of which must be gone in the end.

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

pub fn proc(pid: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default()
}

pub fn family(pid: u32) -> Vec<u32> {
    [pid].into_iter().chain(children(pid).into_iter().flat_map(family)).collect()
}

/// Its parent is the brain's monitor.
pub fn hands_of(brain: u32) -> u32 {
    children(brain).into_iter().flat_map(children).next().expect("a running cell has hands")
}

/// Those that hotcell made, and that it is in or beneath.
pub fn cgroups_of(pid: u32) -> Vec<PathBuf> {
    let mut cgroups = Vec::new();
    for line in proc(pid, "cgroup").lines() {
        let folder = line.splitn(3, ':').skip(1).collect::<String>();
        let folder = Path::new("/sys/fs/cgroup").join(folder.trim_start_matches('/'));
        let is_ours = |folder: &&Path| folder.to_string_lossy().contains("/hotcell-");
        cgroups.extend(folder.ancestors().filter(is_ours).map(Path::to_owned));
    }
    cgroups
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
            self.cgroups.extend(cgroups_of(pid));
        }
    }

    /// Kills a process that was noted, and waits for its death.
    pub fn kill(&self, pid: u32) {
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
