//! The hands: a static supervisor that builds a cell and does all the work in it.
//!
//! ```text
//! keeper ── PID 1 ─┬─ holder ── command ── …     one for each lease
//!                  ├─ nursery                    forks holders, when there are many
//!                  ├─ worker                     file operations
//!                  └─ clerk                      workflow state
//! ```
//!
//! The keeper stays outside the cell to clear up after it; a container has none.
//! PID 1 alone holds the frame stream, on its standard input and output. It never
//! starts a thread, so that what it forks may allocate and lock.

mod boot;
mod children;
mod confine;
mod container;
mod fault;
mod files;
mod hands;
mod keeper;
mod lease;
mod limits;
mod mount_table;
mod parcel;
pub mod parsers;
mod ports;
mod processes;
mod relay;
mod rights;
mod serve;
mod sync;
#[allow(unsafe_code)]
mod sys;
mod worker;
mod workflow;

use std::process::ExitCode;

/// Plays the part that the program's arguments name, and returns the status to exit with.
pub fn run() -> ExitCode {
    let outcome = match std::env::args_os().nth(1) {
        Some(mode) if mode == "native" => {
            let outcome = keeper::run(None);
            std::env::var_os("HOTCELL_TRASH").inspect(|trash| keeper::empty(trash.as_ref()));
            outcome
        }
        Some(mode)
            if mode == "remote"
                && let Some(folder) = std::env::args_os().nth(2) =>
        {
            keeper::run(Some(folder.as_ref()))
        }
        Some(mode) if mode == "lend" => boot::lend(std::env::args_os().skip(2)),
        Some(mode) if mode == "container" => container::run(),
        Some(mode)
            if mode == "ferry"
                && let Some(folder) = std::env::args_os().nth(2) =>
        {
            container::ferry(folder.as_ref())
        }
        _ => Err(anyhow::anyhow!("this program is started by hotcell, not by hand")),
    };
    ExitCode::from(exit_status(outcome))
}

/// Reports a failure that no frame could carry.
fn exit_status(outcome: anyhow::Result<()>) -> u8 {
    use std::io::Write;
    outcome.map_or_else(
        |error| {
            let _ = writeln!(std::io::stderr(), "hotcell-hands: {error:#}");
            125
        },
        |()| 0,
    )
}
