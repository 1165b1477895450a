//! Sets a cell's limits, and puts each command under them.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use bincode::{Decode, Encode};
use hotcell_protocol::message::{Limits, MAX_LEASES, Mechanism, Mechanisms, Reserve};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::cell_cgroups::CellCgroups;
use super::cgroup::{Cgroup, Controller};
use super::engine::Engine;
use super::sizes::Sizes;
use crate::sys;

/// The `oom_score_adj` of work, which puts it ahead of the person's own programs.
pub const ORDINARY_OOM_SCORE: &str = "200";

/// A lease's place under the limits. Places are used again, since a removed
/// memory cgroup lingers in the kernel for as long as its page cache.
#[derive(Clone, Copy, Encode, Decode)]
pub struct Slot {
    pub number: u32,
    /// What the kernel had killed here before this lease.
    earlier_oom_kills: u64,
}

pub struct Limiter {
    pub memory: u64,
    pub pids: u32,
    pub sizes: Sizes,
    millicpus: Option<u32>,
    tmp: u64,
    pub reserve: Reserve,
    kernel_only: bool,
    cgroups: Vec<Cgroup>,
    /// In a container.
    engine: Option<Engine>,
    free_slots: RefCell<Vec<u32>>,
    slots_made: Cell<u32>,
    /// These are not used again: some kernels kill whatever `clone3` later puts into them.
    killed_slots: RefCell<HashSet<u32>>,
    /// Where no cgroup limits processor time, the processors that work is kept to.
    processors: Option<CpuSet>,
    /// The user's limit on descriptors. PID 1 raises its own.
    open_files: Rlimit,
    refused_forks: Cell<u64>,
    /// When that count was last seen to grow.
    last_refusal: Cell<Option<Instant>>,
}

impl Limiter {
    pub fn new(own: &CellCgroups, engine: Option<Engine>, limits: Limits) -> Result<Self> {
        let machine = rustix::system::sysinfo();
        let mebibytes = (machine.totalram * u64::from(machine.mem_unit)) >> 20;
        let memory = limits.memory.unwrap_or((mebibytes / 2) << 20);
        let mut limiter = Self {
            memory,
            pids: limits.pids,
            sizes: Sizes::of(limits)?,
            millicpus: limits.millicpus,
            tmp: limits.tmp.unwrap_or(memory / 2),
            reserve: limits.disk,
            kernel_only: limits.kernel_only,
            cgroups: own.cgroups().map(Cgroup::try_clone).collect::<io::Result<_>>()?,
            engine,
            free_slots: RefCell::default(),
            slots_made: Cell::new(0),
            killed_slots: RefCell::default(),
            processors: None,
            open_files: getrlimit(Resource::Nofile),
            refused_forks: Cell::new(0),
            last_refusal: Cell::new(None),
        };
        for controller in Controller::ALL {
            match (limiter.cgroup(controller), controller, limits.millicpus) {
                (_, Controller::Cpu, None) => {}
                _ if limiter.engines(controller).is_some() => {}
                (Some(cgroup), Controller::Cpu, Some(millicpus)) => cgroup.limit_cpus(millicpus)?,
                (Some(cgroup), Controller::Memory, _) => cgroup.limit_memory(memory)?,
                // One more, for the process that waits to become the next command.
                (Some(cgroup), Controller::Pids, _) => {
                    cgroup.limit_pids(limits.pids.saturating_add(1))?
                }
                (None, ..) if limits.kernel_only => {
                    let why = own.obstacles.first().map_or("it is not delegated", String::as_str);
                    bail!("no cgroup with the {} controller can be had: {why}", controller.name());
                }
                (None, Controller::Cpu, Some(_)) => limiter.processors = limiter.sizes.processors,
                (None, ..) => {}
            }
        }
        // Runtimes find an engine's cgroup by themselves.
        if limiter.engines(Controller::Memory).is_some() {
            limiter.sizes.memory = None;
        }
        let most = limiter.open_files.maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
        Ok(limiter)
    }

    pub fn mechanisms(&self) -> Mechanisms {
        let by = |controller| match self.engines(controller) {
            Some(_) => Mechanism::Engine,
            None => self.cgroup(controller).map_or(Mechanism::Watchdog, Cgroup::mechanism),
        };
        Mechanisms {
            memory: by(Controller::Memory),
            pids: by(Controller::Pids),
            cpus: self.millicpus.map(|_| by(Controller::Cpu)),
            in_force: Limits {
                memory: Some(self.memory),
                pids: self.pids,
                millicpus: self.millicpus,
                tmp: Some(self.tmp),
                disk: self.reserve,
                kernel_only: self.kernel_only,
            },
        }
    }

    pub fn tmp_bytes(&self) -> u64 {
        self.tmp
    }

    /// Whether the kernel has killed a process in `slot` for memory since the slot was taken.
    pub fn was_oom_killed(&self, slot: Slot) -> bool {
        let cgroup = self.cgroup(Controller::Memory);
        cgroup.is_some_and(|cgroup| cgroup.oom_kills(slot.number) > slot.earlier_oom_kills)
    }

    /// Whether the kernel has killed for memory in the engine's cgroup since this was last asked.
    pub fn engine_killed_for_memory(&self) -> bool {
        self.engine.as_ref().is_some_and(Engine::killed_for_memory)
    }

