//! Tasks of PID 1 that sample the running jobs, and end the one that goes over a limit. They sleep
//! while the cell runs no job.

mod disk;
mod effort;
mod work;

pub use disk::DiskWatch;
pub use work::{usage, watch_work};
