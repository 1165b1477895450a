//! One job: a lease, what became of it, and how much of its output was read.

mod output;
mod streamed;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hotcell_protocol::message::{Control, Ending, Limit, WindowSize};
use hotcell_protocol::{CallId, Channel};
use tokio::sync::{Notify, mpsc};

pub use self::output::Piece;
pub use self::streamed::{Streamed, Tap};
use super::logged::Logged;
use super::spool::{SpoolId, Spools};
use super::{JobId, locked};
use crate::secrets::Redacted;
use crate::{Command, Exit, Lease, Progress, Remote, Status};

/// How much input may wait for a job that does not read it.
const MAX_QUEUED_INPUT: usize = 16 << 20;
/// How many characters of a command line are listed.
const LISTED: usize = 200;
const CONTROL_D: u8 = 4;

/// What a terminal shows counts as `Stdout`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Of the command itself, not of what it left running.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    Exited,
    Killed,
    TimedOut,
    Lost,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Exited => "exited",
            Self::Killed => "killed",
            Self::TimedOut => "timed_out",
            Self::Lost => "lost",
        }
    }
}

/// The agent that started a job.
#[derive(Debug, Clone)]
pub struct Owner {
    pub scope: PathBuf,
    pub role: Option<String>,
}

/// A job at one moment.
#[derive(Debug, Clone)]
pub struct Summary {
    pub id: JobId,
    /// Its lease, until that ends.
    pub lease: Option<CallId>,
    pub owner: Option<Owner>,
    pub line: String,
    pub age: Duration,
    pub state: State,
    pub status: Option<Status>,
    pub left_running: bool,
    pub expires_in: Option<Duration>,
    pub limit_hit: Option<Limit>,
    /// How the whole lease ended, or why that is not known.
    pub ending: Option<Result<Ending, String>>,
    /// A caller has read the output up to the end of the job.
    pub seen: bool,
}

/// What a job must remember of its command.
pub struct Terms {
    line: String,
    stdin: bool,
    terminal: bool,
    deadline: Option<Duration>,
    deadline_outlives_command: bool,
    tap: Option<Tap>,
}

pub struct Job {
    id: JobId,
    line: String,
    terminal: bool,
    started: Instant,
    spools: Arc<Mutex<Spools>>,
    streams: [SpoolId; 2],
    /// Takes the output in place of the spools.
    tap: Option<Tap>,
    owner: OnceLock<Owner>,
    facts: Mutex<Facts>,
    changed: Notify,
}

#[derive(Default)]
struct Facts {
    /// Until the lease ends.
    remote: Option<Remote>,
    input: Option<mpsc::UnboundedSender<Vec<u8>>>,
    queued_input: usize,
    deadline: Option<Instant>,
    deadline_outlives_command: bool,
    /// Why the command was stopped, if it was.
    stopped: Option<State>,
    status: Option<Status>,
    left_running: bool,
    limit_hit: Option<Limit>,
    ending: Option<(Instant, Result<Ending, String>)>,
    notes: Vec<String>,
    /// For each stream, where what is new starts.
    unread: [u64; 2],
    /// For each stream, its end when input was last written.
    prompted: [u64; 2],
    /// The pattern that was last found, and the streams' ends then.
    found: Option<(String, [u64; 2])>,
    seen: bool,
}

impl Terms {
    pub fn of(line: &str, command: &Command) -> Self {
        let mut listed: String = line.chars().take(LISTED).collect();
        if listed.len() < line.len() {
            listed.push('…');
        }
        Self {
            line: listed,
            stdin: command.stdin,
            terminal: command.terminal.is_some(),
            deadline: command.deadline,
            deadline_outlives_command: command.deadline_outlives_command,
            tap: None,
        }
    }

    /// Whoever holds the tap also writes the input.
    pub fn tapped(self, tap: Tap) -> Self {
        Self { stdin: false, tap: Some(tap), ..self }
    }
}

impl Facts {
    /// No process is left that could write.
    fn is_over(&self) -> bool {
        self.ending.is_some() || (self.has_result() && !self.left_running)
    }

    /// A job that is being stopped has its result only when its whole tree is gone.
    fn has_result(&self) -> bool {
        self.ending.is_some() || (self.status.is_some() && self.stopped.is_none())
    }

