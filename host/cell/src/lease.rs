//! A command in the cell, as the brain follows it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hotcell_checkpoint::OpenChange;

use hotcell_link::{Call, Incoming, Lane, Link};
use hotcell_policy::{format_reserve, format_size};
use hotcell_protocol::message::{
    Control, Ending, Event, Exec, Fence, Limit, Limits, Program, RemarkKind, Reply, Request,
    Terminal,
};
use hotcell_protocol::{CallId, Channel, Credit, Frame, WirePath};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

use super::sample::Sample;
use super::sync::{Receipt, SyncExtent};
use super::{CallError, Cell, Notes};

const FOREIGN_CALL: &str = "A 32-bit program was killed with signal 31 (Bad system call): a cell \
    runs only 64-bit programs, since its walls do not know the others' calls. Use a 64-bit build, \
    run it under an emulator such as `qemu-i386`, or have a person run it on the host.";

/// A command that is ready to start: a role has nothing more to say about it.
pub struct Command {
    /// What runs.
    pub program: Program,
    /// The working folder, as an absolute path in the cell.
    pub cwd: PathBuf,
    /// Variables that are laid over the cell's environment.
    pub env: Vec<(OsString, OsString)>,
    /// Whether the command's input stays open for writing.
    pub stdin: bool,
    /// The terminal that the command gets, if it gets one.
    pub terminal: Option<Terminal>,
    /// How long the command may run.
    pub deadline: Option<Duration>,
    /// Whether the deadline also ends what the command leaves running.
    pub deadline_outlives_command: bool,
    /// Whether the kernel refuses the command every write.
    pub read_only: bool,
    /// Whether its caller waits for it, and it is no whole agent. The gate sees all that any other
    /// command opens.
    pub foreground: bool,
    /// Whether Ctrl-Z on its terminal can stop it. The caller then hears of that, and continues it.
    pub job_control: bool,
    /// The cell's variables that the command does not get.
    pub unset: Vec<OsString>,
    /// The bounds that the client has asked for, if any.
    pub fence: Option<Fence>,
}

impl Command {
    /// A command in the foreground, with no input, no terminal and no deadline.
    pub fn new(program: Program, cwd: PathBuf) -> Self {
        Self {
            program,
            cwd,
            env: Vec::new(),
            stdin: false,
            terminal: None,
            deadline: None,
            deadline_outlives_command: true,
            read_only: false,
            foreground: true,
            job_control: false,
            unset: Vec::new(),
            fence: None,
        }
    }

    /// The command as one line of text, for lists and notes.
    pub fn line(&self) -> String {
        Self::line_of(&self.program)
    }

    /// As [`Self::line`], for a program that is no command yet.
    pub fn line_of(program: &Program) -> String {
        match program {
            Program::Argv(words) => String::from_utf8_lossy(&words.join(&b' ')).into_owned(),
            Program::Shell(line) => String::from_utf8_lossy(line).into_owned(),
        }
    }
}

/// One thing that a running command did, or that happened to it.
pub enum Progress {
    /// The command wrote these bytes.
    Output(Channel, Vec<u8>),
    /// This much more of stdout is in the lane. It comes only once stdout was diverted.
    Diverted(usize),
    /// The deadline passed, and the lease is being ended.
    Expired,
    /// The command met one of the cell's limits.
    Hit(Limit),
    /// The command, which is under job control, has stopped.
    Stopped,
    /// The command itself is over. What it started may go on.
    Exited(Exit),
    /// The whole lease is over. Nothing follows this.
    Ended(Result<Ending, CallError>),
}

/// How a command ended.
#[derive(Debug, Clone)]
pub struct Exit {
    /// The command's own status.
    pub status: Status,
    /// Whether processes that the command started are still there.
    pub left_running: bool,
    /// Sentences on the rules and limits that the command met.
    pub notes: Vec<String>,
    /// Those of the notes that say what the walls refused, which nothing else puts on the record.
    pub refusals: Vec<String>,
    /// Whether the command failed after its fence had refused it something.
    pub met_fence: bool,
}

