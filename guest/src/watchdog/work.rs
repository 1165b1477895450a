//! Samples the memory and the processes of running work. Under a cgroup it learns whom the kernel
//! stopped, and ends the rest of that job. Without a cgroup it decides by itself which job to end.

use std::rc::Rc;
use std::time::{Duration, Instant};

use hotcell_protocol::message::{LeaseUsage, Limit, Usage};
use rustix::param::clock_ticks_per_second;
use rustix::process::Pid;

use super::effort::thread_time;
use crate::lease::{Lease, LeaseTable, Running, report_refused_forks};
use crate::limits::shared_memory::{self, SharedMemory, Shares};
use crate::limits::{Cgroup, Controller, ORDINARY_OOM_SCORE};
use crate::processes::{Census, Process};
use crate::sandbox::Sandbox;

const FIRST_VICTIM_OOM_SCORE: &str = "1000";

const SHORTEST_REST: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_millis(200);
/// Bytes a second, faster than work can touch new memory. The next round comes before it could reach the limit.
const FASTEST_GROWTH: f64 = (16u64 << 30) as f64;
/// The watchdog rests at least this many times as long as it worked, unless memory is short or growing.
const REST_FACTOR: u32 = 20;
/// A change of the memory in use by one part in this many of the limit is worth a closer look.
const STEPS: u64 = 64;
/// How long a choice of the first victim stands without such a change.
const STEERING_LASTS: Duration = Duration::from_secs(1);

type Job = (Rc<Lease>, Running);

pub async fn watch_work(sandbox: Rc<Sandbox>, leases: Rc<LeaseTable>) {
    let mut sampler =
        Sampler { sandbox: &sandbox, leases: &leases, marked: None, steered: (0, Instant::now()) };
    loop {
        leases.until_running().await;
        let (mut used, mut earlier, mut effort) = (0, 0, Duration::ZERO);
        loop {
            let headroom = sandbox.limiter.memory.saturating_sub(used);
            let until_limit = Duration::from_secs_f64(headroom as f64 / FASTEST_GROWTH);
            let rest_factor =
                match (used > earlier + sandbox.limiter.memory / STEPS, headroom > used) {
                    (true, _) => 1,
                    (false, true) => REST_FACTOR,
                    (false, false) => REST_FACTOR / 4,
                };
            tokio::time::sleep(
                until_limit.clamp(SHORTEST_REST, LONGEST_REST).max(effort * rest_factor),
            )
            .await;
            let jobs = leases.running();
            if jobs.is_empty() {
                break;
            }
            let begun = thread_time();
            (earlier, used) = (used, sampler.round(&jobs));
            effort = thread_time().saturating_sub(begun);
            // It comes seldom by itself. A rest in proportion to it would let a new job fill the cell unseen.
            sampler.steer_if_due(&jobs, used);
        }
    }
}

pub fn usage(sandbox: &Sandbox, leases: &LeaseTable) -> Usage {
    let census = sandbox.processes.census();
    let leases = leases.running().into_iter().map(|(lease, running)| LeaseUsage {
        call: lease.call,
        memory_bytes: match sandbox.limiter.cgroup(Controller::Memory) {
            Some(cgroup) => cgroup.held_bytes(Some(running.slot.number)),
            None => private_bytes(sandbox, &census, running),
        },
        tasks: census.tasks(running.reaper),
        cpu_ms: census.cpu_ticks(running.reaper) * 1000 / clock_ticks_per_second(),
    });
    let tmp_bytes =
        rustix::fs::statvfs("/tmp").map_or(0, |tmp| (tmp.f_blocks - tmp.f_bfree) * tmp.f_frsize);
    Usage { leases: leases.collect(), tmp_bytes }
}

struct Sampler<'a> {
    sandbox: &'a Sandbox,
    leases: &'a LeaseTable,
    /// The reaper of the job that the kernel was told to kill first.
    marked: Option<Pid>,
    /// How much memory was in use at that choice, and when it was made.
    steered: (u64, Instant),
}

