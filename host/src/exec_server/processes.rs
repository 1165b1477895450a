//! The `process/` methods. Each process is a job of the cell, which one task follows to its end.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hotcell_cell::{CallError, Progress};
use hotcell_protocol::Channel;
use hotcell_protocol::message::{Control, FaultKind, Program, Terminal, WindowSize};
use hotcell_session::{Events, Exec, Running, Session};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::notes::Notes;
use super::output::Output;
use super::sandbox::{self, Sandbox};
use super::uri::FileUri;
use super::variables::Variables;
use super::{Answer, Bytes};
use crate::cli::FAILED;
use crate::rpc::{Failure, INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, Outbox};

/// What Codex is told that the shell is. A cell without bash has `sh` take its place.
pub const SHELL: &str = "/bin/bash";
/// Codex cannot resize a terminal, and its own have this size.
const SIZE: WindowSize = WindowSize { rows: 24, cols: 80 };
/// How long Codex waits for a command, unless its model says otherwise.
const USUAL_WAIT: Duration = Duration::from_secs(10);
/// How long Codex may still ask for the output of a process that has ended.
const REMEMBERED: Duration = Duration::from_secs(30);
/// How many writes may wait for a process that is not reading.
const MOST_WRITES: usize = 256;

const ELSEWHERE: &str = "The cell has only the project in whose folder Codex was started. A person \
    can start Codex in another one's folder, or share a folder with `hotcell grant`.";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    process_id: String,
    argv: Vec<String>,
    cwd: FileUri,
    #[serde(flatten)]
    variables: Variables,
    #[serde(default)]
    tty: bool,
    #[serde(default)]
    pipe_stdin: bool,
    arg0: Option<String>,
    sandbox: Option<Sandbox>,
    #[serde(default)]
    enforce_managed_network: bool,
}

/// The parameters of the other methods.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    process_id: String,
    #[serde(default)]
    chunk: Bytes,
    #[expect(dead_code, reason = "reading it refuses every other signal")]
    signal: Option<Signal>,
    after_seq: Option<u64>,
    max_bytes: Option<usize>,
    wait_ms: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Signal {
    Interrupt,
}

pub struct Processes {
    shared: Arc<Shared>,
    /// Dropping a task ends its job.
    tasks: JoinSet<()>,
}

struct Shared {
    session: Session,
    outbox: Outbox,
    table: Mutex<HashMap<String, Arc<Process>>>,
    notes: Arc<Notes>,
}

struct Process {
    id: String,
    has_terminal: bool,
    input: mpsc::Sender<Vec<u8>>,
    interrupted: Notify,
    terminated: CancellationToken,
    output: watch::Sender<Output>,
}

impl Start {
    fn exec(self, has_role: bool) -> Result<Exec, Failure> {
        let program = match &self.argv[..] {
            _ if self.arg0.is_some() => {
                return Err(Failure::new(INVALID_PARAMS, "a cell cannot set arg0"));
            }
            // The cell has the person's `PATH`, which a login shell would set back to the system's.
            [shell, flag, line] if shell == SHELL && (flag == "-lc" || flag == "-c") => {
                Program::Shell(line.clone().into_bytes())
            }
            _ => Program::Argv(self.argv.into_iter().map(String::into_bytes).collect()),
        };
        let terminal = Terminal { size: SIZE, stdin: true, stdout: true, stderr: true };
        let mut exec = Exec {
            cwd: Some(self.cwd.0.into()),
            plain_output: true,
            stdin: self.tty || self.pipe_stdin,
            terminal: self.tty.then_some(terminal),
            fence: sandbox::fence(self.sandbox, self.enforce_managed_network)?,
            // Any command may turn out to be a server, beside which the person saves a secret.
            foreground: false,
            overdue_after: Some(USUAL_WAIT),
            ..Exec::new(program)
        };
        self.variables.apply(&mut exec, has_role).map(|()| exec)
    }
}

impl Processes {
    pub fn new(session: Session, outbox: Outbox, notes: Arc<Notes>) -> Self {
        let shared = Shared { session, outbox, table: Mutex::default(), notes };
        Self { shared: Arc::new(shared), tasks: JoinSet::new() }
    }

    /// The process's task answers the `request`.
    pub fn start(&mut self, request: Value, start: Start) -> Result<(), Failure> {
        let (id, has_terminal) = (start.process_id.clone(), start.tty);
        if self.find(&id).is_some() {
            return Err(Failure::new(INVALID_REQUEST, format!("the process {id:?} exists")));
        }
        let exec = start.exec(self.shared.session.principal().role().is_some())?;
        let (input, writes) = mpsc::channel(MOST_WRITES);
        let (interrupted, terminated, output) = Default::default();
        let process =
            Arc::new(Process { id, has_terminal, input, interrupted, terminated, output });
        locked(&self.shared.table).insert(process.id.clone(), Arc::clone(&process));
        while self.tasks.try_join_next().is_some() {}
        let (shared, writes) = (Arc::clone(&self.shared), exec.stdin.then_some(writes));
        self.tasks.spawn(async move {
            match shared.launch(exec).await {
                Ok(running) => {
                    shared.outbox.respond(request, Ok(json!({"processId": process.id}))).await;
                    shared.follow(&process, running, writes).await;
                    tokio::time::sleep(REMEMBERED).await;
                    locked(&shared.table).remove(&process.id);
                }
                Err(failure) => {
                    locked(&shared.table).remove(&process.id);
                    shared.outbox.respond(request, Err(failure)).await;
                }
            }
        });
        Ok(())
    }