/// The status of a command that has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// The command exited with this code.
    Code(u8),
    /// This signal killed the command.
    Signal(u8),
}

impl Status {
    /// The number by which a shell would report it.
    pub fn in_a_shell(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }
}

/// A command and all that it starts. Only a job holds a lease, and dropping it ends them all.
pub struct Lease {
    cell: Arc<Cell>,
    call: Call,
    line: String,
    cwd: PathBuf,
    /// Of stdout, and of the other streams. A foreground command's refused reads show only there.
    samples: [Sample; 2],
    /// Kept for the command's exit. What it left running can meet a limit after that.
    limit_notes: Option<Vec<String>>,
    /// The notes on what the hands saw it do, until a result takes them.
    remarks: Arc<Notes>,
    /// Those on what it wrote outside the workspace, which are no refusals.
    strays: Vec<String>,
    /// Those on what its fence refused. Programs try much that they can do without, so only a
    /// command that fails is told.
    fenced: Notes,
    /// Whether it may have changed a remote cell's copy since the last harvest.
    unharvested: bool,
    /// What is told once the harvest is in.
    held: Option<(Receipt, Incoming)>,
    could_write: bool,
    /// Until all that it can have changed is checkpointed.
    change: Option<OpenChange>,
    /// What is told once the checkpoint is taken, with its notes.
    saving: Option<(JoinHandle<Vec<String>>, Progress)>,
}

/// Acts on a lease from wherever its output is not being read.
#[derive(Clone)]
pub struct LeaseControl {
    call: CallId,
    link: Arc<Link>,
    input: Arc<Credit>,
    remarks: Arc<Notes>,
}

impl Lease {
    /// Returns once the command was executed, or the hands have given up waiting for that.
    pub(super) async fn start(
        cell: Arc<Cell>,
        command: Command,
        scope: Option<&Path>,
    ) -> Result<Self, CallError> {
        let line = command.line();
        cell.relay.begin(&line);
        let mut env = cell.env.clone();
        env.insert("PWD".into(), cell.places.as_reached(&command.cwd).into());
        // Or `git status` would meet the fence, and a later failure be blamed on that.
        env.extend(command.fence.as_ref().map(|_| ("GIT_OPTIONAL_LOCKS".into(), "0".into())));
        env.extend(command.env);
        env.retain(|name, _| !command.unset.contains(name));
        env.extend((!command.read_only).then(|| cell.lending.ticket()));
        cell.renew_git_config();
        let mut exec = Exec {
            program: command.program,
            cwd: WirePath::new(&command.cwd),
            env: env.into_iter().map(|(name, value)| (name.into_vec(), value.into_vec())).collect(),
            stdin: command.stdin,
            terminal: command.terminal,
            deadline_ms: command
                .deadline
                .map(|time| time.as_millis().try_into().unwrap_or(u64::MAX)),
            deadline_outlives_command: command.deadline_outlives_command,
            read_only: command.read_only,
            is_lasting: !command.foreground || command.terminal.is_some(),
            job_control: command.job_control && command.terminal.is_some_and(|it| it.stdin),
            author: None,
            fence: command.fence,
        };
        cell.sync(SyncExtent::Deliver).await?;
        let mut change = None;
        let work: Option<Box<dyn Send>> = if command.read_only {
            cell.walls.before_call();
            None
        } else {
            change = cell.checkpoints().begin_change("exec", &line, scope).await;
            exec.author = change.as_ref().map(OpenChange::author);
            Some(Box::new(cell.walls.begin_work()))
        };
        let mut call = cell.hold.link.open(&Request::Exec(exec), work)?;
        cell.walls.expect_refusals(call.id);
        let id = call.id;
        let first = call.next().await;
        if !matches!(first, Ok(Incoming::Event(Event::Started))) {
            cell.walls.take_refusals(id);
        }
        match first? {
            Incoming::Event(Event::Started) => Ok(Self {
                cell,
                call,
                line,
                cwd: command.cwd,
                samples: Default::default(),
                limit_notes: Some(Vec::new()),
                remarks: Arc::default(),
                strays: Vec::new(),
                fenced: Notes::default(),
                unharvested: !command.read_only,
                held: None,
                could_write: !command.read_only,
                change,
                saving: None,
            }),
            Incoming::Answer(Err(fault)) => {
                cell.notes.add(cell.relay.explain(&line, fault.message.as_bytes(), true));
                cell.notes.add(cell.walls.explain_failure(fault.message.as_bytes()));
                Err(CallError::Fault(fault))
            }
            _ => Err(cell.hold.link.lied()),
        }
    }

