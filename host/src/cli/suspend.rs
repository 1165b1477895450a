//! Ctrl-Z: hearing of it in time to pause the cell, and then stopping as any program does.
//!
//! The signal is blocked and read from a descriptor, not caught. So it keeps its default action,
//! by which the shell sees an ordinary stop, and which the kernel drops where no shell could
//! continue us.

use std::io;

use anyhow::{Context, Result};
use hotcell_session::Session;
use nix::sys::signal::{SIGTSTP, SigSet, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use rustix::process::{Signal, kill_current_process_group};
use tokio::net::unix::pipe;

use super::signals::is_ignored;

/// Keeps TSTP from stopping us by itself. It must come before the first thread, which inherits it.
pub fn hold_back() -> Result<()> {
    SigSet::from(SIGTSTP).thread_block().context("cannot block a signal")
}

/// The signals that were held back.
pub struct Requests(pipe::Receiver);

impl Requests {
    pub fn listen() -> Result<Self> {
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let signals = SignalFd::with_flags(&SigSet::from(SIGTSTP), flags).map_err(io::Error::from);
        let watched = signals.and_then(|it| pipe::Receiver::from_owned_fd_unchecked(it.into()));
        watched.map(Self).context("cannot catch signals")
    }

    pub async fn next(&self) {
        while self.0.readable().await.is_ok() {
            // A blocked signal arrives even if whoever started us had it ignored.
            if self.0.try_read(&mut [0; size_of::<siginfo>()]).is_ok() && !is_ignored(Signal::TSTP)
            {
                return;
            }
        }
        std::future::pending().await
    }

    /// Stops us at each request, with the cell of `session` paused.
    pub async fn obey(self, session: Session) -> ! {
        loop {
            self.next().await;
            session.while_paused(|| stop(Whom::Us)).await;
        }
    }
}

#[derive(Clone, Copy)]
pub enum Whom {
    Us,
    /// Our process group, which the terminal would have stopped if it were not raw.
    WholeJob,
}

/// Returns when we are continued.
pub fn stop(whom: Whom) {
    let _ = match whom {
        Whom::Us => raise(SIGTSTP).is_ok(),
        Whom::WholeJob => kill_current_process_group(Signal::TSTP).is_ok(),
    };
    let signal = SigSet::from(SIGTSTP);
    let _ = signal.thread_unblock().and_then(|()| signal.thread_block());
}
