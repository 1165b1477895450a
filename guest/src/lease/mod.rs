//! A lease owns one command's whole process tree.
//!
//! PID 1 forks a *reaper*, which forks the command. The reaper is a subreaper, so whatever the
//! command starts stays beneath it, through `setsid` and double forks. It waits for all of those
//! processes, reports the command's exit, and leaves when the kernel tells it that it has no child
//! left. PID 1 waits for the reaper, and that exit is what `gone` means.
//!
//! Each reaper has two sockets to PID 1. It keeps `reports` until it exits. Its child keeps
//! `orders`, which brings the command and the three standard streams, and which closes at `execve`.
//! PID 1 closes its copies of the command's streams once the command has started.
//!
//! `reaper`, `command`, `job_control` and a part of `fork_server` run in the forked processes. The
//! other modules run in PID 1, where [`LeaseRunner`] runs each lease and [`LeaseTable`] lists them.

mod command;
mod ending;
mod fork_server;
mod input;
mod job_control;
mod launch;
mod limit_hits;
mod output;
mod pause;
mod reaper;
mod reapers;
mod runner;
mod splice;
mod streams;
mod supervise;

mod table;

pub use limit_hits::report_refused_forks;
pub use pause::Pause;
pub use runner::LeaseRunner;
pub use table::{Lease, LeaseTable, Running};
