//! Watches running work. Under a cgroup it learns whom the kernel stopped,
//! and ends the rest of that job. Without one it is the watchdog, and decides.

use std::rc::Rc;
use std::time::{Duration, Instant};

use hotcell_protocol::message::{LeaseUsage, Limit, Usage};
use rustix::param::clock_ticks_per_second;
use rustix::process::Pid;

use super::Engine;
use super::cgroup::{Cgroup, Controller};
use super::shared_memory::{self, Held, Shares};
use crate::hands::Hands;
use crate::lease::{Lease, Running};
use crate::processes::{Census, Process};

pub const ORDINARY_OOM_SCORE: &str = "200";
const FIRST_VICTIM_OOM_SCORE: &str = "1000";

const SHORTEST_REST: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_millis(200);
/// Bytes a second, faster than work can touch new memory. The next round comes before it could reach the limit.
const FASTEST_GROWTH: f64 = (16u64 << 30) as f64;
/// The patrol rests at least this many times as long as it worked, unless memory is short or growing.
const THRIFT: u32 = 20;
/// A change of the memory in use by one part in this many of the limit is worth a closer look.
const STEPS: u64 = 64;
/// How long a choice of the first victim stands without such a change.
const STEERING_LASTS: Duration = Duration::from_secs(1);

/// A command that fails this soon after a fork was refused is taken to have failed for that.
const AFTERMATH: Duration = Duration::from_secs(2);

type Job = (Rc<Lease>, Running);

pub async fn patrol(hands: Rc<Hands>) {
    let mut patrol = Patrol { hands: &hands, marked: None, steered: (0, Instant::now()) };
    loop {
        hands.limiter.started.notified().await;
        let (mut used, mut earlier, mut effort) = (0, 0, Duration::ZERO);
        loop {
            let headroom = hands.limiter.memory.saturating_sub(used);
            let until_limit = Duration::from_secs_f64(headroom as f64 / FASTEST_GROWTH);
            let thrift = match (used > earlier + hands.limiter.memory / STEPS, headroom > used) {
                (true, _) => 1,
                (false, true) => THRIFT,
                (false, false) => THRIFT / 4,
            };
            tokio::time::sleep(until_limit.clamp(SHORTEST_REST, LONGEST_REST).max(effort * thrift))
                .await;
            let jobs = hands.leases.running();
            if jobs.is_empty() {
                break;
            }
            let begun = thread_time();
            (earlier, used) = (used, patrol.round(&jobs));
            effort = thread_time().saturating_sub(begun);
            // It comes seldom by itself. A rest in proportion to it would let a new job fill the cell unseen.
            patrol.steer_if_due(&jobs, used);
        }
    }
}

/// Names the limits that a command met, before its exit is announced.
pub fn account_for_exit(hands: &Hands, lease: &Lease, running: Running, failed: bool) {
    if hands
        .limiter
        .cgroup(Controller::Memory)
        .is_some_and(|cgroup| was_oom_killed(cgroup, running))
    {
        lease.kill_for(Limit::Memory);
    }
    if failed && hands.limiter.engine.as_ref().is_some_and(Engine::killed_for_memory) {
        lease.kill_for(Limit::Memory);
    }
    notice_refused_forks(hands);
    let refusal = hands.limiter.last_refusal.get();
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

pub fn usage(hands: &Hands) -> Usage {
    let census = hands.processes.census();
    let leases = hands.leases.running().into_iter().map(|(lease, running)| LeaseUsage {
        call: lease.call,
        memory_bytes: match hands.limiter.cgroup(Controller::Memory) {
            Some(cgroup) => cgroup.held_bytes(Some(running.slot.number)),
            None => private_bytes(hands, &census, running),
        },
        tasks: tasks(&census, running),
        cpu_ms: census.cpu_ticks(running.holder) * 1000 / clock_ticks_per_second(),
    });
    let tmp_bytes =
        rustix::fs::statvfs("/tmp").map_or(0, |tmp| (tmp.f_blocks - tmp.f_bfree) * tmp.f_frsize);
    Usage { leases: leases.collect(), tmp_bytes }
}

struct Patrol<'a> {
    hands: &'a Hands,
    /// The holder of the job that the kernel was told to kill first.
    marked: Option<Pid>,
    /// How much memory was in use at that choice, and when it was made.
    steered: (u64, Instant),
}

