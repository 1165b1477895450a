//! Requests to a cell that another process keeps.

use std::fmt;
use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use hotcell_cell::CallError;
use hotcell_cell::jobs::JobId;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::message::{Admission, JobCommand, Opening, Reply, Request};
use super::registry::Entry;
use super::wire::{self, Reader, Writer};
use super::{Name, SocketAttachment, SocketControls, SocketEvents, SocketInput, peer, socket};
use crate::running::Either;
use crate::tools::Outcome;
use crate::{
    AccessCommand, AccessState, AttachInput, Attachment, Closed, Controls, Events, Exec,
    FileAnswer, FileRequest, Finished, Principal, Running, Settings, Status,
};

/// How long a brain gets to accept a request, and to give its status.
const PATIENCE: Duration = Duration::from_secs(15);
/// How long a brain gets to replace a socket that was deleted.
const MENDING: Duration = Duration::from_secs(5);

/// A person's way to look at a running cell, change its access and end it. For work in the cell,
/// make a [`Session`](crate::Session) of it.
#[derive(Clone)]
pub struct Client {
    entry: Entry,
}

/// The cell is stopping or gone, and nothing of the request was done.
#[derive(Debug)]
pub struct CellEnded(Name);

impl fmt::Display for CellEnded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the cell {} has ended, or is ending", self.0)
    }
}

impl std::error::Error for CellEnded {}

/// The cell's brain speaks another version of the control protocol, and did nothing of the request.
#[derive(Debug)]
pub struct OtherVersion(Name);

impl fmt::Display for OtherVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the cell {0} was started by a newer or older hotcell, which this one cannot work \
             with\nEnd it with `hotcell down --cell {0}`, and start it again.",
            self.0
        )
    }
}

impl std::error::Error for OtherVersion {}

/// A connection that keeps a cell from idling.
pub struct KeepAlive {
    /// The digest of the policy in force.
    pub digest: String,
    reader: Reader,
    _writer: Writer,
}

impl Client {
    /// A client of the cell of `entry`. Each request makes its own connection.
    pub fn new(entry: Entry) -> Self {
        Self { entry }
    }

    /// The cell's entry in the registry.
    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// Asks how the cell stands. A cell that does not answer has a status that says so, and one
    /// that has ended has none.
    pub async fn status(&self) -> Option<Status> {
        let error = match timeout(PATIENCE, self.ask(Request::Status)).await {
            Ok(Ok((Reply::Status(status), ..))) => return Some(*status),
            Ok(Ok(_)) => self.unfitting(),
            Ok(Err(error)) if error.is::<CellEnded>() => return None,
            Ok(Err(error)) => error,
            Err(_) => self.silent(),
        };
        Some(Status::bare(&self.entry, "unreachable", Some(format!("{error:#}"))))
    }

    /// Waits until the cell works.
    pub(crate) async fn join(&self) -> Result<KeepAlive> {
        match self.ask(Request::Join).await? {
            (Reply::Joined { digest }, reader, _writer) => {
                Ok(KeepAlive { digest, reader, _writer })
            }
            (Reply::Stopped, ..) => bail!(CellEnded(self.entry.name.clone())),
            _ => Err(self.unfitting()),
        }
    }

    /// The tools that the cell hides. The locks of `connection` last until the writer is dropped.
    pub(crate) async fn attend(&self, connection: Option<String>) -> Result<(Vec<String>, Writer)> {
        match self.ask(Request::Attend { connection }).await? {
            (Reply::Attending { hidden_tools }, _, writer) => Ok((hidden_tools, writer)),
            _ => Err(self.unfitting()),
        }
    }

    /// Takes the sentences that no result has told yet. A cell that cannot be asked has none.
    pub async fn take_notes(&self) -> Vec<String> {
        match self.ask(Request::Notes).await {
            Ok((Reply::Notes(notes), ..)) => notes,
            _ => Vec::new(),
        }
    }

    /// Runs the stop hooks and ends the cell, whichever version of hotcell started it.
    pub async fn down(&self) -> Result<Closed> {
        match self.ask(Request::Down).await? {
            (Reply::Down(closed), ..) => Ok(closed),
            _ => Err(self.unfitting()),
        }
    }

    /// Ends a job, and returns once it is gone. False if the cell is not that of `run`.
    pub(super) async fn end_job(&self, run: &str, job: JobId) -> Result<bool> {
        match self.ask(Request::EndJob { run: run.to_owned(), job }).await? {
            (Reply::JobEnded(is_own), ..) => Ok(is_own),
            _ => Err(self.unfitting()),
        }
    }