    pub fn write(&self, About { process_id, chunk, .. }: About) -> Value {
        let status = match self.find(&process_id).map(|it| it.input.try_send(chunk.0)) {
            None => "unknownProcess",
            Some(Ok(())) => "accepted",
            Some(Err(mpsc::error::TrySendError::Closed(_))) => "stdinClosed",
            // It is the one status that says that the process is not ready for input.
            Some(Err(mpsc::error::TrySendError::Full(_))) => "starting",
        };
        json!({"status": status})
    }

    pub fn signal(&self, about: About) -> Value {
        self.live(&about.process_id).inspect(|process| process.interrupted.notify_one());
        json!({})
    }

    /// Codex also sends it after each exit. What the command left running then lives on, as it does
    /// outside, until the cell ends.
    pub fn terminate(&self, about: About) -> Value {
        let live = self.live(&about.process_id).inspect(|process| process.terminated.cancel());
        json!({"running": live.is_some()})
    }

    pub fn read(&self, about: About) -> Result<impl Future<Output = Answer> + use<>, Failure> {
        let unknown = || format!("there is no process {:?}", about.process_id);
        let process = self.find(&about.process_id);
        let process = process.ok_or_else(|| Failure::new(INVALID_REQUEST, unknown()))?;
        let (seq, room) = (about.after_seq.unwrap_or(0), about.max_bytes.unwrap_or(usize::MAX));
        Ok(async move {
            let (mut output, wait) = (process.output.subscribe(), about.wait_ms.unwrap_or(0));
            let news = output.wait_for(|it| it.has_news_after(seq));
            let _ = tokio::time::timeout(Duration::from_millis(wait), news).await;
            Ok(process.output.borrow().after(seq, room))
        })
    }

    fn find(&self, id: &str) -> Option<Arc<Process>> {
        locked(&self.shared.table).get(id).cloned()
    }

    fn live(&self, id: &str) -> Option<Arc<Process>> {
        self.find(id).filter(|process| !process.output.borrow().has_exited())
    }
}

impl Shared {
    async fn launch(&self, exec: Exec) -> Result<Running, Failure> {
        match self.session.exec(exec).await? {
            Ok(running) => Ok(running),
            Err(CallError::Fault(fault)) if fault.kind == FaultKind::BadFolder => {
                Err(Failure::new(INTERNAL_ERROR, format!("{fault}. {ELSEWHERE}")))
            }
            Err(error) => Err(Failure::new(INTERNAL_ERROR, error)),
        }
    }

    /// Returns once every process of the job is gone.
    async fn follow(
        &self,
        process: &Process,
        job: Running,
        writes: Option<mpsc::Receiver<Vec<u8>>>,
    ) {
        let Running { mut events, controls, .. } = job;
        let feeding = async {
            let Some(mut writes) = writes else { return };
            while let Some(bytes) = writes.recv().await
                && controls.write(&bytes).await
            {}
        };
        let interrupting = async {
            loop {
                process.interrupted.notified().await;
                let number = rustix::process::Signal::INT.as_raw();
                controls.control(Control::Signal { number, group: true });
            }
        };
        let ending = async {
            process.terminated.cancelled().await;
            controls.end();
        };
        let mut is_over = tokio::select! {
            is_over = self.tell_until_exit(process, &mut events) => is_over,
            _ = async { tokio::join!(feeding, interrupting, ending) } => false,
        };
        while !is_over {
            is_over = matches!(events.next().await, Progress::Ended(_));
        }
    }

    /// Returns whether the whole job has ended by then.
    async fn tell_until_exit(&self, process: &Process, events: &mut Events) -> bool {
        let (code, met_fence, notes, is_over) = loop {
            match events.next().await {
                Progress::Output(channel, bytes) => self.tell_output(process, channel, bytes).await,
                Progress::Exited(exit) => {
                    break (exit.status.in_a_shell(), exit.met_fence, exit.notes, false);
                }
                Progress::Ended(ending) => {
                    break (
                        FAILED,
                        false,
                        Vec::from_iter(ending.err().map(|it| it.to_string())),
                        true,
                    );
                }
                _ => {}
            }
        };
        let notes = self.notes.take_with(notes, &self.session).await;
        self.tell_output(process, Channel::Stderr, notes.into_bytes()).await;
        self.tell(process, "process/exited", |output| output.exit(code, met_fence)).await;
        self.tell(process, "process/closed", Output::close).await;
        is_over
    }

    async fn tell_output(&self, process: &Process, channel: Channel, bytes: Vec<u8>) {
        let stream = match channel {
            _ if bytes.is_empty() => return,
            _ if process.has_terminal => "pty",
            Channel::Stderr => "stderr",
            _ => "stdout",
        };
        self.tell(process, "process/output", |output| output.add(stream, bytes)).await;
    }

    async fn tell(
        &self,
        process: &Process,
        method: &str,
        change: impl FnOnce(&mut Output) -> Value,
    ) {
        let mut params = Value::Null;
        process.output.send_modify(|output| params = change(output));
        params["processId"] = process.id.as_str().into();
        self.outbox.notify(method, params).await;
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
