//! Joins a command to our own streams and signals until it ends.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hotcell_cell::{Exit, Progress, Status};
use hotcell_protocol::Channel;
use hotcell_protocol::message::{Control, Terminal};
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};
use tokio::time::timeout;

use super::output;
use super::streams::{self, Outlet, Outlets};
use super::terminal::{self, Raw};
use super::tether::{Feed, Steering};

pub const TIMED_OUT: u8 = 124;

/// What the command left running gets this long to finish by itself, as a `tee` behind a pipe does.
const STRAGGLING: Duration = Duration::from_millis(200);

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

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn catch() -> Result<Self> {
        // Whoever started us with a signal ignored, as `nohup` does, meant that for the command.
        let status = hotcell_text::read_lossy("/proc/self/status").unwrap_or_default();
        let ignored = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        let wanted = CAUGHT
            .into_iter()
            .filter(|signal| ignored.unwrap_or(0) >> (signal.as_raw() - 1) & 1 == 0);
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

    async fn pass_on(mut self, lease: &impl Steering) -> ! {
        loop {
            match self.next().await {
                Signal::WINCH => lease.control(Control::Resize(terminal::size())),
                // Stopped, we would neither watch the workspace nor keep the heartbeat.
                Signal::TSTP => output::note("a cell cannot be suspended."),
                // A terminal sends these three to a whole job.
                signal => {
                    let group = matches!(signal, Signal::INT | Signal::QUIT | Signal::HUP);
                    lease.control(Control::Signal { number: signal.as_raw(), group });
                }
            }
        }
    }
}

/// Returns the status to exit with.
pub async fn follow(
    mut lease: impl Feed,
    remote: impl Steering,
    terminal: Option<Terminal>,
    stdin: bool,
    signals: Signals,
) -> Result<u8> {
    let keys = terminal.is_some_and(|terminal| terminal.stdin);
    let raw = keys.then(Raw::enter).transpose().context("cannot set up the terminal")?;
    let mut follower = Follower {
        screen: if terminal.is_some_and(|terminal| terminal.stdout) {
            Outlet::Stdout
        } else {
            Outlet::Stderr
        },
        outlets: Outlets::default(),
        exit: None,
        expired: false,
        notes: Vec::new(),
        failed_write: None,
    };
    let feeding = async {
        if stdin {
            let mut input = streams::input(keys);
            while let Some(bytes) = input.recv().await
                && remote.write(&bytes).await
            {}
            remote.close_input();
        }
        std::future::pending().await
    };
    let ended = tokio::select! {
        ended = follower.follow(&mut lease, &remote) => ended,
        never = feeding => never,
        never = signals.pass_on(&remote) => never,
    };
    drop(raw);
    follower.notes.iter().for_each(|note| output::note(note));
    ended?;
    match (follower.failed_write, follower.exit.map(|exit| exit.status)) {
        (Some(cause), _) => Err(anyhow!(cause).context("cannot write the command's output")),
        _ if follower.expired => Ok(TIMED_OUT),
        (_, Some(Status::Code(code))) => Ok(code),
        (_, Some(Status::Signal(signal))) => Ok(signal.saturating_add(128)),
        (_, None) => Err(anyhow!("the command's end was not reported")),
    }
}

struct Follower {
    /// Where the cell's terminal shows.
    screen: Outlet,
    outlets: Outlets,
    exit: Option<Exit>,
    expired: bool,
    /// They wait until the terminal is ours again.
    notes: Vec<String>,
    failed_write: Option<std::io::Error>,
}

impl Follower {
    async fn follow(&mut self, lease: &mut impl Feed, remote: &impl Steering) -> Result<()> {
        let mut straggling_until = None;
        loop {
            let progress = match straggling_until {
                Some(end) if tokio::time::Instant::now() >= end => {
                    self.notes.push("what the command left running was ended with it.".into());
                    remote.end();
                    straggling_until = None;
                    continue;
                }
                Some(_) => match timeout(STRAGGLING, lease.next()).await {
                    Ok(progress) => progress,
                    Err(_) => continue,
                },
                None => lease.next().await,
            };
            match progress {
                Progress::Output(channel, bytes) => {
                    let written = self.outlets.write(self.outlet(channel), bytes, remote).await;
                    self.check(written, channel, remote);
                }
                Progress::Diverted(length) => {
                    let written = self.outlets.pour(length).await;
                    self.check(written, Channel::Stdout, remote);
                }
                Progress::Expired => self.expired = self.exit.is_none(),
                Progress::Hit(_) => {}
                Progress::Exited(mut exit) => {
                    self.notes.append(&mut exit.notes);
                    straggling_until = (exit.left_running && !self.expired)
                        .then(|| tokio::time::Instant::now() + STRAGGLING);
                    self.exit = Some(exit);
                }
                Progress::Ended(ending) => {
                    let names: Vec<_> =
                        ending?.residual.into_iter().map(|survivor| survivor.name).collect();
                    self.notes.extend(
                        (!names.is_empty())
                            .then(|| format!("these outlasted KILL: {}.", names.join(", "))),
                    );
                    return Ok(());
                }
            }
        }
    }

    fn outlet(&self, channel: Channel) -> Outlet {
        match channel {
            Channel::Terminal => self.screen,
            Channel::Stderr => Outlet::Stderr,
            Channel::Stdout | Channel::Stdin | Channel::Socket => Outlet::Stdout,
        }
    }

    fn check(&mut self, written: std::io::Result<()>, channel: Channel, remote: &impl Steering) {
        if let Err(cause) = written {
            remote.control(Control::Close(channel));
            if cause.kind() != ErrorKind::BrokenPipe {
                self.failed_write.get_or_insert(cause);
            }
        }
    }
}
