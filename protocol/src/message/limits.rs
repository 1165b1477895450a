//! Describes the limits of a cell, what enforces them, and how much work uses.

use bincode::{Decode, Encode};

use crate::CallId;

/// What all the work of a cell may use together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub struct Limits {
    /// The most bytes of memory. The default is half the memory of the cell's machine.
    pub memory: Option<u64>,
    /// The most processes and threads.
    pub pids: u32,
    /// The most processor time, in thousandths of a processor. The default is no limit.
    pub millicpus: Option<u32>,
    /// The most bytes in `/tmp`, `/var/tmp` and `/dev/shm` together. The default is half of
    /// `memory`.
    pub tmp: Option<u64>,
    /// The room that work leaves free on each disk.
    pub disk: Reserve,
    /// Whether the cell refuses to start rather than use the watchdog.
    pub kernel_only: bool,
}

/// The bytes that work leaves free on each disk: a tenth of the disk, within these bounds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub struct Reserve {
    /// The reserve of even the smallest disk.
    pub least: u64,
    /// The reserve of even the largest disk. Zero turns the reserve off.
    pub most: u64,
}

impl Reserve {
    /// A tenth of each disk is kept free, up to 1 GiB.
    pub const DEFAULT: Self = Self { least: 0, most: 1 << 30 };

    /// Keeps the same number of bytes free on every disk.
    pub fn exactly(bytes: u64) -> Self {
        Self { least: bytes, most: bytes }
    }

    /// The reserve of a disk of this size.
    pub fn on(self, size: u64) -> u64 {
        (size / 10).min(self.most).max(self.least)
    }

    /// How much work may still take at a time under the reserve, so that it can commit and tidy
    /// up. It shrinks with the room, so repeating it does not fill the disk.
    pub fn step(free: u64, reserve: u64) -> u64 {
        (free.min(reserve) / 32).max(1)
    }

    /// Whether work may take `wanted` bytes at once of a disk's `free` ones.
    pub fn allows(self, wanted: u64, free: u64, size: u64) -> bool {
        let reserve = self.on(size);
        free.saturating_sub(wanted) >= reserve || wanted < Self::step(free, reserve)
    }
}

/// Names what enforces one limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub enum Mechanism {
    /// The kernel does, through a version 2 cgroup that the hands made.
    Cgroup2,
    /// The kernel does, through a version 1 cgroup that the hands made.
    Cgroup1,
    /// The kernel does, through the cgroup that an engine gave the container.
    Engine,
    /// The hands do, without a cgroup.
    Watchdog,
}

/// What enforces each limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub struct Mechanisms {
    /// What enforces the limit on memory.
    pub memory: Mechanism,
    /// What enforces the limit on processes and threads.
    pub pids: Mechanism,
    /// What enforces the limit on processor time, if there is one.
    pub cpus: Option<Mechanism>,
    /// The limits in force, with the defaults filled in.
    pub in_force: Limits,
}

/// A limit that stopped something.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub enum Limit {
    /// Work needed more memory than the cell may have.
    Memory,
    /// Work wanted more processes and threads than the cell may have.
    Pids,
    /// Work filled the temporary folders.
    Tmp,
    /// Work was taking a disk's reserve.
    Disk,
}

impl Limit {
    /// The limit's name in results and on the record. It is also the policy's key beneath `limits`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Pids => "pids",
            Self::Tmp => "tmp",
            Self::Disk => "disk",
        }
    }
}

/// What the work of a cell uses at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
pub struct Usage {
    /// There is one entry for each lease whose command has started.
    pub leases: Vec<LeaseUsage>,
    /// How many bytes the temporary folders hold.
    pub tmp_bytes: u64,
}

/// What the processes of one lease use together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub struct LeaseUsage {
    /// The `Exec` call that holds the lease.
    pub call: CallId,
    /// The memory that killing them would free.
    pub memory_bytes: u64,
    /// How many processes and threads they are.
    pub tasks: u32,
    /// The processor time that they have used, with that of the ones which have ended.
    pub cpu_ms: u64,
}