impl Sampler<'_> {
    /// Returns the memory in use.
    fn round(&mut self, jobs: &[Job]) -> u64 {
        let (sandbox, limiter) = (self.sandbox, &self.sandbox.limiter);
        let census = std::cell::LazyCell::new(|| sandbox.processes.census());
        if limiter.cgroup(Controller::Pids).is_none() {
            let jobs = without_the_doomed(jobs);
            let total: u32 = jobs.iter().map(|&(_, running)| census.tasks(running.reaper)).sum();
            if total > limiter.pids {
                largest(&jobs, |running| census.tasks(running.reaper).into())
                    .inspect(|(lease, _)| lease.kill_for(Limit::Pids));
            }
        }
        report_refused_forks(limiter, &sandbox.processes, self.leases);
        let Some(cgroup) = limiter.cgroup(Controller::Memory) else {
            return self.watch_memory(&without_the_doomed(jobs), &census);
        };
        for (lease, _) in jobs.iter().filter(|(_, running)| limiter.was_oom_killed(running.slot)) {
            lease.kill_for(Limit::Memory);
        }
        cgroup.held_bytes(None)
    }

    fn steer_if_due(&mut self, jobs: &[Job], used: u64) {
        let limiter = &self.sandbox.limiter;
        let Some(cgroup) = limiter.cgroup(Controller::Memory) else { return };
        // `memory.stat` can lag by a second, and the exact charge stands still while cached files
        // make room. Their sum moves when either does, and is up to twice what work holds.
        let used = used + cgroup.charged_bytes(None);
        let worth_steering = limiter.memory / if jobs.len() > 1 { 4 } else { 2 };
        // Rounds that skip this are cheap, so they come often enough to see growth begin.
        let is_stale = used.abs_diff(self.steered.0) > limiter.memory / STEPS
            || self.steered.1.elapsed() > STEERING_LASTS;
        if is_stale && (self.marked.is_some() || used > worth_steering) {
            self.steered = (used, Instant::now());
            self.steer(cgroup, jobs, &self.sandbox.processes.census());
        }
    }

    fn watch_memory(&self, jobs: &[Job], census: &Census) -> u64 {
        let limit = self.sandbox.limiter.memory;
        let resident: u64 = jobs
            .iter()
            .flat_map(|(_, running)| census.descendants(running.reaper))
            .map(Process::resident_bytes)
            .sum();
        let at_most = resident + shared_memory::of_machine();
        if at_most <= limit {
            return at_most;
        }
        let reapers: Vec<Pid> = jobs.iter().map(|(_, running)| running.reaper).collect();
        let mut held = SharedMemory::find(&self.sandbox.processes, census, &reapers);
        // Killing frees no temporary file, so these must leave room to run `rm`.
        let total = |shares: &Shares| {
            shares.of_jobs.values().sum::<u64>()
                + shares.abandoned
                + shares.temporary.min(limit / 2)
        };
        let at_most = resident + total(&held.shares());
        if at_most <= limit {
            return at_most;
        }
        // That counted shared pages and mapped files again and again. The true figure costs more.
        let mapped: Vec<u64> = jobs
            .iter()
            .map(|(_, running)| census.descendants(running.reaper))
            .map(|members| members.map(|process| held.claim_mapped(process)).sum())
            .collect();
        let mut held = held.shares();
        for (&reaper, bytes) in reapers.iter().zip(mapped) {
            *held.of_jobs.entry(reaper).or_default() += bytes;
        }
        let used = total(&held);
        if used > limit && held.abandoned > 0 {
            shared_memory::remove_abandoned_segments(&self.sandbox.processes);
        }
        if used - held.abandoned > limit {
            largest(jobs, |running| held.of_jobs[&running.reaper])
                .inspect(|(lease, _)| lease.kill_for(Limit::Memory));
        }
        used
    }

    /// The kernel kills the largest process. Where that is not in the largest job, this points it there.
    fn steer(&mut self, cgroup: &Cgroup, jobs: &[Job], census: &Census) {
        let reaper = |job: &Job| job.1.reaper;
        let reapers: Vec<Pid> = jobs.iter().map(reaper).collect();
        // The kernel's own choice overlooks what no process maps.
        let shared = match shared_memory::of_machine() > self.sandbox.limiter.memory / STEPS {
            true => SharedMemory::find(&self.sandbox.processes, census, &reapers).shares(),
            false => Shares::default(),
        };
        // The first counts shared pages again and again, and the second counts cached files.
        // `smaps_rollup` has neither fault, but reading it keeps a killed process's memory from being freed.
        let size = |running: Running| {
            let resident: u64 =
                census.descendants(running.reaper).map(Process::resident_bytes).sum();
            let shared = shared.of_jobs.get(&running.reaper).unwrap_or(&0);
            (resident + shared).min(cgroup.charged_bytes(Some(running.slot.number)))
        };
        let by_process = largest(jobs, |running| {
            census.descendants(running.reaper).map(Process::resident_bytes).max().unwrap_or(0)
        });
        // A mark could go stale before the next round, unless no other job has room to overtake.
        let victim = largest(jobs, size).filter(|job| {
            size(job.1) > self.sandbox.limiter.memory / 2
                || Some(reaper(job)) != by_process.map(reaper)
        });
        let victim = victim.map(reaper);
        let spared = std::mem::replace(&mut self.marked, victim).filter(|&was| Some(was) != victim);
        for (reaper, score) in [(spared, ORDINARY_OOM_SCORE), (victim, FIRST_VICTIM_OOM_SCORE)] {
            for process in reaper.into_iter().flat_map(|reaper| census.descendants(reaper)) {
                let _ =
                    self.sandbox.processes.write(&format!("{}/oom_score_adj", process.pid), score);
            }
        }
    }
}

/// A job takes a while to die, and a second one must not be killed for what it still holds.
fn without_the_doomed(jobs: &[Job]) -> Vec<Job> {
    jobs.iter().filter(|(lease, _)| !lease.is_doomed()).cloned().collect()
}

fn largest(jobs: &[Job], size: impl Fn(Running) -> u64) -> Option<&Job> {
    jobs.iter().max_by_key(|(lease, running)| (size(*running), lease.call))
}

/// What killing the job would free, with each shared page divided among its users.
fn private_bytes(sandbox: &Sandbox, census: &Census, running: Running) -> u64 {
    let of = |process| sandbox.processes.mapped_memory(process).total();
    census.descendants(running.reaper).map(of).sum()
}
