//! The other side: requests to a cell that some other process keeps.

use std::fmt;
use std::io::{self, ErrorKind};
use std::time::Duration;

use crate::control::peer;
use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use hotcell_cell::jobs::JobId;
use hotcell_cell::{CallError, Progress};
use hotcell_protocol::Channel;
use hotcell_protocol::message::Control;
use serde_json::Value;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, sleep, timeout};

use super::message::{Admission, Event, Exec, Opening, Reply, Request, Steer, Told, VERSION};
use super::registry::Entry;
use super::wire::{self, Frame, Reader, Writer};
use super::{Ledger, Name, Order, Status, socket};
use crate::tools::{Closed, Outcome, Settings};

/// How long a brain gets to accept a request, and to give its status.
const PATIENCE: Duration = Duration::from_secs(15);
/// How long a brain gets to replace a socket that was deleted.
const MENDING: Duration = Duration::from_secs(5);
const DIED: &str = "its brain died";

#[derive(Clone)]
pub struct Client {
    entry: Entry,
}

/// The cell is stopping or gone, and nothing of the request was done.
#[derive(Debug)]
pub struct Absent(Name);

impl fmt::Display for Absent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the cell {} has ended, or is ending", self.0)
    }
}

impl std::error::Error for Absent {}

/// Keeps a cell from idling.
pub struct Hold {
    /// Of the policy in force.
    pub digest: String,
    reader: Reader,
    _writer: Writer,
}

impl Client {
    pub fn new(entry: Entry) -> Self {
        Self { entry }
    }

    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// A cell that does not answer has a status that says so. One that has ended has none.
    pub async fn status(&self) -> Option<Status> {
        let error = match timeout(PATIENCE, self.ask(Request::Status)).await {
            Ok(Ok((Reply::Status(status), ..))) => return Some(*status),
            Ok(Ok(_)) => self.unfitting(),
            Ok(Err(error)) if error.is::<Absent>() => return None,
            Ok(Err(error)) => error,
            Err(_) => self.silent(),
        };
        Some(Status::bare(&self.entry, "unreachable", Some(format!("{error:#}"))))
    }

    /// Waits until the cell works.
    pub async fn join(&self) -> Result<Hold> {
        match self.ask(Request::Join).await? {
            (Reply::Joined { digest }, reader, _writer) => Ok(Hold { digest, reader, _writer }),
            (Reply::Stopped, ..) => bail!(Absent(self.entry.name.clone())),
            _ => Err(self.unfitting()),
        }
    }

    /// The tools that the cell hides. The locks of `connection` last until the writer is dropped.
    pub(super) async fn attend(&self, connection: String) -> Result<(Vec<String>, Writer)> {
        match self.ask(Request::Attend { connection }).await? {
            (Reply::Attending { hidden_tools }, _, writer) => Ok((hidden_tools, writer)),
            _ => Err(self.unfitting()),
        }
    }

    /// What no result has told yet. A cell that cannot be asked has none.
    pub async fn notes(&self) -> Vec<String> {
        match self.ask(Request::Notes).await {
            Ok((Reply::Notes(notes), ..)) => notes,
            _ => Vec::new(),
        }
    }

    pub async fn down(&self) -> Result<Closed> {
        match self.ask(Request::Down).await? {
            (Reply::Down(closed), ..) => Ok(closed),
            _ => Err(self.unfitting()),
        }
    }

    pub async fn order(&self, order: Order) -> Result<Ledger> {
        match self.ask(Request::Access(order)).await? {
            (Reply::Ledger(ledger), ..) => Ok(*ledger),
            _ => Err(self.unfitting()),
        }
    }

    /// Whether `error` says that the cell had ended, so that nothing was done.
    pub fn was_absent(error: &Error) -> bool {
        error.is::<Absent>()
    }

    /// Dropping the future cancels the call.
    pub async fn call(
        &self,
        tool: &str,
        arguments: Value,
        settings: Settings,
        lines: Option<mpsc::Sender<String>>,
    ) -> Result<Outcome> {
        let (tool, progress) = (tool.to_owned(), lines.is_some());
        let (mut reader, _writer) =
            self.open(Request::Call { tool, arguments, settings, progress }).await?;
        loop {
            match (self.reply(&mut reader).await?, &lines) {
                (Reply::Outcome(outcome), _) => return Ok(outcome),
                (Reply::Progress(line), Some(lines)) => drop(lines.try_send(line)),
                _ => return Err(self.unfitting()),
            }
        }
    }

    /// The inner error is the cell's word on the command.
    pub async fn exec(&self, exec: Exec) -> Result<Result<(Events, Controls), CallError>> {
        let stdin = exec.stdin;
        let (job, unattended, reader, writer) = match self.ask(Request::Exec(exec)).await? {
            (Reply::Started { job, unattended }, reader, writer) => {
                (job, unattended, reader, writer)
            }
            (Reply::NotStarted(fault), ..) => return Ok(Err(CallError::Fault(fault))),
            _ => return Err(self.unfitting()),
        };
        let input = if stdin && !unattended {
            Some(self.open(Request::Input { job }).await?.1)
        } else {
            None
        };
        let controls =
            Controls { unattended, steers: send_in_turn(writer), input: Mutex::new(input) };
        Ok(Ok((Events(reader), controls)))
    }

    pub async fn attach(&self, job: JobId) -> Result<(Attachment, Keys)> {
        match self.ask(Request::Attach { job }).await? {
            (Reply::Attached { terminal }, reader, writer) => {
                Ok((Attachment { terminal, reader }, Keys(writer)))
            }
            _ => Err(self.unfitting()),
        }
    }