    /// Lists or changes the cell's access. It is carried out even if the future is dropped.
    pub async fn access(&self, command: AccessCommand) -> Result<AccessState> {
        match self.ask(Request::Access(command)).await? {
            (Reply::Access(state), ..) => Ok(*state),
            _ => Err(self.unfitting()),
        }
    }

    /// Dropping the future cancels the call.
    pub(crate) async fn call(
        &self,
        settings: Settings,
        tool: &str,
        arguments: Value,
        lines: Option<mpsc::Sender<String>>,
    ) -> Result<Outcome> {
        let (tool, progress) = (tool.to_owned(), lines.is_some());
        let (mut reader, _writer) =
            self.open(Request::Call { settings, tool, arguments, progress }).await?;
        loop {
            match (self.reply(&mut reader).await?, &lines) {
                (Reply::Outcome(outcome), _) => return Ok(outcome),
                (Reply::Progress(line), Some(lines)) => drop(lines.try_send(line)),
                _ => return Err(self.unfitting()),
            }
        }
    }

    pub(crate) async fn exec(
        &self,
        settings: Settings,
        exec: Exec,
    ) -> Result<Result<Running, CallError>> {
        let asked = exec.terminal;
        let (reply, reader, writer) = self.ask(Request::Exec { settings, exec }).await?;
        let (job, stdin, terminal) = match reply {
            Reply::Started { job, stdin, terminal } => (job, stdin, asked.filter(|_| terminal)),
            Reply::NotStarted(fault) => return Ok(Err(CallError::Fault(fault))),
            _ => return Err(self.unfitting()),
        };
        let input = if stdin { Some(self.open(Request::Input { job }).await?.1) } else { None };
        let events = Events(Either::Joined(SocketEvents(reader)));
        let controls = Controls(Either::Joined(SocketControls::new(writer, input)));
        Ok(Ok(Running { job, stdin, terminal, events, controls }))
    }

    pub(crate) async fn file(
        &self,
        settings: Settings,
        request: FileRequest,
    ) -> Result<FileAnswer> {
        match self.ask(Request::File { settings, request }).await? {
            (Reply::File(answer), ..) => Ok(answer),
            _ => Err(self.unfitting()),
        }
    }

    pub(crate) async fn run(
        &self,
        settings: Settings,
        line: &str,
        exec: Exec,
        end: &CancellationToken,
    ) -> Result<Result<Finished, CallError>> {
        let request = Request::Run { settings, line: line.to_owned(), exec };
        let (mut reader, mut writer) = self.open(request).await?;
        let reply = match end.run_until_cancelled(self.reply(&mut reader)).await {
            Some(reply) => reply,
            None => {
                let _ = writer.message(&JobCommand::End).await;
                self.reply(&mut reader).await
            }
        };
        match reply? {
            Reply::Finished(finished) => Ok(Ok(finished)),
            Reply::NotStarted(fault) => Ok(Err(CallError::Fault(fault))),
            _ => Err(self.unfitting()),
        }
    }

    pub(crate) async fn attach(
        &self,
        principal: Principal,
        job: JobId,
    ) -> Result<(Attachment, AttachInput)> {
        match self.ask(Request::Attach { principal, job }).await? {
            (Reply::Attached { terminal }, reader, writer) => Ok((
                Attachment { terminal, source: Either::Joined(SocketAttachment(reader)) },
                AttachInput(Either::Joined(SocketInput(writer))),
            )),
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
            | ErrorKind::UnexpectedEof => CellEnded(name.clone()).into(),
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
                ensure!(self.entry.is_listed(), CellEnded(name.clone()));
                connected = socket::connect(self.entry.socket()).await;
            }
            let stream = connected.map_err(failed)?;
            peer::check(&stream).with_context(|| format!("cannot trust the socket of {name}"))?;
            let (mut reader, mut writer) = wire::split(stream);
            match writer.message(&Opening { version: request.version(), request }).await {
                Err(error) if error.kind() == ErrorKind::InvalidData => bail!(error),
                // A brain that hung up may have said why.
                _ => {}
            }
            match reader.message().await.map_err(failed)? {
                Admission::Accepted => Ok((reader, writer)),
                Admission::OtherVersion(_) => bail!(OtherVersion(name.clone())),
                Admission::Declined(why) => bail!("the cell {name} refused: {why}"),
                Admission::Stopping => bail!(CellEnded(name.clone())),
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

impl KeepAlive {
    /// Waits for the cell's end. True if it was stopped, and false if its brain died.
    pub async fn ended(mut self) -> bool {
        matches!(self.reader.message().await, Ok(Reply::Stopped))
    }
}
