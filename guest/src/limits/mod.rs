//! Limits on what a cell's work uses. Each is enforced by a cgroup where one
//! can be had, and else by the watchdog. PID 1, holders and workers stay
//! outside, so that work at its limit cannot take them down.

mod cgroup;
mod disk;
mod engine;
mod held;
mod limiter;
mod patrol;
mod shared_memory;
mod site;
mod systemd;

pub use disk::watch_disks;
pub use engine::Engine;
pub use held::is_temporary;
pub use limiter::{Limiter, Slot};
pub use patrol::{ORDINARY_OOM_SCORE, account_for_exit, patrol, usage};
pub use shared_memory::remove_abandoned_segments;
pub use site::Site;
