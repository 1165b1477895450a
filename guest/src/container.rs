//! The start of the hands where an engine runs them, as the first process of a container.
//!
//! A cell's container forks nothing here. A sync container forks the sync agent, and kills and
//! waits for it when the frame stream ends.

use std::path::Path;

use anyhow::Result;
use hotcell_protocol::message::{PUBLISHED, SHORTCUT, UNSHARED};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::Errno;

use crate::serve::{self, StartedIn};
use crate::sync::{Placement, SyncAgent};
use crate::{namespaces, sys};

pub fn run() -> Result<()> {
    namespaces::refuse_tracing()?;
    sys::default_signals()?;
    if take_shortcut().is_err() {
        std::process::exit(UNSHARED.into());
    }
    serve::run(Ok(StartedIn::Container), None)
}

/// Keeps copies in `folder`, for a cell in another container.
pub fn run_sync_container(folder: &Path) -> Result<()> {
    sys::default_signals()?;
    let (_sync_agent, socket) = SyncAgent::start(folder, Placement::Contained)?;
    serve::run(Ok(StartedIn::Container), Some(socket))
}

fn take_shortcut() -> rustix::io::Result<()> {
    let [input, output] = SHORTCUT.map(|name| Path::new(PUBLISHED).join(name));
    let open = |path, access| open(path, access | OFlags::NONBLOCK, Mode::empty());
    // The input first. If the output then has a reader, the brain was there to hang up on us.
    let input = match open(input, OFlags::RDONLY) {
        Err(Errno::NOENT) => return Ok(()),
        input => input?,
    };
    rustix::stdio::dup2_stdout(open(output, OFlags::WRONLY)?)?;
    rustix::stdio::dup2_stdin(input)
}