impl Patrol<'_> {
    /// Returns the memory in use.
    fn round(&mut self, jobs: &[Job]) -> u64 {
        let (hands, limiter) = (self.hands, &self.hands.limiter);
        let census = std::cell::LazyCell::new(|| hands.processes.census());
        if limiter.cgroup(Controller::Pids).is_none() {
            let jobs = without_the_doomed(jobs);
            let total: u32 = jobs.iter().map(|&(_, running)| tasks(&census, running)).sum();
            if total > limiter.pids {
                largest(&jobs, |running| tasks(&census, running).into())
                    .inspect(|(lease, _)| lease.kill_for(Limit::Pids));
            }
        }
        notice_refused_forks(hands);
        let Some(cgroup) = limiter.cgroup(Controller::Memory) else {
            return self.watch_memory(&without_the_doomed(jobs), &census);
        };
        for (lease, _) in jobs.iter().filter(|&&(_, running)| was_oom_killed(cgroup, running)) {
            lease.kill_for(Limit::Memory);
        }
        cgroup.held_bytes(None)
    }

    fn steer_if_due(&mut self, jobs: &[Job], used: u64) {
        let limiter = &self.hands.limiter;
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
            self.steer(cgroup, jobs, &self.hands.processes.census());
        }
    }

    fn watch_memory(&self, jobs: &[Job], census: &Census) -> u64 {
        let limit = self.hands.limiter.memory;
        let resident: u64 = jobs
            .iter()
            .flat_map(|(_, running)| census.descendants(running.holder))
            .map(Process::resident_bytes)
            .sum();
        let at_most = resident + shared_memory::of_machine();
        if at_most <= limit {
            return at_most;
        }
        let holders: Vec<Pid> = jobs.iter().map(|(_, running)| running.holder).collect();
        let mut held = Held::find(&self.hands.processes, census, &holders);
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
            .map(|(_, running)| census.descendants(running.holder))
            .map(|members| members.map(|process| held.claim_mapped(process)).sum())
            .collect();
        let mut held = held.shares();
        for (&holder, bytes) in holders.iter().zip(mapped) {
            *held.of_jobs.entry(holder).or_default() += bytes;
        }
        let used = total(&held);
        if used > limit && held.abandoned > 0 {
            shared_memory::remove_abandoned_segments(&self.hands.processes);
        }
        if used - held.abandoned > limit {
            largest(jobs, |running| held.of_jobs[&running.holder])
                .inspect(|(lease, _)| lease.kill_for(Limit::Memory));
        }
        used
    }

    /// The kernel kills the largest process. Where that is not in the largest job, this points it there.
    fn steer(&mut self, cgroup: &Cgroup, jobs: &[Job], census: &Census) {
        let holder = |job: &Job| job.1.holder;
        let holders: Vec<Pid> = jobs.iter().map(holder).collect();
        // The kernel's own choice overlooks what no process maps.
        let shared = match shared_memory::of_machine() > self.hands.limiter.memory / STEPS {
            true => Held::find(&self.hands.processes, census, &holders).shares(),
            false => Shares::default(),
        };
        // The first counts shared pages again and again, and the second counts cached files.
        // `smaps_rollup` has neither fault, but reading it keeps a killed process's memory from being freed.
        let size = |running: Running| {
            let resident: u64 =
                census.descendants(running.holder).map(Process::resident_bytes).sum();
            let shared = shared.of_jobs.get(&running.holder).unwrap_or(&0);
            (resident + shared).min(cgroup.charged_bytes(Some(running.slot.number)))
        };
        let by_process = largest(jobs, |running| {
            census.descendants(running.holder).map(Process::resident_bytes).max().unwrap_or(0)
        });
        // A mark could go stale before the next round, unless no other job has room to overtake.
        let victim = largest(jobs, size).filter(|job| {
            size(job.1) > self.hands.limiter.memory / 2
                || Some(holder(job)) != by_process.map(holder)
        });
        let victim = victim.map(holder);
        let spared = std::mem::replace(&mut self.marked, victim).filter(|&was| Some(was) != victim);
        for (holder, score) in [(spared, ORDINARY_OOM_SCORE), (victim, FIRST_VICTIM_OOM_SCORE)] {
            for process in holder.into_iter().flat_map(|holder| census.descendants(holder)) {
                let _ =
                    self.hands.processes.write(&format!("{}/oom_score_adj", process.pid), score);
            }
        }
    }
}

fn was_oom_killed(cgroup: &Cgroup, running: Running) -> bool {
    cgroup.oom_kills(running.slot.number) > running.slot.earlier_oom_kills
}

/// The kernel does not say whose fork it refused, so the job with the most tasks is told.
fn notice_refused_forks(hands: &Hands) {
    let limiter = &hands.limiter;
    let count = limiter
        .cgroup(Controller::Pids)
        .or(limiter.engines(Controller::Pids))
        .map_or(0, Cgroup::refused_forks);
    if limiter.refused_forks.replace(count) < count {
        limiter.last_refusal.set(Some(Instant::now()));
        let (jobs, census) = (hands.leases.running(), hands.processes.census());
        largest(&jobs, |running| tasks(&census, running).into())
            .filter(|(lease, _)| !lease.is_doomed())
            .inspect(|(lease, _)| lease.report(Limit::Pids));
    }
}

/// A job takes a while to die, and a second one must not be killed for what it still holds.
fn without_the_doomed(jobs: &[Job]) -> Vec<Job> {
    jobs.iter().filter(|(lease, _)| !lease.is_doomed()).cloned().collect()
}

fn largest(jobs: &[Job], size: impl Fn(Running) -> u64) -> Option<&Job> {
    jobs.iter().max_by_key(|(lease, running)| (size(*running), lease.call))
}

fn tasks(census: &Census, running: Running) -> u32 {
    census.descendants(running.holder).map(|process| process.threads).sum()
}

/// What killing the job would free, with each shared page divided among its users.
fn private_bytes(hands: &Hands, census: &Census, running: Running) -> u64 {
    let of = |process| hands.processes.mapped_memory(process).total();
    census.descendants(running.holder).map(of).sum()
}

/// Processor time, so that a busy machine does not make the patrol seem costly.
pub(super) fn thread_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
