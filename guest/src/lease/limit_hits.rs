//! Works out which limit stopped a job, from the kernel's counters, and tells that job's lease.

use std::time::Duration;

use hotcell_protocol::message::Limit;

use super::table::{Lease, LeaseTable, Running};
use crate::limits::Limiter;
use crate::processes::Processes;
use crate::sandbox::Sandbox;

/// A command that fails this soon after a fork was refused is taken to have failed for that.
const AFTERMATH: Duration = Duration::from_secs(2);

/// Names the limits that a command met, before its exit is announced.
pub fn report_at_exit(
    Sandbox { limiter, processes, .. }: &Sandbox,
    leases: &LeaseTable,
    lease: &Lease,
    running: Running,
    failed: bool,
) {
    if limiter.was_oom_killed(running.slot) {
        lease.kill_for(Limit::Memory);
    }
    if failed && limiter.engine_killed_for_memory() {
        lease.kill_for(Limit::Memory);
    }
    report_refused_forks(limiter, processes, leases);
    let refusal = limiter.last_refusal();
    if failed
        && !lease.is_doomed()
        && refusal.is_some_and(|seen| seen > running.since && seen.elapsed() < AFTERMATH)
    {
        lease.report(Limit::Pids);
    }
    if failed && rustix::fs::statvfs("/tmp").is_ok_and(|tmp| tmp.f_bavail == 0 || tmp.f_favail == 0)
    {
        lease.report(Limit::Tmp);
    }
}

/// The kernel does not say whose fork it refused, so the job with the most tasks is told.
pub fn report_refused_forks(limiter: &Limiter, processes: &Processes, leases: &LeaseTable) {
    if limiter.refused_a_fork() {
        let (jobs, census) = (leases.running(), processes.census());
        jobs.iter()
            .max_by_key(|(lease, running)| (census.tasks(running.reaper), lease.call))
            .filter(|(lease, _)| !lease.is_doomed())
            .inspect(|(lease, _)| lease.report(Limit::Pids));
    }
}