    /// Taking output returns its credit, so a caller that stops asking stops the command's writes.
    pub async fn next(&mut self) -> Progress {
        loop {
            if let Some((saving, _)) = &mut self.saving {
                let notes = saving.await.unwrap_or_default();
                if let Some((_, mut progress)) = self.saving.take() {
                    match &mut progress {
                        Progress::Exited(exit) => exit.notes.extend(notes),
                        _ => self.cell.notes.add(notes),
                    }
                    return progress;
                }
            }
            let progress = self.advance().await;
            let Some(change) = &self.change else { return progress };
            let is_over = match &progress {
                Progress::Exited(exit) => !exit.left_running,
                Progress::Ended(Ok(_)) => {
                    self.cell.walls.settle();
                    true
                }
                _ => return progress,
            };
            let saving = change.save(&*self.cell, is_over);
            self.change.take_if(|_| is_over);
            let Some(saving) = saving else { return progress };
            self.saving = Some((saving, progress));
        }
    }

    /// Checkpoints name it by this number.
    pub fn name_job(&self, job: u64) {
        self.change.iter().for_each(|change| change.name_job(job));
    }

    async fn advance(&mut self) -> Progress {
        let mut incoming = self.incoming().await;
        while let Ok(Incoming::Event(Event::ForeignCall)) = incoming {
            self.limit_notes.iter_mut().for_each(|notes| notes.push(FOREIGN_CALL.to_owned()));
            incoming = self.incoming().await;
        }
        match incoming {
            Ok(Incoming::Event(Event::Stopped)) => Progress::Stopped,
            Ok(Incoming::Data(channel, bytes)) => {
                self.samples[usize::from(channel != Channel::Stdout)].add(&bytes);
                Progress::Output(channel, bytes)
            }
            Ok(Incoming::Diverted(length)) => Progress::Diverted(length),
            Ok(Incoming::Event(Event::Expired)) => Progress::Expired,
            Ok(Incoming::Event(Event::Hit(limit))) => {
                let note = explain_limit(limit, &self.cell.enforcement.limits.in_force);
                match &mut self.limit_notes {
                    Some(notes) => notes.push(note),
                    None => self.cell.notes.add([note]),
                }
                Progress::Hit(limit)
            }
            Ok(Incoming::Event(Event::Exited { code, left_running })) => {
                self.exit(Status::Code(code), left_running)
            }
            Ok(Incoming::Event(Event::Signalled { signal, left_running })) => {
                self.exit(Status::Signal(signal), left_running)
            }
            Ok(Incoming::Answer(Ok(Reply::Ended(ending)))) => Progress::Ended(Ok(ending)),
            Ok(_) => Progress::Ended(Err(self.cell.hold.link.lied())),
            Err(lost) => Progress::Ended(Err(lost)),
        }
    }

    pub fn cell(&self) -> &Cell {
        &self.cell
    }

    pub fn control(&self) -> LeaseControl {
        LeaseControl {
            call: self.call.id,
            link: self.cell.hold.link.clone(),
            input: self.call.input.clone(),
            remarks: self.remarks.clone(),
        }
    }

