//! The monitor is the process that the brain starts for a native or remote cell. It makes the
//! cgroups and the user and PID namespaces, forks PID 1, waits for it, and removes the cgroups. For
//! a remote cell it first forks the sync agent, which it kills and waits for after PID 1. It stays
//! in the host's mount namespace, and no process of the cell can name it.
//!
//! PID 1 inherits the frame stream. The outgoing half ends only once every process of the cell but
//! PID 1 is dead: PID 1 shuts it down then, or else the monitor closes the last copy.

use std::fs;
use std::io::stdin;
use std::path::Path;

use anyhow::{Context, Result};
use hotcell_protocol::message::FaultKind;
use nix::sched::{CloneFlags, unshare};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};

use crate::fault::{OrFault, exit_status};
use crate::limits::CellCgroups;
use crate::serve::StartedIn;
use crate::sync::{Placement, SyncAgent};
use crate::{namespaces, serve, sys};

const LAST_STEPS: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// `far_state` is given when the brain is on another machine, and holds the copies of its folders.
pub fn run(far_state: Option<&Path>) -> Result<()> {
    // Away from the person's terminal and its signals. This fails only if we lead a group already.
    let _ = process::setsid();
    let cgroups = CellCgroups::claim();
    let (sync_agent, sync_socket) = far_state
        .map(|folder| SyncAgent::start(folder, Placement::Free))
        .transpose()
        .inspect_err(|_| cgroups.release())?
        .unzip();
    let entered = namespaces::enter(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWPID);
    let first_process = entered.and_then(|()| {
        sys::spawn(|| {
            let started_in = isolate().map(|()| StartedIn::Namespaces(&cgroups));
            let status =
                exit_status(serve::run(started_in.or_fault(FaultKind::Namespaces), sync_socket));
            end_all_work();
            status
        })
        .context("cannot start the cell's first process")
    });
    let outcome = match first_process.or_fault(FaultKind::Namespaces) {
        Ok(pid) => {
            cgroups.clear_abandoned();
            outlive(pid)
        }
        Err(fault) => serve::run(Err(fault), None),
    };
    drop(sync_agent);
    cgroups.release();
    rustix::stdio::dup2_stdout(fs::File::open("/dev/null")?)?;
    if far_state.is_none() {
        linger();
    }
    outcome
}

/// Removes what brains have put in `trash`. That can wait on the disk, so it comes when nobody
/// waits for us. Other monitors may be at it too, and the next one removes what is left.
pub fn empty_trash(trash: &Path) {
    for entry in fs::read_dir(trash).into_iter().flatten().flatten() {
        let _ = fs::remove_dir_all(entry.path());
    }
}

/// PID 1's first steps. They overlap with the brain's planning.
fn isolate() -> Result<()> {
    // If the monitor died before this, the end of the stream still ends us.
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    namespaces::refuse_tracing()?;
    // With no handler, the kernel drops every signal that the cell sends to its PID 1.
    sys::default_signals()?;
    let namespaces = CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS;
    unshare(namespaces)
        .map_err(std::io::Error::from)
        .context("cannot make the cell's namespaces")?;
    sys::raise_loopback().context("cannot bring up the cell's loopback")
}

/// PID 1's last step. Its exit would do the same, but only after taking the
/// mounts apart, and the brain need not wait for that.
fn end_all_work() {
    if process::getpid().is_init() {
        // To a PID 1, this is every other process of its own namespace.
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(-1), nix::sys::signal::SIGKILL);
        let any_child = WaitOptions::from_bits_retain(libc::__WALL as u32);
        if std::iter::repeat_with(|| retry_on_intr(|| process::wait(any_child)))
            .find_map(Result::err)
            == Some(Errno::CHILD)
        {
            let _ = rustix::net::shutdown(std::io::stdout(), rustix::net::Shutdown::Write);
        }
    }
}

/// Waits for PID 1, and kills it soon after the brain hangs up, even if it is stuck.
fn outlive(first_process: Pid) -> Result<()> {
    let handle = process::pidfd_open(first_process, PidfdFlags::empty())?;
    let from_brain = stdin();
    let mut ends =
        [PollFd::new(&handle, PollFlags::IN), PollFd::new(&from_brain, PollFlags::RDHUP)];
    retry_on_intr(|| poll(&mut ends, None))?;
    retry_on_intr(|| poll(&mut ends[..1], Some(&LAST_STEPS)))?;
    let _ = process::pidfd_send_signal(&handle, Signal::KILL);
    retry_on_intr(|| process::waitpid(Some(first_process), WaitOptions::empty()))?;
    Ok(())
}

/// The brain parks descriptors on our standard error, a socket. Outlasting it
/// there makes their last close ours, and closing an inotify descriptor takes
/// milliseconds.
fn linger() {
    let parking = std::io::stderr();
    if rustix::net::shutdown(&parking, rustix::net::Shutdown::Write).is_ok() {
        let _ = retry_on_intr(|| poll(&mut [PollFd::new(&parking, PollFlags::RDHUP)], None));
    }
}
