//! The size of the machine as work is told it, so that a runtime fits its heap and its threads to
//! the limits. Only a limit that the policy sets is told.
//!
//! The JVM and Go heed a cgroup only if its file system is mounted, which the watchdog has none of.
//! But they also ask the kernel for the memory and the processors, and the [gate](crate::gate)
//! answers that. Node reads a cgroup's files at their usual paths, so those are there as plain files.

use anyhow::Result;
use hotcell_protocol::message::Limits;
use rustix::thread::CpuSet;

use super::limiter::some_processors;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub memory: Option<u64>,
    /// As many as `limits.cpus` says, rounded up.
    pub processors: Option<CpuSet>,
    millicpus: Option<u32>,
}

impl Sizes {
    pub fn of(Limits { memory, millicpus, .. }: Limits) -> Result<Self> {
        let processors = millicpus.map(|it| some_processors(it.div_ceil(1000) as usize));
        Ok(Self { memory, processors: processors.transpose()?, millicpus })
    }

    /// The system calls that the gate must answer.
    pub fn calls(&self) -> Vec<libc::c_long> {
        let memory = self.memory.map(|_| libc::SYS_sysinfo);
        memory.into_iter().chain(self.processors.map(|_| libc::SYS_sched_getaffinity)).collect()
    }

    /// The names and contents of the files in `/sys/fs/cgroup`. A program chooses between the two
    /// versions by `/proc/self/cgroup`, which is the machine's.
    pub fn cgroup_files(&self) -> Vec<(&'static str, String)> {
        let mut files = Vec::new();
        if let Some(bytes) = self.memory {
            let names = [
                "memory.max",
                "memory.high",
                "memory/memory.limit_in_bytes",
                "memory/memory.soft_limit_in_bytes",
            ];
            files.extend(names.map(|name| (name, format!("{bytes}\n"))));
        }
        files.extend(
            self.millicpus.map(|it| ("cpu.max", format!("{} 100000\n", u64::from(it) * 100))),
        );
        files
    }
}
