//! One step: its commands in their cell, and what they came to.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use hotcell_agents::Launch;
use hotcell_cell::{CallError, Status, jobs};
use hotcell_policy::format_duration;
use hotcell_protocol::message::{FaultKind, Program};
use hotcell_session::{Exec, Finished, Session};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::cells::session_settings;
use super::driver::INTERRUPTED;
use super::files::Files;
use super::prompts::prompt;
use super::{Audience, Driver, Step, Transition, Verdict, reply, shortened};

/// How much of a reason, or of a command's output, is recorded and passed on.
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
            _ => shortened(&self.cells.own().recorder().redacted(&text), LONGEST_REASON),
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
        let (cells, session) = (self.cells, self.cells.session());
        if turn.step == Step::Execute {
            let ran = self.agent(&session, Some(files), cells.worker(), turn, None).await?;
            return Ok(ran.complaint("the agent"));
        }
        for line in self.state().task().map(|task| task.verify.clone()).unwrap_or_default() {
            // A container starts afresh if the command before made a private or protected path.
            *files = self.files().await?;
            let ran = self.command(&session, Some(files), &line, shell(&line), turn).await?;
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
        let (cell, launch) = self.cells.reader()?;
        let session = cell.session(session_settings());
        let asking = async {
            self.start(&session).await?;
            // Those of a start were told for the agent's own cell.
            session.take_notes().await;
            self.agent(&session, None, &launch, turn, patch.as_deref()).await
        };
        let ran = asking.await;
        self.dismiss(&cell).await;
        ran.map(|ran| ran.complaint("the agent").map_or(Ok(ran.stdout), |why| Err(anyhow!(why))))
    }

    async fn deliver(&mut self, turn: &Turn) -> Result<(Verdict, String)> {
        let line = self.state().next_delivery().context("nothing is left to deliver")?.clone();
        let (session, mut command) = (self.delivery_session().await?, shell(&line));
        // The policy files may have changed since the loop began, so the cell itself is asked.
        let cell = self.delivery.as_ref().context("the delivery has no cell")?;
        if cell.features().await?.has_host_programs() {
            // The agent may have left a `git` of its own in a folder of the workspace that is on it.
            command.env.push(("PATH".into(), self.cells.places().host_path()));
        }
        let ran = self.command(&session, None, &line, command, turn).await?;
        Ok(match ran.complaint(&format!("`{line}`")) {
            Some(complaint) => (Verdict::Failed, complaint),
            None => (Verdict::Passed, ran.printed()),
        })
    }

    async fn delivery_session(&mut self) -> Result<Session> {
        if self.delivery.is_none() {
            // Nothing that the agent could reach runs beside the token.
            let closed = self.cells.own().stop("the loop is delivering").await;
            self.audience.note(closed.notes).await;
            self.cells.clear_delivery();
        }
        let cell = self.delivery.get_or_insert_with(|| self.cells.delivery());
        let session = cell.session(session_settings());
        self.start(&session).await.map(|()| session)
    }

    async fn start(&self, session: &Session) -> Result<()> {
        self.stop.run_until_cancelled(session.start()).await.context(INTERRUPTED)?
    }

    async fn agent(
        &mut self,
        session: &Session,
        files: Option<&Files>,
        launch: &Launch,
        turn: &Turn,
        patch: Option<&str>,
    ) -> Result<Ran> {
        let (state, step) = (self.state(), turn.step.name());
        let arguments: Vec<_> = state.settings.arguments.iter().map(OsString::from).collect();
        let argv = launch.headless_argv(&arguments, &prompt(state, turn.step, patch))?;
        let program = Program::Argv(argv.into_iter().map(OsString::into_vec).collect());
        let mut command = Exec { foreground: false, ..Exec::new(program) };
        let task = state.task().map_or("", |task| &task.id);
        command.env =
            vec![("HOTCELL_STEP".into(), step.into()), ("HOTCELL_TASK".into(), task.into())];
        let name = format!("{}: {step} {task}", launch.agent.name);
        let ran = self.command(session, files, name.trim_end(), command, turn).await;
        ran.map_err(|error| match error.downcast_ref() {
            Some(CallError::Fault(fault)) if fault.kind == FaultKind::NotFound => {
                anyhow!(launch.missing())
            }
            _ => error,
        })
    }

    /// Returns once every process of it is gone.
    async fn command(
        &mut self,
        session: &Session,
        files: Option<&Files>,
        name: &str,
        mut command: Exec,
        turn: &Turn,
    ) -> Result<Ran> {
        // Rounded up, so that the budget has run out when the deadline has.
        command.deadline = Some(turn.deadline - Instant::now() + Duration::from_millis(2));
        // Either side ends the other: the command by its end, and the watch by its failure.
        let end = CancellationToken::new();
        let running = async {
            let _ended = end.clone().drop_guard();
            session.run(name, command, &end).await
        };
        let watching = async {
            let _failed = end.clone().drop_guard();
            self.watch(files, &end).await
        };
        let (ran, watched) = tokio::join!(running, watching);
        let Finished { state, status, gone, stdout, mut stderr, mut notes } = ran??;
        watched?;
        let failure = match (state, status, gone) {
            (.., Err(why)) => bail!("the cell was lost: {why}"),
            (.., Ok(false)) => bail!("a process of the step outlasted KILL"),
            (jobs::State::TimedOut, ..) => Some(format!("ran over {}", turn.limit)),
            (jobs::State::Exited, Some(Status::Code(0)), _) => None,
            (_, Some(Status::Code(code)), _) => Some(format!("exited with {code}")),
            (_, Some(Status::Signal(signal)), _) => Some(format!("was ended by signal {signal}")),
            (_, None, _) => Some("was killed".to_owned()),
        };
        notes.dedup();
        if failure.is_some() {
            stderr.extend(notes.drain(..).map(|note| format!("\n{note}")));
        }
        self.audience.note(notes).await;
        Ok(Ran { failure, stdout, stderr })
    }

    /// Until `ended`, records what a crash would otherwise forget: the time, and the changes to
    /// `files` of a step that writes.
    async fn watch(&mut self, files: Option<&Files>, ended: &CancellationToken) -> Result<()> {
        let part_ms = self.state().settings.budgets.run_ms / CLOCK_PARTS;
        loop {
            tokio::select! {
                biased;
                () = self.stop.cancelled() => bail!(INTERRUPTED),
                () = ended.cancelled() => return Ok(()),
                () = sleep(Duration::from_millis(part_ms.clamp(PULSE_MS.0, PULSE_MS.1))) => {}
            }
            let mut checkpoint = None;
            if let Some(files) = files {
                // One that cannot be had is missed at the step's end, which says why.
                checkpoint = files.mark(None).await.ok();
                checkpoint.take_if(|id| self.state().span.is_some_and(|(_, last)| last == *id));
            }
            if checkpoint.is_some() || self.journal.used_ms() >= self.state().used_ms + part_ms {
                self.record(Transition::Progress { checkpoint }).await?;
            }
            self.audience.note(self.cells.session().take_notes().await).await;
        }
    }
}

fn shell(line: &str) -> Exec {
    Exec::new(Program::Shell(line.into()))
}
