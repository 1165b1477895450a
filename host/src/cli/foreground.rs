//! Joins a command to our own streams and signals until it ends.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hotcell_cell::{Exit, Progress};
use hotcell_protocol::Channel;
use hotcell_protocol::message::Control;
use hotcell_session::{Controls, Events, Running, Session};
use rustix::process::Signal;
use tokio::time::timeout;

use super::job_control::JobControl;
use super::output;
use super::signals::Signals;
use super::streams::{self, Outlet, Outlets};
use super::terminal;

pub const TIMED_OUT: u8 = 124;

/// What the command left running gets this long to finish by itself, as a `tee` behind a pipe does.
const STRAGGLING: Duration = Duration::from_millis(200);

/// Returns the status to exit with.
pub async fn follow(session: &Session, running: Running, signals: Signals) -> Result<u8> {
    let Running { stdin, terminal, mut events, controls, .. } = running;
    let keys = terminal.is_some_and(|terminal| terminal.stdin);
    let job = JobControl::begin(keys)?;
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
                && controls.write(job.see_keys(&bytes)).await
            {}
            controls.close_input();
        }
        std::future::pending().await
    };
    let ended = tokio::select! {
        ended = follower.follow(&mut events, &controls, &job) => ended,
        never = feeding => never,
        never = pass_on(signals, &controls) => never,
        never = job.serve(session, &controls) => never,
    };
    drop(job);
    follower.notes.iter().for_each(|note| output::note(note));
    ended?;
    match (follower.failed_write, follower.exit.map(|exit| exit.status)) {
        (Some(cause), _) => Err(anyhow!(cause).context("cannot write the command's output")),
        _ if follower.expired => Ok(TIMED_OUT),
        (_, Some(status)) => Ok(status.in_a_shell()),
        (_, None) => Err(anyhow!("the command's end was not reported")),
    }
}

async fn pass_on(mut signals: Signals, controls: &Controls) -> ! {
    loop {
        match signals.next().await {
            Signal::WINCH => controls.control(Control::Resize(terminal::size())),
            // A terminal sends these three to a whole job.
            signal => {
                let group = matches!(signal, Signal::INT | Signal::QUIT | Signal::HUP);
                controls.control(Control::Signal { number: signal.as_raw(), group });
            }
        }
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
    async fn follow(
        &mut self,
        events: &mut Events,
        controls: &Controls,
        job: &JobControl,
    ) -> Result<()> {
        let mut straggling_until = None;
        loop {
            let progress = match straggling_until {
                Some(end) if tokio::time::Instant::now() >= end => {
                    self.notes.push("what the command left running was ended with it.".into());
                    controls.end();
                    straggling_until = None;
                    continue;
                }
                Some(_) => match timeout(STRAGGLING, events.next()).await {
                    Ok(progress) => progress,
                    Err(_) => continue,
                },
                None => events.next().await,
            };
            match progress {
                Progress::Output(channel, bytes) => {
                    let written = self.outlets.write(self.outlet(channel), bytes, controls).await;
                    self.check(written, channel, controls);
                }
                Progress::Diverted(length) => {
                    let written = self.outlets.pour(length).await;
                    self.check(written, Channel::Stdout, controls);
                }
                Progress::Expired => self.expired = self.exit.is_none(),
                Progress::Hit(_) => {}
                Progress::Stopped => job.command_stopped(),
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

    fn check(&mut self, written: std::io::Result<()>, channel: Channel, controls: &Controls) {
        if let Err(cause) = written {
            controls.control(Control::Close(channel));
            if cause.kind() != ErrorKind::BrokenPipe {
                self.failed_write.get_or_insert(cause);
            }
        }
    }
}
