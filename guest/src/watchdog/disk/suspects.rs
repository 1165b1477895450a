//! Compares what `/proc` shows of each job at two moments, to find the jobs that may have written.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::Rc;

use hotcell_protocol::CallId;
use rustix::process::Pid;

use super::gauge::Disk;
use crate::lease::{Lease, LeaseTable};
use crate::limits::open_files::open_files;
use crate::processes::Processes;

pub struct Snapshot(HashMap<CallId, Job>);

struct Job {
    lease: Rc<Lease>,
    reaper: Pid,
    cpu_ticks: u64,
    work_ticks: u64,
    system_ticks: u64,
    written: u64,
    is_running: bool,
    /// The bytes of each file on the disk that it has open for writing, by inode.
    files: HashMap<u64, u64>,
}

/// A job that was not idle.
pub struct Suspect {
    pub lease: Rc<Lease>,
    pub reaper: Pid,
    /// Of the files that it had open for writing at both moments.
    pub growth: u64,
    /// By its own counters, which do not say where the bytes went.
    pub written: u64,
    cpu_ticks: u64,
    system_ticks: u64,
}

impl Suspect {
    /// Room that is taken with no counted write, as by folders, still costs time in the kernel.
    pub fn could_have_taken(&self, bytes: u64) -> bool {
        self.written.max(self.growth) > bytes / 8 || self.system_ticks > self.cpu_ticks / 4
    }

    /// Bytes that pass through a pipe on their way can count twice.
    pub fn wrote_about(&self, bytes: u64) -> bool {
        (bytes - bytes / 4..bytes.saturating_mul(5) / 2).contains(&self.written)
    }
}

impl Snapshot {
    pub fn take(processes: &Processes, leases: &LeaseTable, disk: &Disk) -> Self {
        let census = processes.census();
        let jobs = leases.running().into_iter().map(|(lease, running)| {
            let members = || census.descendants(running.reaper);
            let files = members()
                .flat_map(|process| open_files(processes, process))
                .filter(|file| file.device == disk.device && file.is_for_writing(processes));
            let job = Job {
                reaper: running.reaper,
                cpu_ticks: census.cpu_ticks(running.reaper),
                work_ticks: census.work_ticks(running.reaper),
                system_ticks: census.system_ticks(running.reaper),
                written: members().filter_map(|it| disk.written_by(processes, it)).sum(),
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
            let since = |count: fn(&Job) -> u64| count(job).saturating_sub(before.map_or(0, count));
            let cpu_ticks = job.cpu_ticks.abs_diff(before.map_or(0, |before| before.cpu_ticks));
            let written = since(|job| job.written);
            let grown = |(inode, bytes): (&u64, &u64)| {
                Some(bytes.saturating_sub(*before?.files.get(inode)?))
            };
            let has_worked = before.is_none_or(|before| before.work_ticks != job.work_ticks);
            (has_worked || written > 0 || job.is_running).then(|| Suspect {
                lease: job.lease.clone(),
                reaper: job.reaper,
                growth: job.files.iter().filter_map(grown).sum(),
                written,
                cpu_ticks,
                system_ticks: since(|job| job.system_ticks),
            })
        };
        let mut suspects: Vec<_> = self.0.iter().filter_map(suspect).collect();
        suspects.sort_by_key(|suspect| Reverse((suspect.cpu_ticks, suspect.lease.call)));
        suspects
    }
}
