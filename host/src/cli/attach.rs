//! `hotcell attach`: watch a job and type into it. Leaving never ends it.

use std::io::{IsTerminal, stdin, stdout};

use anyhow::{Context, Result, bail};
use hotcell_protocol::Channel;
use hotcell_protocol::message::Control;
use hotcell_session::{
    AttachEvent, AttachInput, Attachment, JobStatus, Principal, Session, Settings,
};
use rustix::process::Signal;

use super::foreground::TIMED_OUT;
use super::options::Target;
use super::signals::Signals;
use super::streams::{self, Outlet, Screening};
use super::terminal::{self, Raw};
use super::{block_on, output};

/// Ctrl-], as in telnet.
const DETACH: u8 = 0x1d;

/// Undoes what a job that goes on may have set: colours, a hidden cursor, the alternate screen,
/// application keys, mouse reports and bracketed paste.
const PLAIN_SCREEN: &[u8] =
    b"\x1b[0m\x1b[?25h\x1b[?1047l\x1b[?1l\x1b>\x1b[?1000;1002;1003;1004;1006;2004l\r\n";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// The job's number, which `hotcell status` lists
    job: u64,
}

pub fn run(args: Args) -> Result<u8> {
    block_on(async {
        let session =
            Session::connect(args.target.client().await?, Settings::new(Principal::PERSON));
        let (mut attachment, job) = session.attach(args.job).await?;
        let signals = Signals::catch()?;
        let person = stdin().is_terminal() && stdout().is_terminal() && terminal::in_foreground();
        let forwarder = Forwarder { job, person, terminal: attachment.terminal };
        if person {
            output::note(&format!("attached to job {}; Ctrl-] detaches.", args.job));
        }
        // A job without a terminal has nothing to echo and edit for it.
        let set_up = || if attachment.terminal { Raw::enter() } else { Raw::for_one_key(DETACH) };
        let modes = person.then(set_up).transpose().context("cannot set up the terminal")?;
        let ended = tokio::select! {
            ended = show(&mut attachment) => Ok(ended),
            status = forwarder.forward(signals) => Err(status),
        };
        if person && ended.is_err() {
            let _ = Outlet::Stdout.write_from(PLAIN_SCREEN.into(), 0).await;
        }
        drop(modes);
        ended.unwrap_or_else(|status| {
            output::note(&format!("detached; job {} goes on.", args.job));
            Ok(status)
        })
    })
}

/// Returns the job's exit status.
async fn show(attachment: &mut Attachment) -> Result<u8> {
    let mut screening = Screening::default();
    loop {
        match attachment.next().await? {
            AttachEvent::Output(channel, bytes) => {
                let outlet =
                    if channel == Channel::Stderr { Outlet::Stderr } else { Outlet::Stdout };
                match outlet.write_from(screening.pass(outlet, bytes), 0).await {
                    Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {
                        return Ok(128 + 13);
                    }
                    written => written.context("cannot write the job's output")?,
                }
            }
            AttachEvent::Note(note) => output::note(&note),
            AttachEvent::Ended(job) => return exit_status(&job),
        }
    }
}

fn exit_status(job: &JobStatus) -> Result<u8> {
    match (job.exit_code, job.signal) {
        _ if job.state == "timed_out" => Ok(TIMED_OUT),
        (Some(code), _) => Ok(code),
        (_, Some(signal)) => Ok(signal.saturating_add(128)),
        _ => bail!("job {} was lost with its cell", job.job),
    }
}

/// Passes our input and signals on to the job.
struct Forwarder {
    job: AttachInput,
    /// Our input is somebody's keyboard.
    person: bool,
    /// The job has a terminal.
    terminal: bool,
}

impl Forwarder {
    /// Returns the status to exit with, when it is time to detach.
    async fn forward(mut self, mut signals: Signals) -> u8 {
        let mut input = streams::has_input().then(|| streams::input(self.person));
        self.resize().await;
        loop {
            let typed = async {
                match &mut input {
                    Some(input) => input.recv().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                typed = typed => match typed {
                    Some(bytes) if self.send(&bytes).await => return 0,
                    Some(_) => {}
                    // Ctrl-D. The end of a pipe or of a terminal that hung up is no such wish.
                    None if self.person && !self.terminal && stdin().is_terminal() => {
                        self.job.close_input().await;
                        input = Some(streams::input(true));
                    }
                    None => input = None,
                },
                signal = signals.next() => match signal {
                    Signal::WINCH => self.resize().await,
                    Signal::TSTP => return 0,
                    Signal::INT | Signal::QUIT if self.person && !self.terminal => {
                        let number = signal.as_raw();
                        self.job.control(Control::Signal { number, group: true }).await;
                    }
                    signal => return 128 + signal.as_raw() as u8,
                },
            }
        }
    }

    /// True if a person pressed the key that detaches.
    async fn send(&mut self, bytes: &[u8]) -> bool {
        let key = bytes.iter().position(|&byte| self.person && byte == DETACH);
        let meant = &bytes[..key.unwrap_or(bytes.len())];
        if !meant.is_empty() {
            self.job.write(meant).await;
        }
        key.is_some()
    }

    async fn resize(&mut self) {
        if self.terminal && stdout().is_terminal() {
            self.job.control(Control::Resize(terminal::size())).await;
        }
    }
}
