//! Does for a command what a shell does for its foreground job, so that Ctrl-Z can stop it.
//!
//! The kernel drops a terminal's stop signals for a process group that has no parent in its
//! session, and a command is otherwise its session's leader. So here that process stays behind as
//! the *leader*, and forks the command into a group of its own. The leader waits for the command,
//! writes a byte to PID 1 each time that it stops, and ends as it did. It keeps no other descriptor,
//! and blocks every signal.

use std::os::fd::{AsFd, OwnedFd};

use nix::sys::signal::SigSet;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, setpgid, waitpid};
use rustix::{stdio, termios};

use crate::sys;

/// Runs `command` as the foreground job of the standard input, and returns the status to exit with.
pub fn lead(stops: &OwnedFd, command: impl Fn() -> u8) -> u8 {
    // A background group that takes the terminal would be stopped for it.
    let _ = SigSet::all().thread_block();
    let admitted = || sys::admit_signals().map_or(125, |()| command());
    let job = sys::spawn(|| {
        let _ = setpgid(None, None).and_then(|()| termios::tcsetpgrp(stdio::stdin(), getpid()));
        admitted()
    });
    // At the limit on processes, a command that cannot be stopped is better than none.
    let Ok(job) = job else { return admitted() };
    // The leader cannot open `/dev/null`, since its gate may not read its memory.
    let _ = stdio::dup2_stdin(stops).and(stdio::dup2_stdout(stops)).and(stdio::dup2_stderr(stops));
    let _ = sys::close_others(&[stops.as_fd()]);
    follow(job, stops)
}

fn follow(job: Pid, stops: &OwnedFd) -> u8 {
    while let Ok(Some((_, status))) = retry_on_intr(|| waitpid(Some(job), WaitOptions::UNTRACED)) {
        if let Some(code) = status.exit_status() {
            return code as u8;
        }
        let Some(number) = status.terminating_signal() else {
            let _ = rustix::io::write(stops, &[0]);
            continue;
        };
        if let Some(signal) = Signal::from_named_raw(number) {
            let _ = sys::admit_signals().map(|()| kill_process(getpid(), signal));
        }
        return 128 + number as u8;
    }
    125
}
