//! The walls that were really built, under the names that people and programs read.

use hotcell_protocol::message::{Enforcement, Mechanism};
use serde_json::{Value, json};

/// The name under which a way to enforce a limit is reported.
pub fn mechanism_name(mechanism: Mechanism) -> &'static str {
    match mechanism {
        Mechanism::Cgroup2 => "cgroup2",
        Mechanism::Cgroup1 => "cgroup1",
        Mechanism::Engine => "engine",
        Mechanism::Watchdog => "watchdog",
    }
}

/// The `enforcement` object of results and of `hotcell status`.
pub fn enforcement_json(enforcement: &Enforcement) -> Value {
    let limits = &enforcement.limits;
    json!({
        "landlock_abi": enforcement.landlock,
        "limits": {
            "memory": mechanism_name(limits.memory),
            "pids": mechanism_name(limits.pids),
            "cpus": limits.cpus.map(mechanism_name),
            "disk": (limits.in_force.disk.most > 0).then(|| mechanism_name(Mechanism::Watchdog)),
        },
    })
}
