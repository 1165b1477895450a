//! Finds the cgroups that an engine put its container in. The hands can only read them, and are
//! inside them too.

use std::cell::Cell;

use hotcell_protocol::message::Limits;

use super::cell_cgroups::own_cgroup;
use super::cgroup::{Cgroup, Controller};
use crate::processes::read_at;

pub struct Engine {
    /// Only those whose limit is really set. Engines drop one that the machine cannot enforce.
    cgroups: Vec<Cgroup>,
    oom_kills: Cell<u64>,
}

impl Engine {
    pub fn find(limits: &Limits) -> Self {
        let limited = |controller| {
            let cgroup = own_cgroup(controller).ok()?;
            let (file, most) = match (controller, cgroup.unified) {
                (Controller::Memory, true) => ("memory.max", limits.memory?),
                (Controller::Memory, false) => ("memory.limit_in_bytes", limits.memory?),
                // With some room for the hands.
                (Controller::Pids, _) => ("pids.max", u64::from(limits.pids) + 64),
                (Controller::Cpu, true) => ("cpu.max", u64::from(limits.millicpus?) * 100),
                (Controller::Cpu, false) => {
                    ("cpu.cfs_quota_us", u64::from(limits.millicpus?) * 100)
                }
            };
            let set: u64 =
                read_at(&cgroup.folder, file)?.split_whitespace().next()?.parse().ok()?;
            (set <= most).then_some(cgroup)
        };
        Self {
            cgroups: Controller::ALL.into_iter().filter_map(limited).collect(),
            oom_kills: Cell::new(0),
        }
    }

    pub fn cgroup(&self, controller: Controller) -> Option<&Cgroup> {
        self.cgroups.iter().find(|cgroup| cgroup.has(controller))
    }

    /// Whether the kernel killed for memory since this was last asked. It does not say whom.
    pub fn killed_for_memory(&self) -> bool {
        let count = self.cgroup(Controller::Memory).map_or(0, |cgroup| cgroup.oom_kills_in("."));
        self.oom_kills.replace(count) < count
    }
}