    /// Dropping the writer ends the request.
    async fn ask(&self, request: Request) -> Result<(Reply, Reader, Writer)> {
        let (mut reader, writer) = self.open(request).await?;
        Ok((self.reply(&mut reader).await?, reader, writer))
    }

    async fn reply(&self, reader: &mut Reader) -> Result<Reply> {
        match reader.message().await {
            Ok(Reply::Failed(why)) => bail!(why),
            reply => reply.with_context(|| format!("the cell {} was lost", self.entry.name)),
        }
    }

    async fn open(&self, request: Request) -> Result<(Reader, Writer)> {
        let name = &self.entry.name;
        let failed = |error: io::Error| match error.kind() {
            ErrorKind::ConnectionRefused
            | ErrorKind::ConnectionReset
            | ErrorKind::UnexpectedEof => Absent(name.clone()).into(),
            _ => anyhow!("cannot reach the cell {name}: {error}\n{}", self.remedy()),
        };
        let opening = async {
            let (mut connected, begun) =
                (socket::connect(self.entry.socket()).await, Instant::now());
            // A brain that leaves removes its socket just before its entry, and one that stays
            // makes a deleted socket again.
            while connected.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
                && begun.elapsed() < MENDING
            {
                sleep(Duration::from_millis(100)).await;
                ensure!(self.entry.is_listed(), Absent(name.clone()));
                connected = socket::connect(self.entry.socket()).await;
            }
            let stream = connected.map_err(failed)?;
            peer::check(&stream).with_context(|| format!("cannot trust the socket of {name}"))?;
            let (mut reader, mut writer) = wire::split(stream);
            match writer.message(&Opening { version: VERSION, request }).await {
                Err(error) if error.kind() == ErrorKind::InvalidData => bail!(error),
                // A brain that hung up may have said why.
                _ => {}
            }
            match reader.message().await.map_err(failed)? {
                Admission::Accepted => Ok((reader, writer)),
                Admission::Refused(why) if why.contains("does not know this request") => bail!(
                    "the cell {name} was started by an older hotcell, which lacks this command\n\
                     End it with `hotcell down --cell {name}`, and start it again."
                ),
                Admission::Refused(why) => bail!("the cell {name} refused: {why}"),
                Admission::Stopping => bail!(Absent(name.clone())),
            }
        };
        timeout(PATIENCE, opening).await.map_err(|_| self.silent())?
    }

    fn silent(&self) -> Error {
        anyhow!("the cell {} does not answer\n{}", self.entry.name, self.remedy())
    }

    fn remedy(&self) -> String {
        format!("Its brain is process {}. The cell ends with it.", self.entry.pid)
    }

    fn unfitting(&self) -> Error {
        anyhow!("the cell {} gave an answer that does not fit the request", self.entry.name)
    }
}

impl Hold {
    /// Waits for the cell's end. True if it was stopped, and false if its brain died.
    pub async fn ended(mut self) -> bool {
        matches!(self.reader.message().await, Ok(Reply::Stopped))
    }
}

/// What becomes of a command.
pub struct Events(Reader);

impl Events {
    /// As `Lease::next`.
    pub async fn next(&mut self) -> Progress {
        match self.0.frame::<Event>().await {
            Ok(Frame::Data(channel, bytes)) => Progress::Output(channel, bytes),
            Ok(Frame::Message(event)) => event.progress(),
            Err(_) => Progress::Ended(Err(CallError::Lost(DIED.into()))),
        }
    }
}

/// As the `Remote` of a lease. Dropping it ends the command.
pub struct Controls {
    /// The command has neither input nor a terminal, whatever was asked.
    pub unattended: bool,
    steers: mpsc::UnboundedSender<Steer>,
    input: Mutex<Option<Writer>>,
}

impl Controls {
    pub async fn write(&self, bytes: &[u8]) -> bool {
        match &mut *self.input.lock().await {
            Some(input) => input.data(Channel::Stdin, bytes).await.is_ok(),
            None => false,
        }
    }

    /// Not while a write is waiting.
    pub fn close_input(&self) {
        if let Ok(mut input) = self.input.try_lock() {
            input.take();
        }
    }

    pub fn control(&self, control: Control) {
        let _ = self.steers.send(Steer::Control(control));
    }

    pub fn end(&self) {
        let _ = self.steers.send(Steer::End);
    }
}

fn send_in_turn(mut writer: Writer) -> mpsc::UnboundedSender<Steer> {
    let (steers, mut waiting) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(steer) = waiting.recv().await {
            let _ = writer.message(&steer).await;
        }
    });
    steers
}

/// What an attached job shows.
pub struct Attachment {
    /// Whether the job has one.
    pub terminal: bool,
    reader: Reader,
}

impl Attachment {
    pub async fn next(&mut self) -> Result<Frame<Told>> {
        self.reader.frame().await.map_err(|_| CallError::Lost(DIED.into()).into())
    }
}

/// The way to an attached job. Dropping it detaches. A failure here shows in the [`Attachment`].
pub struct Keys(Writer);

impl Keys {
    pub async fn write(&mut self, bytes: &[u8]) {
        let _ = self.0.data(Channel::Stdin, bytes).await;
    }

    pub async fn close_input(&mut self) {
        let _ = self.0.message(&Steer::CloseInput).await;
    }

    pub async fn control(&mut self, control: Control) {
        let _ = self.0.message(&Steer::Control(control)).await;
    }
}
