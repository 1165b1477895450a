//! Sets the limits on what a cell's work uses, and reads how much it uses. A cgroup enforces each
//! limit where one can be had, and [`crate::watchdog`] does otherwise. PID 1, reapers and workers
//! stay outside the limits, so that work at its limit cannot take them down.

mod cell_cgroups;
mod cgroup;
mod engine;
mod limiter;
pub mod open_files;
pub mod shared_memory;
mod sizes;
mod systemd;

pub use cell_cgroups::CellCgroups;
pub use cgroup::{Cgroup, Controller};
pub use engine::Engine;
pub use limiter::{Limiter, ORDINARY_OOM_SCORE, Slot};
pub use sizes::Sizes;