    fn state(&self) -> State {
        match (&self.ending, self.stopped, self.status) {
            _ if !self.has_result() => State::Running,
            (Some((_, Err(_))), _, None) => State::Lost,
            (_, Some(stopped), _) => stopped,
            (_, None, Some(Status::Code(_))) => State::Exited,
            (_, None, _) => State::Killed,
        }
    }

    fn stop(&mut self, why: State) {
        if self.status.is_none() {
            self.stopped.get_or_insert(why);
        } else if why == State::TimedOut {
            self.notes.push("The deadline ended what the command left running.".to_owned());
        }
    }

    fn exited(&mut self, exit: Exit) {
        self.status = Some(exit.status);
        self.left_running = exit.left_running;
        self.notes.extend(exit.notes);
        if !self.deadline_outlives_command {
            self.deadline = None;
        }
    }
}

impl Job {
    pub(super) fn start(
        id: JobId,
        terms: Terms,
        lease: Lease,
        logged: Logged,
        spools: Arc<Mutex<Spools>>,
    ) -> Arc<Self> {
        let started = Instant::now();
        let (input, queue) = terms.stdin.then(mpsc::unbounded_channel).unzip();
        let facts = Facts {
            remote: Some(lease.remote()),
            input,
            deadline: terms.deadline.map(|deadline| started + deadline),
            deadline_outlives_command: terms.deadline_outlives_command,
            ..Facts::default()
        };
        let job = Arc::new(Self {
            id,
            line: terms.line,
            terminal: terms.terminal,
            started,
            streams: [(); 2].map(|()| locked(&spools).open()),
            spools,
            tap: terms.tap,
            owner: OnceLock::new(),
            facts: Mutex::new(facts),
            changed: Notify::new(),
        });
        let feeder = queue.map(|queue| tokio::spawn(Arc::clone(&job).feed(lease.remote(), queue)));
        let drained = Arc::clone(&job).drain(lease, logged);
        tokio::spawn(async move {
            drained.await;
            feeder.inspect(|feeder| feeder.abort());
        });
        job
    }

    async fn drain(self: Arc<Self>, lease: Lease, mut logged: Logged) {
        // A person's own command gets its bytes as they are, and none of them are kept.
        let mut lease = Redacted::new(lease, self.tap.is_none());
        let ending = loop {
            let progress = lease.next().await;
            logged.see(&progress);
            let progress = match &self.tap {
                Some(tap) => tap.pass(progress).await,
                None => Some(progress),
            };
            let Some(progress) = progress else { continue };
            match progress {
                Progress::Output(channel, bytes) => {
                    let spool = self.streams[usize::from(channel == Channel::Stderr)];
                    locked(&self.spools).append(spool, &bytes);
                    self.changed.notify_waiters();
                    // A flood always has more to take, and must not keep the thread.
                    tokio::task::yield_now().await;
                    continue;
                }
                Progress::Expired => locked(&self.facts).stop(State::TimedOut),
                Progress::Diverted(_) => {}
                Progress::Hit(limit) => locked(&self.facts).limit_hit = Some(limit),
                Progress::Exited(exit) => locked(&self.facts).exited(exit),
                Progress::Ended(ending) => break ending.map_err(|error| error.to_string()),
            }
            self.changed.notify_waiters();
        };
        self.streams.iter().for_each(|&spool| locked(&self.spools).finish(spool));
        let mut facts = locked(&self.facts);
        facts.left_running = ending.as_ref().is_ok_and(|ending| !ending.gone);
        facts.seen |= self.tap.is_some();
        facts.ending = Some((Instant::now(), ending));
        (facts.remote, facts.input, facts.deadline) = (None, None, None);
        self.changed.notify_waiters();
    }

    async fn feed(self: Arc<Self>, remote: Remote, mut queue: mpsc::UnboundedReceiver<Vec<u8>>) {
        while let Some(bytes) = queue.recv().await {
            if !remote.write(&bytes).await {
                return;
            }
            locked(&self.facts).queued_input -= bytes.len();
        }
        remote.close_input();
    }

    pub fn id(&self) -> JobId {
        self.id
    }

    pub fn has_terminal(&self) -> bool {
        self.terminal
    }

    pub fn is_streamed(&self) -> bool {
        self.tap.is_some()
    }

    /// The way to its lease, until that ends.
    pub fn remote(&self) -> Option<Remote> {
        locked(&self.facts).remote.clone()
    }

    pub fn claim(&self, owner: Owner) {
        self.owner.get_or_init(|| owner);
    }

