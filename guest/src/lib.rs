//! The hands: a static supervisor that builds a cell and does all the work in it.
//!
//! ```text
//! monitor ─┬─ PID 1 ─┬─ reaper ── command ── …     one for each lease
//!          │         ├─ fork server                forks reapers, when there are many
//!          │         ├─ file worker                file operations
//!          │         └─ state worker               workflow state
//!          └─ sync agent                           a remote cell's copy of the workspace
//! ```
//!
//! The monitor stays outside the cell to clear up after it; a container has none. PID 1 alone holds
//! the frame stream, on its standard input and output. It never starts a thread, so that what it
//! forks may allocate and lock.
//!
//! [`run`] starts in `monitor` or `container`, and both lead to `serve`, which reads the frames.
//! The first call makes a `hands::Hands`, which joins the parts that serve the later ones: `lease`
//! for commands, `file_worker` for the file tools and `workflow` for stored state. Beneath them, a
//! `sandbox::Sandbox` forks, limits and confines each process, and a `gate` above it makes its
//! changes to files. All `unsafe` code is in `sys`. The cell's git runs this program too, as work, and
//! `git_client` is all that it then does.
#![warn(missing_docs)]

mod adopt;
mod boot;
mod children;
mod confine;
mod container;
mod fault;
mod file_worker;
mod files;
mod gate;
mod git_client;
mod hands;
mod ipc;
mod lease;
mod limits;
mod monitor;
mod mount_table;
mod namespaces;
mod notices;
pub mod parsers;
mod ports;
mod processes;
mod relay;
mod sandbox;
mod serve;
mod sync;
#[allow(unsafe_code)]
mod sys;
mod watchdog;
mod workflow;

use std::process::ExitCode;

use hotcell_protocol::message::lending::REMOTE_HELPER;

use self::fault::exit_status;

/// Plays the part that the program's arguments name, and returns the status to exit with.
pub fn run() -> ExitCode {
    let outcome = match std::env::args_os().nth(1) {
        Some(mode) if mode == "native" => {
            let outcome = monitor::run(None);
            std::env::var_os("HOTCELL_TRASH").inspect(|trash| monitor::empty_trash(trash.as_ref()));
            outcome
        }
        Some(mode)
            if mode == "remote"
                && let Some(folder) = std::env::args_os().nth(2) =>
        {
            monitor::run(Some(folder.as_ref()))
        }
        Some(mode) if mode == "lend" => boot::run_mount_helper(std::env::args_os().skip(2)),
        Some(mode) if mode == "container" => container::run(),
        Some(mode)
            if mode == "sync"
                && let Some(folder) = std::env::args_os().nth(2) =>
        {
            container::run_sync_container(folder.as_ref())
        }
        Some(mode) if mode == REMOTE_HELPER => {
            let words = std::env::args_os().skip(2).map(|word| word.to_string_lossy().into_owned());
            return git_client::status(git_client::help_with_remote(words));
        }
        Some(option) if git_client::is_for_a_signer(&option) => {
            let arguments: Vec<_> = std::env::args_os().skip(1).collect();
            return git_client::status(git_client::sign(&arguments));
        }
        _ => Err(anyhow::anyhow!("this program is started by hotcell, not by hand")),
    };
    ExitCode::from(exit_status(outcome))
}
