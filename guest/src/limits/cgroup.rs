//! Reads and writes the controllers' files of one cgroup, in either version of the interface.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use hotcell_protocol::message::Mechanism;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, mkdirat, openat, unlinkat};
use rustix::io::Errno;

use crate::processes::{read_at, value_of};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Controller {
    Memory,
    Pids,
    Cpu,
}

impl Controller {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Pids, Self::Cpu];

    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Pids => "pids",
            Self::Cpu => "cpu",
        }
    }
}

/// The limits are set here. If it has the memory controller, each lease gets
/// a numbered child, which shows whom the kernel killed.
pub struct Cgroup {
    pub folder: OwnedFd,
    /// Version 2.
    pub unified: bool,
    pub controllers: Vec<Controller>,
}

impl Cgroup {
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self {
            folder: self.folder.try_clone()?,
            unified: self.unified,
            controllers: self.controllers.clone(),
        })
    }

    pub fn has(&self, controller: Controller) -> bool {
        self.controllers.contains(&controller)
    }

    pub fn mechanism(&self) -> Mechanism {
        if self.unified { Mechanism::Cgroup2 } else { Mechanism::Cgroup1 }
    }

    /// Swap counts as memory: a runaway that swaps stalls the machine all the same.
    pub fn limit_memory(&self, bytes: u64) -> Result<()> {
        let bytes = bytes.to_string();
        if self.unified {
            self.set("memory.max", &bytes)?;
            self.set("cgroup.subtree_control", "+memory")?;
            // The file is missing from a kernel that has no swap.
            let _ = self.set("memory.swap.max", "0");
        } else {
            // Old kernels default to 0, and new ones take only 1.
            let _ = self.set("memory.use_hierarchy", "1");
            self.set("memory.limit_in_bytes", &bytes)?;
            if self.set("memory.memsw.limit_in_bytes", &bytes).is_err() {
                self.set("memory.swappiness", "0")?;
            }
            // This is inherited, and with the killer off work would hang at the limit.
            if self.number("memory.oom_control", "oom_kill_disable") != 0 {
                self.set("memory.oom_control", "0")?;
            }
        }
        Ok(())
    }

    pub fn limit_pids(&self, count: u32) -> Result<()> {
        const KERNELS_MOST: u32 = 1 << 22;
        self.set("pids.max", &count.min(KERNELS_MOST).to_string())
    }

    pub fn limit_cpus(&self, millicpus: u32) -> Result<()> {
        // Microseconds in each period of 100 ms. The kernel takes no less than 1 ms.
        let quota = (u64::from(millicpus) * 100).max(1000);
        if self.unified {
            self.set("cpu.max", &format!("{quota} 100000"))
        } else {
            match self.set("cpu.cfs_quota_us", &quota.to_string()) {
                // Version 1 refuses more than a cgroup above allows, whose limit then holds.
                Err(cause) if cause.downcast_ref() == Some(&Errno::INVAL) => Ok(()),
                outcome => outcome,
            }
        }
    }

    pub fn make_slot(&self, slot: u32) -> io::Result<()> {
        if self.has(Controller::Memory) {
            mkdirat(&self.folder, slot.to_string(), Mode::from(0o755))?;
            if self.unified {
                // The kernel then kills the whole job, not one process of it.
                let _ = self.set(&format!("{slot}/memory.oom.group"), "1");
            }
        }
        Ok(())
    }

    pub fn remove_slot(&self, slot: u32) {
        let _ = unlinkat(&self.folder, slot.to_string(), AtFlags::REMOVEDIR);
    }

    /// Where the processes of this slot go.
    pub fn open_slot(&self, slot: u32) -> rustix::io::Result<OwnedFd> {
        let name = if self.has(Controller::Memory) { slot.to_string() } else { ".".to_owned() };
        openat(&self.folder, name, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
    }

    /// Whoever writes 0 to this file moves there, if it has one thread. In version 1, moving
    /// one's own thread skips the lock that waits for an RCU grace period.
    pub fn open_members(&self, slot: u32) -> rustix::io::Result<OwnedFd> {
        let name = if self.unified { "cgroup.procs" } else { "tasks" };
        openat(self.open_slot(slot)?, name, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())
    }

    /// Kills all in the slot at once, forks in flight included. From Linux 5.14.
    pub fn kill(&self, slot: u32) -> bool {
        self.unified && self.set(&format!("{slot}/cgroup.kill"), "1").is_ok()
    }

    /// How many processes the kernel has killed for memory in a slot.
    pub fn oom_kills(&self, slot: u32) -> u64 {
        self.oom_kills_in(&slot.to_string())
    }

    pub fn oom_kills_in(&self, folder: &str) -> u64 {
        let file = if self.unified { "memory.events" } else { "memory.oom_control" };
        self.number(&format!("{folder}/{file}"), "oom_kill")
    }

    /// The memory of a slot that killing would free, or of all that the kernel cannot reclaim.
    pub fn held_bytes(&self, slot: Option<u32>) -> u64 {
        let folder = slot.map_or(".".to_owned(), |slot| slot.to_string());
        let table = read_at(&self.folder, &format!("{folder}/memory.stat")).unwrap_or_default();
        let keys = match self.unified {
            true => ["anon", "shmem", "file_mapped"],
            false => ["total_rss", "total_shmem", "total_mapped_file"],
        };
        let [private, shared, mapped] = keys.map(|key| value_of(&table, key).unwrap_or_default());
        // Shared memory that nobody maps is files in /tmp, which outlast whoever wrote them.
        private + if slot.is_some() { shared.min(mapped) } else { shared }
    }

    /// Of a slot, or of all.
    pub fn charged_bytes(&self, slot: Option<u32>) -> u64 {
        let file = if self.unified { "memory.current" } else { "memory.usage_in_bytes" };
        let path = slot.map_or(file.to_owned(), |slot| format!("{slot}/{file}"));
        read_at(&self.folder, &path).and_then(|text| text.trim().parse().ok()).unwrap_or_default()
    }

    pub fn refused_forks(&self) -> u64 {
        self.number("pids.events", "max")
    }

    fn number(&self, file: &str, key: &str) -> u64 {
        read_at(&self.folder, file).and_then(|table| value_of(&table, key)).unwrap_or_default()
    }

    fn set(&self, file: &str, value: &str) -> Result<()> {
        set(self.folder.as_fd(), file, value)
    }
}

pub fn set(cgroup: BorrowedFd, file: &str, value: &str) -> Result<()> {
    let write = || -> Result<usize, Errno> {
        rustix::io::write(
            openat(cgroup, file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?,
            value.as_bytes(),
        )
    };
    write().map(drop).with_context(|| format!("cannot write {value} to the cgroup's {file}"))
}

/// The text of `/proc/self/cgroup`, which names this process's cgroup in each hierarchy.
pub(super) fn memberships() -> String {
    read_at(CWD, "/proc/self/cgroup").unwrap_or_default()
}
