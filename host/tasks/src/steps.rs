//! One step: its commands in their cell, and what they came to.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use hotcell_agents::Launch;
use hotcell_cell::jobs::Job;
use hotcell_cell::{CallError, Cell, Command, Status, jobs};
use hotcell_policy::{Backend, format_duration};
use hotcell_protocol::message::{FaultKind, Program};
use tokio::time::{Instant, sleep};

use super::driver::INTERRUPTED;
use super::files::Files;
use super::prompts::prompt;
use super::{Audience, Driver, Step, Transition, Verdict, reply, shortened};

/// How much of a command's output is read: its start and its end.
const LONGEST_OUTPUT: usize = 512 << 10;
/// How much of a reason, or of that output, is recorded and passed on.
const LONGEST_REASON: usize = 6 << 10;
/// A crash forgets at most this part of the run's time.
const CLOCK_PARTS: u64 = 120;
/// How often a step's changes are checkpointed, at most and at least.
const PULSE_MS: (u64, u64) = (250, 5000);

/// What a command came to.
struct Ran {
    /// How it failed, if it did.
    failure: Option<String>,
    stdout: String,
    stderr: String,
}

/// A step that is under way.
struct Turn {
    step: Step,
    deadline: Instant,
    /// Which budget the deadline is from.
    limit: String,
}

impl Ran {
    fn printed(&self) -> String {
        [self.stdout.trim_end(), self.stderr.trim_end()].join("\n").trim_matches('\n').to_owned()
    }

    fn complaint(&self, subject: &str) -> Option<String> {
        let how = self.failure.as_ref()?;
        Some(format!("{subject} {how}\n{}", self.printed()).trim_end().to_owned())
    }
}

