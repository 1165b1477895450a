//! Stops the job that takes a disk's last reserve.
//!
//! The kernel says how much room is left, but not who took the rest, and it may have been the
//! person. So a job is stopped only on evidence: files that it has open for writing grew, the
//! disk shrinks while the job runs and not while it is paused, or it keeps losing as much as the
//! job writes.

mod gauge;
mod pause_test;
mod suspects;

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use hotcell_protocol::CallId;
use hotcell_protocol::message::Limit;
use tokio::time::sleep;

use self::gauge::{Disk, Resource, Room};
use self::suspects::{Snapshot, Suspect};
use super::effort::thread_time;
use crate::lease::LeaseTable;
use crate::sandbox::Sandbox;

const SHORTEST_REST: Duration = Duration::from_millis(2);
const LONGEST_REST: Duration = Duration::from_millis(200);
/// A command that ends sooner costs no sample.
const FIRST_REST: Duration = Duration::from_millis(5);
/// On a disk where nothing moves, a sample comes no sooner than this.
const QUIET_REST: Duration = Duration::from_millis(20);
/// The watch rests at least this many times as long as it worked.
const REST_FACTOR: u32 = 2;
/// After this many pause tests in a row without a verdict, the jobs' write counters decide.
const OPEN_CASES: usize = 3;

/// A handle on the task that watches the disks.
pub struct DiskWatch {
    knows_the_mounts: Rc<Cell<bool>>,
}

impl DiskWatch {
    pub fn start(sandbox: Rc<Sandbox>, leases: Rc<LeaseTable>) -> Self {
        let knows_the_mounts = Rc::new(Cell::new(false));
        if sandbox.limiter.reserve.most > 0 {
            tokio::task::spawn_local(watch(sandbox, leases, knows_the_mounts.clone()));
        }
        Self { knows_the_mounts }
    }

    /// Has the task list the writable disks again before its next sample.
    pub fn mounts_changed(&self) {
        self.knows_the_mounts.set(false);
    }
}

/// The bytes or the inodes of one disk.
struct Account {
    disk: Rc<Disk>,
    resource: Resource,
    /// What was free at the last sample.
    free: u64,
    /// Only near the reserve.
    mark: Option<Mark>,
    /// The room that each job must leave.
    floors: HashMap<CallId, u64>,
    /// Where the latest losses began, if their pause tests ended without a verdict.
    open_cases: VecDeque<Mark>,
}

/// The moment since which a loss of room is counted.
struct Mark {
    free: u64,
    when: Instant,
    jobs: Snapshot,
}

async fn watch(sandbox: Rc<Sandbox>, leases: Rc<LeaseTable>, knows_the_mounts: Rc<Cell<bool>>) {
    let mut accounts = Vec::new();
    loop {
        leases.until_running().await;
        let mut rest = FIRST_REST;
        loop {
            sleep(rest).await;
            if leases.is_empty() {
                break;
            }
            if !knows_the_mounts.replace(true) {
                accounts = open_accounts();
            }
            let begun = thread_time();
            rest = LONGEST_REST;
            let mut losses = Vec::new();
            for (index, account) in accounts.iter_mut().enumerate() {
                let Some(room) = account.room(&sandbox) else { continue };
                rest = rest.min(account.rest(room));
                losses.extend(account.sample(&sandbox, &leases, room).map(|loss| (index, loss)));
            }
            rest = rest.max(thread_time().saturating_sub(begun) * REST_FACTOR);
            for (index, loss) in losses {
                accounts[index].judge(&sandbox, &leases, loss).await;
            }
        }
        accounts.iter_mut().for_each(|account| account.mark = None);
    }
}

fn open_accounts() -> Vec<Account> {
    let of_disk = |disk: Rc<Disk>| {
        [Resource::Bytes, Resource::Inodes].map(|resource| Account {
            disk: disk.clone(),
            resource,
            free: u64::MAX,
            mark: None,
            floors: HashMap::new(),
            open_cases: VecDeque::new(),
        })
    };
    Disk::all_writable().into_iter().map(Rc::new).flat_map(of_disk).collect()
}

/// A step's worth of room went, and the disk is under its reserve.
struct Loss {
    step: u64,
    since: Mark,
}

impl Account {
    fn room(&self, sandbox: &Sandbox) -> Option<Room> {
        self.disk.room(&sandbox.children, sandbox.limiter.reserve, self.resource)
    }

    /// The next sample comes before work could take much of the reserve.
    fn rest(&self, Room { free, reserve }: Room) -> Duration {
        let headroom = free.saturating_sub(reserve).max(free / 8);
        let time = Duration::from_secs_f64(headroom as f64 / self.resource.fastest_use());
        time.max(if free < self.free { SHORTEST_REST } else { QUIET_REST })
    }

    fn sample(&mut self, sandbox: &Sandbox, leases: &LeaseTable, room: Room) -> Option<Loss> {
        self.free = room.free;
        let floor = |call| (call, self.floors.get(&call).copied().unwrap_or(room.floor()));
        self.floors = leases.running().iter().map(|(lease, _)| floor(lease.call)).collect();
        if self.mark.is_none() {
            self.open_cases.clear();
        }
        if room.free >= room.reserve.saturating_mul(2) {
            self.mark = None;
            return None;
        }
        let step = room.step();
        if let Some(mark) = &mut self.mark {
            mark.free = mark.free.max(room.free);
            if mark.free - room.free < step {
                return None;
            }
        }
        let jobs = Snapshot::take(&sandbox.processes, leases, &self.disk);
        let since = self.mark.replace(Mark { free: room.free, when: Instant::now(), jobs })?;
        (room.free < room.reserve).then_some(Loss { step, since })
    }

    async fn judge(&mut self, sandbox: &Sandbox, leases: &LeaseTable, Loss { step, since }: Loss) {
        let Some(now) = &self.mark else { return };
        let mut open_cases = std::mem::take(&mut self.open_cases);
        let mut suspects = now.jobs.active_since(&since.jobs);
        // What a job that is being killed still wrote is no evidence against the others.
        if suspects.iter().any(|suspect| suspect.lease.is_doomed()) {
            return;
        }
        let is_bytes = self.resource == Resource::Bytes;
        let is_bound = |it: &Suspect| self.floors.get(&it.lease.call) > Some(&now.free);
        suspects.retain(|it| is_bound(it) && (!is_bytes || it.could_have_taken(step)));
        let Some(by_files) = suspects.iter().max_by_key(|suspect| suspect.growth) else { return };
        if is_bytes && by_files.growth > step / 4 {
            return by_files.lease.kill_for(Limit::Disk);
        }
        let free = || self.room(sandbox).map_or(0, |room| room.free);
        let period = now.when - since.when;
        if !pause_test::run(&sandbox.processes, leases, &suspects, free, step, period).await
            || !is_bytes
        {
            return;
        }
        // A job that writes in bursts sleeps through its turns.
        open_cases.push_back(since);
        if open_cases.len() == OPEN_CASES
            && let Some(first) = open_cases.pop_front()
        {
            let lost = first.free.saturating_sub(now.free);
            let writers = now.jobs.active_since(&first.jobs).into_iter();
            let writers = writers.filter(|it| is_bound(it) && it.wrote_about(lost));
            if let Some(writer) = writers.min_by_key(|it| it.written.abs_diff(lost)) {
                return writer.lease.kill_for(Limit::Disk);
            }
        }
        self.open_cases = open_cases;
    }
}