    /// Whether the kernel has refused a fork since this was last asked.
    pub fn refused_a_fork(&self) -> bool {
        let cgroup = self.cgroup(Controller::Pids).or(self.engines(Controller::Pids));
        let count = cgroup.map_or(0, Cgroup::refused_forks);
        let has_grown = self.refused_forks.replace(count) < count;
        if has_grown {
            self.last_refusal.set(Some(Instant::now()));
        }
        has_grown
    }

    /// When [`Self::refused_a_fork`] was last true.
    pub fn last_refusal(&self) -> Option<Instant> {
        self.last_refusal.get()
    }

    pub fn take_slot(&self) -> io::Result<Slot> {
        if let Some(number) = self.free_slots.borrow_mut().pop() {
            let earlier_oom_kills =
                self.cgroup(Controller::Memory).map_or(0, |cgroup| cgroup.oom_kills(number));
            return Ok(Slot { number, earlier_oom_kills });
        }
        let number = self.slots_made.replace(self.slots_made.get() + 1);
        self.cgroups.iter().try_for_each(|cgroup| cgroup.make_slot(number))?;
        Ok(Slot { number, earlier_oom_kills: 0 })
    }

    /// No work may be left in it.
    pub fn give_back(&self, slot: Slot) {
        if self.killed_slots.borrow_mut().remove(&slot.number) {
            self.cgroups.iter().for_each(|cgroup| cgroup.remove_slot(slot.number));
        } else {
            self.free_slots.borrow_mut().push(slot.number);
        }
    }

    pub fn kill_slot(&self, slot: Slot) {
        if self.cgroup(Controller::Memory).is_some_and(|cgroup| cgroup.kill(slot.number)) {
            self.killed_slots.borrow_mut().insert(slot.number);
        }
    }

    /// Opens what it takes to fork a process into `slot`.
    pub fn admission(&self, slot: Slot) -> Admission<'_> {
        let unified = self.cgroups.iter().find(|cgroup| cgroup.unified);
        Admission {
            limiter: self,
            birthplace: unified.and_then(|cgroup| cgroup.open_slot(slot.number).ok()),
            members: self.cgroups.iter().map(|cgroup| cgroup.open_members(slot.number)).collect(),
        }
    }

    /// Those that [`Self::admission`] needs.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.cgroups.iter().map(|cgroup| cgroup.folder.as_fd())
    }

    /// How many descriptors PID 1 may have.
    pub fn most_open_files(&self) -> u64 {
        self.open_files.maximum.unwrap_or(u64::MAX)
    }

    pub fn restore_open_files(&self) -> Result<()> {
        Ok(setrlimit(Resource::Nofile, self.open_files)?)
    }

    pub fn cgroup(&self, controller: Controller) -> Option<&Cgroup> {
        self.cgroups.iter().find(|cgroup| cgroup.has(controller))
    }

    fn engines(&self, controller: Controller) -> Option<&Cgroup> {
        self.engine.as_ref()?.cgroup(controller)
    }

    fn submit(&self) -> Result<()> {
        // In a container the count would be the whole machine's.
        if self.cgroup(Controller::Pids).is_none() && self.engine.is_none() {
            // It bounds a burst between two samples. The count is the user namespace's, reapers included.
            let most = u64::from(self.pids) + MAX_LEASES as u64 + 256;
            let most =
                Some(getrlimit(Resource::Nproc).current.map_or(most, |users| users.min(most)));
            setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most })
                .context("cannot limit processes")?;
        }
        if let Some(processors) = &self.processors {
            sched_setaffinity(None, processors).context("cannot limit processors")?;
        }
        Ok(())
    }
}

/// The way into one slot, for a reaper.
pub struct Admission<'a> {
    limiter: &'a Limiter,
    birthplace: Option<OwnedFd>,
    /// The list of members in each of the limiter's cgroups.
    members: Vec<rustix::io::Result<OwnedFd>>,
}

impl Admission<'_> {
    /// Forks. `child` learns whether it came under the limits.
    pub fn spawn(&self, child: impl Fn(Result<()>) -> u8) -> io::Result<Pid> {
        // That fails while the cell is at its process limit, which a move ignores: the next command still starts.
        let birthplace = self.birthplace.as_ref();
        birthplace
            .and_then(|cgroup| sys::spawn_into(cgroup.as_fd(), || child(self.submit(true))).ok())
            .map_or_else(|| sys::spawn(|| child(self.submit(false))), Ok)
    }

    fn submit(&self, born_in_unified: bool) -> Result<()> {
        let cgroups = self.limiter.cgroups.iter().zip(&self.members);
        for (_, members) in cgroups.filter(|(cgroup, _)| !(cgroup.unified && born_in_unified)) {
            let members = members.as_ref().map_err(|cause| *cause);
            members
                .and_then(|it| rustix::io::write(it, b"0"))
                .context("cannot join the cell's cgroup")?;
        }
        self.limiter.submit()
    }
}

/// They start at the one that the scheduler chose for us, so that cells do not all share the same.
pub(super) fn some_processors(count: usize) -> Result<CpuSet> {
    let allowed = sched_getaffinity(None).context("cannot list the processors")?;
    let first = sched_getcpu();
    let all = (0..CpuSet::MAX_CPU).map(|step| (first + step) % CpuSet::MAX_CPU);
    let mut kept = CpuSet::new();
    all.filter(|&cpu| allowed.is_set(cpu)).take(count.max(1)).for_each(|cpu| kept.set(cpu));
    Ok(kept)
}
