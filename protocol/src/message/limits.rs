use bincode::{Decode, Encode};

use crate::CallId;

/// What all the work of a cell may use together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub struct Limits {
    /// Bytes. Half the memory of the cell's machine if absent.
    pub memory: Option<u64>,
    /// Processes and threads.
    pub pids: u32,
    /// Thousandths of a processor. All of them if absent.
    pub millicpus: Option<u32>,
    /// Bytes in `/tmp`, `/var/tmp` and `/dev/shm` together. Half of `memory` if absent.
    pub tmp: Option<u64>,
    pub disk: Reserve,
    /// Refuse to start rather than use the watchdog.
    pub kernel_only: bool,
}

/// The bytes that work leaves free on each disk: a tenth of the disk, within these bounds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub struct Reserve {
    pub least: u64,
    pub most: u64,
}

impl Reserve {
    pub const DEFAULT: Self = Self { least: 0, most: 1 << 30 };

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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub enum Mechanism {
    Cgroup2,
    Cgroup1,
    Engine,
    Watchdog,
}

/// What enforces each limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub struct Mechanisms {
    pub memory: Mechanism,
    pub pids: Mechanism,
    /// Absent when processor time is not limited.
    pub cpus: Option<Mechanism>,
    /// The limits in force, with the defaults filled in.
    pub in_force: Limits,
}

/// A limit that stopped something.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub enum Limit {
    Memory,
    Pids,
    Tmp,
    Disk,
}

impl Limit {
    /// In results and on the record. It is also the policy's key beneath `limits`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Pids => "pids",
            Self::Tmp => "tmp",
            Self::Disk => "disk",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
pub struct Usage {
    pub leases: Vec<LeaseUsage>,
    pub tmp_bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub struct LeaseUsage {
    pub call: CallId,
    pub memory_bytes: u64,
    /// Processes and threads.
    pub tasks: u32,
    pub cpu_ms: u64,
}
