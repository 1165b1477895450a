//! The signals that a command catches, so that its cell is swept before it leaves.

use std::future::poll_fn;
use std::task::Poll;

use anyhow::{Context, Result};
use nix::sys::signal::{SIGTSTP, SigSet};
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind, signal};

const CAUGHT: [Signal; 8] = [
    Signal::INT,
    Signal::QUIT,
    Signal::HUP,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::WINCH,
    Signal::TSTP,
];

/// Every signal that a command in the foreground takes, or passes on.
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn catch() -> Result<Self> {
        // Whoever started us with a signal ignored, as `nohup` does, meant that for the command.
        let ignored = ignored();
        // Where that one is held back, it must keep its default action.
        let is_held = SigSet::thread_get_mask().is_ok_and(|blocked| blocked.contains(SIGTSTP));
        let is_left = |signal| ignored(signal) || is_held && signal == Signal::TSTP;
        let wanted = CAUGHT.into_iter().filter(|&signal| !is_left(signal));
        let caught =
            wanted.map(|signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?)));
        caught.collect::<Result<_>>().map(Self).context("cannot catch signals")
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut ready = self.0.iter_mut().filter_map(|(signal, caught)| {
                caught.poll_recv(context).is_ready().then_some(*signal)
            });
            ready.next().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Waits for one that would have ended us, and returns the exit status for it.
    pub async fn fatal(&mut self) -> u8 {
        loop {
            match self.next().await {
                Signal::WINCH | Signal::TSTP => {}
                signal => return 128 + signal.as_raw() as u8,
            }
        }
    }
}

pub fn is_ignored(signal: Signal) -> bool {
    ignored()(signal)
}

fn ignored() -> impl Fn(Signal) -> bool {
    let status = hotcell_text::read_lossy("/proc/self/status").unwrap_or_default();
    let bits = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    move |signal| bits.unwrap_or(0) >> (signal.as_raw() - 1) & 1 == 1
}

/// Catches the signals that ask us to leave, so that the cell is swept first.
/// The future gives the exit status for the one that came.
pub fn interruption() -> Result<impl Future<Output = u8>> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = hangup.recv() => 128 + 1,
            _ = interrupt.recv() => 128 + 2,
            _ = terminate.recv() => 128 + 15,
        }
    })
}