impl<A: Audience> Driver<'_, A> {
    pub(super) async fn step(&mut self, step: Step) -> Result<()> {
        let task = self.state().task().map(|task| task.id.clone());
        self.record(Transition::StepStarted { task: task.clone(), step }).await?;
        let turn = self.turn(step);
        let (result, text, checkpoint) = if step == Step::Deliver {
            let (result, text) = self.deliver(&turn).await?;
            (result, text, None)
        } else if step.writes() {
            let mut files = self.files().await?;
            let complaint = self.work(&mut files, &turn).await;
            let checkpoint = files.mark(None).await;
            // So that a resume can tell this step's changes from a person's.
            if let (Err(_), Ok(id)) = (&complaint, &checkpoint) {
                self.record(Transition::Progress { checkpoint: Some(*id) }).await?;
            }
            let complaint = complaint?;
            let result = if complaint.is_some() { Verdict::Failed } else { Verdict::Passed };
            (result, complaint.unwrap_or_default(), Some(checkpoint?))
        } else {
            let reply = self.ask(&turn).await?;
            let judged =
                |(passes, why)| (if passes { Verdict::Passed } else { Verdict::Failed }, why);
            let answer = match (step, reply) {
                (_, Err(error)) => Err(error),
                (Step::Split, Ok(reply)) => {
                    match reply::tasks(&reply, self.state().settings.budgets.tasks) {
                        Ok(tasks) => return self.record(Transition::Split { tasks }).await,
                        Err(error) => Err(error),
                    }
                }
                (Step::Plan, Ok(reply)) => reply::plan(&reply).map(|plan| (Verdict::Passed, plan)),
                (_, Ok(reply)) => reply::judgement(&reply).map(judged),
            };
            let (result, text) =
                answer.unwrap_or_else(|why| (Verdict::Unusable, format!("{why:#}")));
            (result, text, None)
        };
        let text = match (step, result) {
            (Step::Plan, Verdict::Passed) => text,
            _ => shortened(&self.cells.workbench().recorder().redacted(&text), LONGEST_REASON),
        };
        self.record(Transition::StepEnded { task, step, result, text, checkpoint }).await
    }

    fn turn(&self, step: Step) -> Turn {
        let budgets = self.state().settings.budgets;
        let left_ms = budgets.run_ms.saturating_sub(self.journal.used_ms());
        // Work that is all done is delivered, however late.
        let (time_ms, whose, whole_ms) = match left_ms < budgets.step_ms && step != Step::Deliver {
            true => (left_ms, "run", budgets.run_ms),
            false => (budgets.step_ms, "step", budgets.step_ms),
        };
        let limit = format!("the {whose}'s {}", format_duration(Duration::from_millis(whole_ms)));
        Turn { step, deadline: Instant::now() + Duration::from_millis(time_ms), limit }
    }

    /// Executes or verifies, and gives what went wrong.
    async fn work(&mut self, files: &mut Files, turn: &Turn) -> Result<Option<String>> {
        if turn.step == Step::Execute {
            let cells = self.cells;
            let ran = self.agent(&files.0, cells.worker(), turn, None).await?;
            return Ok(ran.complaint("the agent"));
        }
        for line in self.state().task().map(|task| task.verify.clone()).unwrap_or_default() {
            // A container starts afresh if the command before made a private or protected path.
            *files = self.files().await?;
            let ran = self.command(&files.0, &line, shell(&files.0, &line), turn).await?;
            if let Some(complaint) = ran.complaint(&format!("`{line}`")) {
                return Ok(Some(complaint));
            }
        }
        Ok(None)
    }

    /// Gives the agent's reply, or why there is none.
    async fn ask(&mut self, turn: &Turn) -> Result<Result<String>> {
        let patch = match turn.step {
            Step::Review | Step::Validate => {
                Some(self.files().await?.patch(&self.active()?.1).await?)
            }
            _ => None,
        };
        let reader = self.stop.run_until_cancelled(self.cells.reader()).await;
        let (cell, launch) = reader.context(INTERRUPTED)??;
        // Those of a start were told for the agent's own cell.
        cell.take_notes();
        let ran = self.agent(&cell, &launch, turn, patch.as_deref()).await;
        self.dismiss(&cell).await;
        ran.map(|ran| ran.complaint("the agent").map_or(Ok(ran.stdout), |why| Err(anyhow!(why))))
    }

    async fn deliver(&mut self, turn: &Turn) -> Result<(Verdict, String)> {
        let line = self.state().next_delivery().context("nothing is left to deliver")?.clone();
        let cell = self.delivery_cell().await?;
        let mut command = shell(&cell, &line);
        if cell.policy().backend == Backend::Native {
            // The agent may have left a `git` of its own in a folder of the workspace that is on it.
            command.env.push(("PATH".into(), cell.places().host_path()));
        }
        let ran = self.command(&cell, &line, command, turn).await?;
        Ok(match ran.complaint(&format!("`{line}`")) {
            Some(complaint) => (Verdict::Failed, complaint),
            None => (Verdict::Passed, ran.printed()),
        })
    }

    /// As the agent's, it starts afresh when it must, and keeps its home.
    async fn delivery_cell(&mut self) -> Result<Arc<Cell>> {
        if let Some(cell) = self.delivery.clone() {
            cell.before_call();
            if cell.lost().is_none() {
                return Ok(cell);
            }
            self.dismiss(&cell).await;
        } else {
            // Nothing that the agent could reach runs beside the token.
            let closed = self.cells.workbench().close("the loop is delivering").await;
            self.audience.note(closed.notes).await;
            self.cells.clear_delivery();
        }
        let cell = self.stop.run_until_cancelled(self.cells.delivery()).await;
        Ok(Arc::clone(self.delivery.insert(cell.context(INTERRUPTED)??)))
    }

    async fn agent(
        &mut self,
        cell: &Arc<Cell>,
        launch: &Launch,
        turn: &Turn,
        patch: Option<&str>,
    ) -> Result<Ran> {
        let (state, step) = (self.state(), turn.step.name());
        let arguments: Vec<_> = state.settings.arguments.iter().map(OsString::from).collect();
        let argv = launch.headless_argv(&arguments, &prompt(state, turn.step, patch))?;
        let program = Program::Argv(argv.into_iter().map(OsString::into_vec).collect());
        let mut command = Command::new(program, cell.places().workspace.clone());
        command.foreground = false;
        let task = state.task().map_or("", |task| &task.id);
        command.env =
            vec![("HOTCELL_STEP".into(), step.into()), ("HOTCELL_TASK".into(), task.into())];
        let name = format!("{}: {step} {task}", launch.agent.name);
        let ran = self.command(cell, name.trim_end(), command, turn).await;
        ran.map_err(|error| match error.downcast_ref() {
            Some(CallError::Fault(fault)) if fault.kind == FaultKind::NotFound => {
                anyhow!(hotcell_agents::missing(&launch.agent, &launch.policy))
            }
            _ => error,
        })
    }

    /// Returns once every process of it is gone.
    async fn command(
        &mut self,
        cell: &Arc<Cell>,
        name: &str,
        mut command: Command,
        turn: &Turn,
    ) -> Result<Ran> {
        // Rounded up, so that the budget has run out when the deadline has.
        command.deadline = Some(turn.deadline - Instant::now() + Duration::from_millis(2));
        let job = self.cells.workbench().jobs().start(cell, name, command).await?;
        let attended = self.attend(cell, &job, turn).await;
        job.kill();
        job.ended().await;
        attended?;
        let (summary, mut notes) = (job.summary(), job.take_notes());
        let failure = match (summary.state, summary.status, summary.ending) {
            (.., Some(Err(why))) => bail!("the cell was lost: {why}"),
            (.., Some(Ok(ending))) if !ending.gone => bail!("a process of the step outlasted KILL"),
            (jobs::State::TimedOut, ..) => Some(format!("ran over {}", turn.limit)),
            (jobs::State::Exited, Some(Status::Code(0)), _) => None,
            (_, Some(Status::Code(code)), _) => Some(format!("exited with {code}")),
            (_, Some(Status::Signal(signal)), _) => Some(format!("was ended by signal {signal}")),
            (_, None, _) => Some("was killed".to_owned()),
        };
        let output = job.take_output(LONGEST_OUTPUT, |_, _| "they are not kept".to_owned());
        let [stdout, mut stderr] = output.map(|excerpt| excerpt.text);
        notes.dedup();
        if failure.is_some() {
            stderr.extend(notes.drain(..).map(|note| format!("\n{note}")));
        }
        self.audience.note(notes).await;
        Ok(Ran { failure, stdout, stderr })
    }

    /// Waits for the command, and meanwhile records what a crash would otherwise forget.
    async fn attend(&mut self, cell: &Arc<Cell>, job: &Job, turn: &Turn) -> Result<()> {
        let part_ms = self.state().settings.budgets.run_ms / CLOCK_PARTS;
        loop {
            tokio::select! {
                biased;
                () = self.stop.cancelled() => bail!(INTERRUPTED),
                () = job.result() => return Ok(()),
                () = sleep(Duration::from_millis(part_ms.clamp(PULSE_MS.0, PULSE_MS.1))) => {}
            }
            let mut checkpoint = None;
            if turn.step.writes() {
                // One that cannot be had is missed at the step's end, which says why.
                checkpoint = Files(Arc::clone(cell)).mark(None).await.ok();
                checkpoint.take_if(|id| self.state().span.is_some_and(|(_, last)| last == *id));
            }
            if checkpoint.is_some() || self.journal.used_ms() >= self.state().used_ms + part_ms {
                self.record(Transition::Progress { checkpoint }).await?;
            }
            self.audience.note(self.cells.workbench().take_notes()).await;
        }
    }
}

fn shell(cell: &Cell, line: &str) -> Command {
    Command::new(Program::Shell(line.into()), cell.places().workspace.clone())
}