    /// The jobs of hooks and of people have none.
    pub fn owner(&self) -> Option<&Owner> {
        self.owner.get()
    }

    pub fn summary(&self) -> Summary {
        let facts = locked(&self.facts);
        let deadline = facts.deadline.filter(|_| !facts.is_over());
        Summary {
            id: self.id,
            lease: facts.remote.as_ref().map(Remote::id),
            owner: self.owner().cloned(),
            line: self.line.clone(),
            age: self.started.elapsed(),
            state: facts.state(),
            status: facts.status.filter(|_| facts.has_result()),
            left_running: facts.left_running && facts.has_result(),
            expires_in: deadline.map(|at| at.saturating_duration_since(Instant::now())),
            limit_hit: facts.limit_hit,
            ending: facts.ending.as_ref().map(|(_, ending)| ending.clone()),
            seen: facts.seen,
        }
    }

    /// When the lease ended, and whether a caller has seen that.
    pub(super) fn retired(&self) -> Option<(Instant, bool)> {
        let facts = locked(&self.facts);
        facts.ending.as_ref().map(|&(when, _)| (when, facts.seen))
    }

    pub fn take_notes(&self) -> Vec<String> {
        let mut notes = std::mem::take(&mut locked(&self.facts).notes);
        if self.is_streamed() {
            notes.push("A person started this job, and its input and output are theirs.".into());
        }
        notes
    }

    /// Queues `input`, without waiting for the job to read it.
    pub fn write(&self, mut input: Vec<u8>, eof: bool) -> Result<()> {
        let (id, mut facts) = (self.id, locked(&self.facts));
        ensure!(!facts.is_over(), "job {id} has ended, so it takes no input");
        ensure!(
            facts.queued_input + input.len() <= MAX_QUEUED_INPUT,
            "job {id} has {} bytes of input that it has not read yet",
            facts.queued_input
        );
        if eof && self.terminal {
            // On an unfinished line, the first one only hands that line over.
            let unfinished = input.last().is_some_and(|byte| !b"\r\n".contains(byte));
            input.extend(std::iter::repeat_n(CONTROL_D, 1 + usize::from(unfinished)));
        }
        let length = input.len();
        if facts.input.as_ref().is_none_or(|queue| queue.send(input).is_err()) {
            bail!(
                "the input of job {id} is closed\n\
                 It stays open for a job with `tty`, or with `background` and no `stdin`."
            );
        }
        facts.queued_input += length;
        facts.prompted = self.ends();
        if eof && !self.terminal {
            facts.input = None;
        }
        Ok(())
    }

    pub fn resize(&self, size: WindowSize) -> Result<()> {
        ensure!(self.terminal, "job {} has no terminal\nStart it with `tty`.", self.id);
        self.control(Control::Resize(size))
    }

    /// Sets a deadline that is counted from now, and outlives the command.
    pub fn renew(&self, deadline: Option<Duration>) -> Result<()> {
        let deadline_ms = deadline.map(|deadline| deadline.as_millis() as u64);
        self.control(Control::Renew { deadline_ms })?;
        let mut facts = locked(&self.facts);
        facts.deadline = deadline.map(|deadline| Instant::now() + deadline);
        facts.deadline_outlives_command = true;
        Ok(())
    }

    pub fn control(&self, control: Control) -> Result<()> {
        let facts = locked(&self.facts);
        match &facts.remote {
            Some(remote) if !facts.is_over() && facts.stopped.is_none() => remote.control(control),
            _ => bail!("job {} has ended", self.id),
        }
        Ok(())
    }

    /// Starts to end the whole lease.
    pub fn kill(&self) {
        let mut facts = locked(&self.facts);
        if let Some(remote) = &facts.remote {
            remote.end();
            self.tap.iter().for_each(Tap::loosen);
            facts.stop(State::Killed);
        }
    }

    /// Waits until the state is no longer `Running`.
    pub async fn result(&self) {
        self.until(Facts::has_result).await;
    }

    /// Waits until the lease has ended.
    pub async fn ended(&self) {
        self.until(|facts| facts.ending.is_some()).await;
    }

    async fn until(&self, holds: impl Fn(&Facts) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&locked(&self.facts)) {
                return;
            }
            changed.await;
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.streams.iter().for_each(|&spool| locked(&self.spools).remove(spool));
    }
}
