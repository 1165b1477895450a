//! Does what the state says comes next, until the loop is over or is stopped.

use anyhow::{Context, Result, bail};
use hotcell_session::SideCell;
use tokio_util::sync::CancellationToken;

use super::files::Files;
use super::state::{Attempt, Next};
use super::{Cells, Entry, FAILED, Journal, Settings, State, Transition};

/// Whoever shows the loop's progress to a person or a program.
pub trait Audience {
    /// Shows a transition. It is on the record, and the driver acts on it once this has returned.
    fn tell(&self, entry: &Entry, state: &State) -> impl Future<Output = Result<()>>;

    /// Shows remarks of the cells and the driver. The list may be empty.
    fn note(&self, sentences: Vec<String>) -> impl Future<Output = ()>;
}

/// Runs one loop: it records each transition, and then does what the state says comes next.
pub struct Driver<'a, A> {
    pub(super) journal: Journal,
    pub(super) cells: &'a Cells,
    pub(super) audience: &'a A,
    pub(super) stop: CancellationToken,
    /// The delivery's cell, from its first command on.
    pub(super) delivery: Option<SideCell>,
}

pub(super) const INTERRUPTED: &str = "it was interrupted";
const UNRESUMABLE: &str = "A command or an argument holds the value of a secret, which is never \
    recorded, so this loop cannot be resumed. In a command, write the secret's variable instead.";

impl<'a, A: Audience> Driver<'a, A> {
    /// Prepares to go on from the journal's state. Cancelling `stop` interrupts the loop.
    pub fn new(
        journal: Journal,
        cells: &'a Cells,
        audience: &'a A,
        stop: CancellationToken,
    ) -> Self {
        Self { journal, cells, audience, stop, delivery: None }
    }

    /// Gives the state after the last transition.
    pub fn state(&self) -> &State {
        self.journal.state()
    }

    /// Works until the loop is over or is stopped, and returns the exit status. Unless the state
    /// then has a status too, the loop can be resumed.
    pub async fn run(&mut self, settings: Settings) -> Result<u8> {
        self.audience.note(self.cells.worker().notes.clone()).await;
        // First, so that the record knows which values are secret.
        self.files().await?;
        let run = self.cells.own().recorder().run_id().to_owned();
        let outcome = match self.state().count {
            0 => self.drive(Transition::Started { run, settings: Box::new(settings) }).await,
            _ => self.drive(Transition::Resumed { run }).await,
        };
        if let Some(cell) = self.delivery.take() {
            self.dismiss(&cell).await;
            self.cells.clear_delivery();
        }
        if self.state().count > 0 && self.state().status.is_none() {
            let why = match &outcome {
                Ok(_) => "the delivery failed".to_owned(),
                Err(_) if self.stop.is_cancelled() => INTERRUPTED.to_owned(),
                Err(error) => format!("{error:#}").lines().take(1).collect(),
            };
            // If the record is what failed, the loop resumes as it would after a crash.
            let _ = self.record(Transition::Stopped { why }).await;
        }
        outcome
    }

    async fn drive(&mut self, first: Transition) -> Result<u8> {
        self.record(first).await?;
        loop {
            if self.stop.is_cancelled() {
                bail!(INTERRUPTED);
            }
            self.notice_edits().await?;
            match self.state().next() {
                Next::Start(task) => {
                    let checkpoint =
                        self.files().await?.mark(Some(format!("before {task}"))).await?;
                    self.record(Transition::TaskStarted { task, checkpoint }).await?;
                }
                Next::Step(step) => self.step(step).await?,
                Next::Complete => {
                    let (task, attempt) = self.active()?;
                    self.files().await?.sync(attempt.checkpoint, attempt.latest).await?;
                    self.record(Transition::TaskDone { task }).await?;
                }
                Next::Fail(why) => {
                    let (task, Attempt { checkpoint, latest: attempt, .. }) = self.active()?;
                    self.record(Transition::RollingBack { task, why, checkpoint, attempt }).await?;
                }
                Next::RollBack => {
                    let ((task, attempt), files) = (self.active()?, self.files().await?);
                    let notes = files.roll_back(&attempt).await?;
                    let checkpoint = files.mark(None).await?;
                    self.record(Transition::TaskFailed { task, checkpoint, notes }).await?;
                }
                Next::Skip { task, why } => {
                    self.record(Transition::TaskSkipped { task, why }).await?
                }
                Next::Halt => return Ok(FAILED),
                Next::Finish { status, why } => {
                    self.record(Transition::Finished { status, why }).await?;
                    return Ok(status);
                }
            }
        }
    }

    /// Between steps nothing of the attempt writes. What changed then, or since a crash, may be a
    /// person's, and no rollback takes it.
    async fn notice_edits(&mut self) -> Result<()> {
        let Some(from) = self.state().attempt.as_ref().map(|it| it.latest) else { return Ok(()) };
        let files = self.files().await?;
        let to = files.mark(None).await?;
        if to != from && !files.changed(from, to).await?.is_empty() {
            self.record(Transition::Edited { from, to }).await?;
        }
        Ok(())
    }

    pub(super) async fn record(&mut self, transition: Transition) -> Result<()> {
        let redacted = self.has_secret(&transition).await?;
        let entry = self.journal.record(transition, redacted).await?;
        self.audience.note(redacted.then(|| UNRESUMABLE.to_owned()).into_iter().collect()).await;
        self.audience.note(self.cells.session().take_notes().await).await;
        self.audience.tell(&entry, self.journal.state()).await
    }

    /// Whether it has a command that will not be the same on the record.
    async fn has_secret(&self, transition: &Transition) -> Result<bool> {
        let commands = transition.commands();
        if commands.is_empty() {
            return Ok(false);
        }
        let asking = self.cells.own().has_secret_in(&commands);
        self.stop.run_until_cancelled(asking).await.context(INTERRUPTED)?
    }

    /// Through the agent's cell, which is started if need be.
    pub(super) async fn files(&self) -> Result<Files> {
        let cell = self.stop.run_until_cancelled(self.cells.own().checkpoints()).await;
        cell.context(INTERRUPTED)?.map(Files)
    }

    pub(super) async fn dismiss(&self, cell: &SideCell) {
        self.audience.note(cell.close().await.notes).await;
    }

    pub(super) fn active(&self) -> Result<(String, Attempt)> {
        let task = self.state().task().map(|task| task.id.clone());
        task.zip(self.state().attempt.clone()).context("no task is active")
    }
}
