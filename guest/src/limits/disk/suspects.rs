//! What each job has done between two moments, as far as `/proc` shows it.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::Rc;

use hotcell_protocol::CallId;
use rustix::process::Pid;

use super::gauge::Disk;
use crate::hands::Hands;
use crate::lease::Lease;
use crate::limits::held::open_files;

pub struct Snapshot(HashMap<CallId, Job>);

struct Job {
    lease: Rc<Lease>,
    holder: Pid,
    cpu_ticks: u64,
    is_running: bool,
    /// The bytes of each file on the disk that it has open for writing, by inode.
    files: HashMap<u64, u64>,
}

/// A job that was not idle.
pub struct Suspect {
    pub lease: Rc<Lease>,
    pub holder: Pid,
    /// Of the files that it had open for writing at both moments.
    pub growth: u64,
    cpu_ticks: u64,
}

impl Snapshot {
    pub fn take(hands: &Hands, disk: &Disk) -> Self {
        let (processes, census) = (&hands.processes, hands.processes.census());
        let jobs = hands.leases.running().into_iter().map(|(lease, running)| {
            let members = || census.descendants(running.holder);
            let files = members()
                .flat_map(|process| open_files(processes, process))
                .filter(|file| file.device == disk.device && file.is_for_writing(processes));
            let job = Job {
                holder: running.holder,
                cpu_ticks: census.cpu_ticks(running.holder),
                is_running: members().any(|process| process.running),
                files: files.map(|file| (file.inode, disk.bytes_of(&file))).collect(),
                lease,
            };
            (job.lease.call, job)
        });
        Self(jobs.collect())
    }

    /// The busiest come first.
    pub fn active_since(&self, earlier: &Self) -> Vec<Suspect> {
        let suspect = |(call, job): (&CallId, &Job)| {
            let before = earlier.0.get(call);
            let cpu_ticks = job.cpu_ticks.abs_diff(before.map_or(0, |before| before.cpu_ticks));
            let grown = |(inode, bytes): (&u64, &u64)| {
                Some(bytes.saturating_sub(*before?.files.get(inode)?))
            };
            (cpu_ticks > 0 || job.is_running || before.is_none()).then(|| Suspect {
                lease: job.lease.clone(),
                holder: job.holder,
                growth: job.files.iter().filter_map(grown).sum(),
                cpu_ticks,
            })
        };
        let mut suspects: Vec<_> = self.0.iter().filter_map(suspect).collect();
        suspects.sort_by_key(|suspect| Reverse((suspect.cpu_ticks, suspect.lease.call)));
        suspects
    }
}
