//! One job: a lease, what became of it, and how much of its output was read.

mod output;
mod state;
mod streamed;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hotcell_protocol::Channel;
use hotcell_protocol::message::{Control, WindowSize};
use tokio::sync::{Notify, mpsc};

pub use self::output::{Piece, Stream};
use self::state::Facts;
pub use self::state::{State, Summary};
pub use self::streamed::{StreamControl, StreamSender, Streamed};
use super::logged::Logged;
use super::spool::{SpoolId, Spools};
use super::{JobId, Owner, locked};
use crate::lease::{Lease, LeaseControl};
use crate::secrets::Redacted;
use crate::{Command, Progress};

/// How much input may wait for a job that does not read it.
const MAX_QUEUED_INPUT: usize = 16 << 20;
/// How many characters of a command line are listed.
const LISTED: usize = 200;
const CONTROL_D: u8 = 4;

/// What a job must remember of its command.
pub struct JobSpec {
    owner: Owner,
    line: String,
    stdin: bool,
    terminal: bool,
    deadline: Option<Duration>,
    deadline_outlives_command: bool,
    stream: Option<StreamSender>,
}

/// A command in the table of jobs. Its output is either kept for any reader, or streamed to the
/// one client that started it.
pub struct Job {
    id: JobId,
    owner: Owner,
    line: String,
    terminal: bool,
    started: Instant,
    spools: Arc<Mutex<Spools>>,
    streams: [SpoolId; 2],
    /// Takes the output in place of the spools.
    stream: Option<StreamSender>,
    facts: Mutex<Facts>,
    changed: Notify,
}

impl JobSpec {
    pub fn of(owner: Owner, line: &str, command: &Command) -> Self {
        let mut listed: String = line.chars().take(LISTED).collect();
        if listed.len() < line.len() {
            listed.push('…');
        }
        Self {
            owner,
            line: listed,
            stdin: command.stdin,
            terminal: command.terminal.is_some(),
            deadline: command.deadline,
            deadline_outlives_command: command.deadline_outlives_command,
            stream: None,
        }
    }

    pub fn scope(&self) -> Option<&std::path::Path> {
        self.owner.scope.as_deref()
    }

    /// The client that reads the stream also writes the input, so the job queues none.
    pub fn streamed(self, stream: StreamSender) -> Self {
        Self { stdin: false, stream: Some(stream), ..self }
    }
}

impl Job {
    pub(super) fn start(
        id: JobId,
        spec: JobSpec,
        lease: Lease,
        logged: Logged,
        spools: Arc<Mutex<Spools>>,
    ) -> Arc<Self> {
        let started = Instant::now();
        let (input, queue) = spec.stdin.then(mpsc::unbounded_channel).unzip();
        let facts = Facts {
            lease: Some(lease.control()),
            input,
            deadline: spec.deadline.map(|deadline| started + deadline),
            deadline_outlives_command: spec.deadline_outlives_command,
            ..Facts::default()
        };
        let job = Arc::new(Self {
            id,
            line: spec.line,
            terminal: spec.terminal,
            started,
            streams: [(); 2].map(|()| locked(&spools).open()),
            spools,
            stream: spec.stream,
            owner: spec.owner,
            facts: Mutex::new(facts),
            changed: Notify::new(),
        });
        let feeder = queue.map(|queue| tokio::spawn(Arc::clone(&job).feed(lease.control(), queue)));
        let drained = Arc::clone(&job).drain(lease, logged);
        tokio::spawn(async move {
            drained.await;
            feeder.inspect(|feeder| feeder.abort());
        });
        job
    }

    async fn drain(self: Arc<Self>, lease: Lease, mut logged: Logged) {
        let mut lease = Redacted::new(lease, !self.is_verbatim());
        let ending = loop {
            let progress = lease.next().await;
            logged.see(&progress);
            let progress = match &self.stream {
                Some(stream) => stream.pass(progress).await,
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
                Progress::Diverted(_) | Progress::Stopped => {}
                Progress::Hit(limit) => locked(&self.facts).limit_hit = Some(limit),
                Progress::Exited(exit) => locked(&self.facts).exited(exit),
                Progress::Ended(ending) => break ending.map_err(|error| error.to_string()),
            }
            self.changed.notify_waiters();
        };
        self.streams.iter().for_each(|&spool| locked(&self.spools).finish(spool));
        let mut facts = locked(&self.facts);
        facts.left_running = ending.as_ref().is_ok_and(|ending| !ending.gone);
        facts.seen |= self.is_streamed();
        facts.ending = Some((Instant::now(), ending));
        (facts.lease, facts.input, facts.deadline) = (None, None, None);
        self.changed.notify_waiters();
    }

    async fn feed(
        self: Arc<Self>,
        lease: LeaseControl,
        mut queue: mpsc::UnboundedReceiver<Vec<u8>>,
    ) {
        while let Some(bytes) = queue.recv().await {
            if !lease.write(&bytes).await {
                return;
            }
            locked(&self.facts).queued_input -= bytes.len();
        }
        lease.close_input();
    }

    /// Whether the output goes out as the command wrote it. That is so only on a person's own
    /// stream: kept output is there for any agent to read, whoever started the job.
    fn is_verbatim(&self) -> bool {
        self.owner.principal.is_person() && self.is_streamed()
    }

    /// The job's number, which no other job of its table has.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// Whether the command has a terminal.
    pub fn has_terminal(&self) -> bool {
        self.terminal
    }

    /// Whether the job's streams belong to the client that started it.
    pub fn is_streamed(&self) -> bool {
        self.stream.is_some()
    }

    /// Who started the job.
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    /// How the job stands now.
    pub fn summary(&self) -> Summary {
        let facts = locked(&self.facts);
        let deadline = facts.deadline.filter(|_| !facts.is_over());
        Summary {
            id: self.id,
            lease: facts.lease.as_ref().map(LeaseControl::id),
            owner: self.owner.clone(),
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

    /// Takes the sentences about this job that no result has told yet.
    pub fn take_notes(&self) -> Vec<String> {
        let mut notes = std::mem::take(&mut locked(&self.facts).notes);
        if self.is_streamed() {
            let who = if self.owner.principal.is_person() { "A person" } else { "A client" };
            notes.push(format!("{who} started this job, and its input and output are theirs."));
        } else {
            notes.extend(locked(&self.facts).lease.iter().flat_map(LeaseControl::take_remarks));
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

    /// Gives the job's terminal a new size.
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

    /// Passes `control` on to the lease. It fails once the job has ended or is being stopped.
    pub fn control(&self, control: Control) -> Result<()> {
        let facts = locked(&self.facts);
        match &facts.lease {
            Some(lease) if !facts.is_over() && facts.stopped.is_none() => lease.control(control),
            _ => bail!("job {} has ended", self.id),
        }
        Ok(())
    }

    /// Starts to end the whole lease.
    pub fn kill(&self) {
        let mut facts = locked(&self.facts);
        if let Some(lease) = &facts.lease {
            lease.end();
            self.stream.iter().for_each(StreamSender::make_room_for_the_end);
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