    /// It may be cancelled at any point, and loses nothing.
    async fn incoming(&mut self) -> Result<Incoming, CallError> {
        loop {
            if let Some((receipt, _)) = &mut self.held {
                let harvested = receipt.done().await;
                if let Some((_, incoming)) = self.held.take() {
                    return harvested.map(|()| incoming);
                }
            }
            let incoming = self.call.next().await?;
            if let Incoming::Event(Event::Remark(remark)) = &incoming {
                let note = self.cell.explain_remark(remark);
                match remark.kind {
                    RemarkKind::Strayed => self.strays.extend(note),
                    RemarkKind::Fenced | RemarkKind::KeptOffline => self.fenced.add(note),
                    _ => self.remarks.add(note),
                }
                continue;
            }
            let Some(syncer) = self.cell.syncer.as_ref().filter(|_| self.unharvested) else {
                return Ok(incoming);
            };
            self.unharvested = match incoming {
                Incoming::Event(
                    Event::Exited { left_running, .. } | Event::Signalled { left_running, .. },
                ) => left_running,
                Incoming::Answer(_) => false,
                _ => return Ok(incoming),
            };
            self.held = Some((syncer.order(SyncExtent::Harvest), incoming));
        }
    }

    fn exit(&mut self, status: Status, left_running: bool) -> Progress {
        let walls = &self.cell.walls;
        // The answer to a command that could write makes the guard look, and it mostly arrives
        // together with the exit. A copy's changes land only after it.
        if !self.could_write || !self.call.is_answered() || self.cell.works_on_a_copy() {
            walls.settle();
        }

        let output = std::mem::take(&mut self.samples).map(|sample| sample.bytes()).concat();
        let mut notes = self.limit_notes.take().unwrap_or_default();
        let failed = status != Status::Code(0);
        let mut refusals = walls.take_refusals(self.call.id);
        for note in walls.explain_command(&self.cwd, &output, failed) {
            if !refusals.contains(&note) {
                refusals.push(note);
            }
        }
        refusals.extend(self.remarks.take());
        let fenced = if failed { self.fenced.take() } else { Vec::new() };
        let met_fence = !fenced.is_empty();
        refusals.extend(fenced);
        notes.extend_from_slice(&refusals);
        notes.extend(self.cell.explain_git(&self.line, &output));
        notes.append(&mut self.strays);
        notes.extend(failed.then(|| self.cell.explain_failed_write(&self.cwd, &output)).flatten());
        notes.extend(self.cell.relay.explain(&self.line, &output, failed));
        notes.extend(self.cell.explain_devices(&output, failed));
        Progress::Exited(Exit { status, left_running, notes, refusals, met_fence })
    }
}

fn explain_limit(limit: Limit, limits: &Limits) -> String {
    let size = |bytes: Option<u64>| format_size(bytes.unwrap_or_default());
    let what = match limit {
        Limit::Memory => format!(
            "The cell reached its memory limit of {}, so this job was killed",
            size(limits.memory)
        ),
        Limit::Pids => {
            format!("The cell reached its limit of {} processes and threads", limits.pids)
        }
        Limit::Tmp => format!("The cell's /tmp is full at its limit of {}", size(limits.tmp)),
        Limit::Disk => format!(
            "A disk is low on room, so this job was kept from taking more: {} must stay free. What \
             it wrote is still there, so remove what is not needed",
            format_reserve(limits.disk)
        ),
    };
    let change = if limit == Limit::Disk { "lower" } else { "raise" };
    format!("{what}. A person can {change} `limits.{}` in the policy.", limit.name())
}

impl LeaseControl {
    pub fn id(&self) -> CallId {
        self.call
    }

    /// The notes on what the command has done so far. Its exit has those that nobody took.
    pub fn take_remarks(&self) -> Vec<String> {
        self.remarks.take()
    }

    /// Waits while the command is not reading. False once the lease has ended.
    pub async fn write(&self, bytes: &[u8]) -> bool {
        self.link.sender().data(self.call, Channel::Stdin, &self.input, bytes).await
    }

    pub fn close_input(&self) {
        self.link.sender().send(&Frame::End { call: self.call, channel: Channel::Stdin });
    }

    pub fn control(&self, control: Control) {
        self.link.control(self.call, control);
    }

    /// From now on, large pieces of stdout go to `lane` without passing through our memory.
    pub fn divert_stdout(&self, lane: Arc<Lane>) {
        self.link.divert_stdout(self.call, lane);
    }

    /// TERM to every process, then KILL.
    pub fn end(&self) {
        self.link.sender().send(&Frame::Cancel { call: self.call });
    }
}
