//! The process that the brain starts. It makes the cell's user and PID
//! namespaces, forks PID 1, waits for it, and removes the cgroups. It stays in
//! the host's mount namespace, and no process of the cell can name it.
//!
//! The outgoing stream ends only once every process of the cell but PID 1 is
//! dead: PID 1 shuts it down then, or else the keeper closes the last copy.

use std::fs;
use std::io::stdin;
use std::path::Path;

use anyhow::{Context, Result};
use hotcell_protocol::message::FaultKind;
use nix::sched::{CloneFlags, unshare};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, DumpableBehavior, Pid, PidfdFlags, Signal, WaitOptions};

use crate::fault::OrFault;
use crate::limits::Site;
use crate::serve::Ground;
use crate::sync::{Courier, Standing};
use crate::{exit_status, serve, sys};

const LAST_STEPS: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// `far_state` is given when the brain is on another machine, and holds the copies of its folders.
pub fn run(far_state: Option<&Path>) -> Result<()> {
    // Away from the person's terminal and its signals. This fails only if we lead a group already.
    let _ = process::setsid();
    let site = Site::claim();
    let (courier, post) = far_state
        .map(|folder| Courier::start(folder, Standing::Free))
        .transpose()
        .inspect_err(|_| site.release())?
        .unzip();
    let entered = enter_namespaces(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWPID);
    let first_process = entered.and_then(|()| {
        sys::spawn(|| {
            let ground = isolate().map(|()| Ground::Namespaces(&site));
            let status = exit_status(serve::run(ground.or_fault(FaultKind::Namespaces), post));
            end_all_work();
            status
        })
        .context("cannot start the cell's first process")
    });
    let outcome = match first_process.or_fault(FaultKind::Namespaces) {
        Ok(pid) => {
            site.clear_abandoned();
            outlive(pid)
        }
        Err(fault) => serve::run(Err(fault), None),
    };
    drop(courier);
    site.release();
    rustix::stdio::dup2_stdout(fs::File::open("/dev/null")?)?;
    if far_state.is_none() {
        linger();
    }
    outcome
}

/// Removes what brains have put in `trash`. That can wait on the disk, so it comes when nobody
/// waits for us. Other keepers may be at it too, and the next one removes what is left.
pub fn empty(trash: &Path) {
    for entry in fs::read_dir(trash).into_iter().flatten().flatten() {
        let _ = fs::remove_dir_all(entry.path());
    }
}

/// `namespaces` includes a user namespace, where the user keeps the same ids.
pub fn enter_namespaces(namespaces: CloneFlags) -> Result<()> {
    let (uid, gid) = (process::geteuid().as_raw(), process::getegid().as_raw());
    unshare(namespaces).map_err(std::io::Error::from).context("cannot make a user namespace")?;
    for (file, content) in [
        ("setgroups", "deny".to_owned()),
        ("uid_map", format!("{uid} {uid} 1")),
        ("gid_map", format!("{gid} {gid} 1")),
    ] {
        fs::write(format!("/proc/self/{file}"), content)
            .with_context(|| format!("cannot write the {file} of a new user namespace"))?;
    }
    Ok(())
}

/// PID 1's first steps. They overlap with the brain's planning.
fn isolate() -> Result<()> {
    // If the keeper died before this, the end of the stream still ends us.
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    refuse_tracing()?;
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

/// Keeps work from tracing us or opening our descriptors, Landlock or not.
pub fn refuse_tracing() -> rustix::io::Result<()> {
    // Before Linux 6.4, rustix learns this once from /proc/self/auxv, which the next step closes.
    let _ = rustix::param::page_size();
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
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
