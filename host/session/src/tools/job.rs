use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use hotcell_cell::jobs::{Job, Owner, Pattern, Stream};
use hotcell_protocol::message::WindowSize;
use hotcell_text::escaped_path;
use schemars::JsonSchema;
use serde::Deserialize;

use super::call::Call;
use super::definition::Tool;
use super::job_report::{self, DEFAULT_TIMEOUT_MS, DEFAULT_WAIT_MS, deadline, wait};
use super::{Effect, Outcome};

/// How long `write` waits unless told, so that a quick answer comes in the same call.
const ANSWER_MS: u64 = 250;

#[derive(Deserialize, JsonSchema)]
pub struct JobTool {
    action: Action,
    job: Option<u64>,
    /// read: page through this stream
    stream: Option<StreamName>,
    /// read: from this byte
    offset: Option<u64>,
    /// wait, write: until this regex is printed
    pattern: Option<String>,
    /// wait: until this TCP port listens
    port: Option<u64>,
    /// Default 30 s
    wait_ms: Option<u64>,
    /// write: sent as is; end a line with \n
    input: Option<String>,
    /// write: then end the input
    #[serde(default)]
    eof: bool,
    rows: Option<u64>,
    cols: Option<u64>,
    /// renew: from now; 0 for none
    timeout_ms: Option<u64>,
    max_output: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    List,
    Read,
    Wait,
    Write,
    Resize,
    Renew,
    Kill,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum StreamName {
    Stdout,
    Stderr,
}

/// What a call waits for.
enum Goal {
    Exit,
    Pattern(Pattern),
    Port(u16),
}

impl Tool for JobTool {
    const NAME: &str = "job";
    const DESCRIPTION: &str = "Follow commands that exec started: list them, read new output, \
        wait (for the exit, a pattern or a port), write input, resize a terminal, renew a \
        timeout, or kill one with all it started.";
    const EFFECT: Effect = Effect::Runs;

    async fn run(self, call: &Call) -> Result<Outcome> {
        let room = call.room(self.max_output);
        match self.action {
            Action::List => {
                let mut jobs = call.jobs.list();
                jobs.retain(|job| is_in_scope(call, &job.owner));
                Ok(job_report::list(&jobs))
            }
            // What is new in another role's job stays new for its owner.
            Action::Read
                if self.stream.is_some()
                    || self.offset.is_some()
                    || !call.rights.may_handle(&*self.visible_job(call)?) =>
            {
                let stream = match self.stream {
                    Some(StreamName::Stderr) => Stream::Stderr,
                    Some(StreamName::Stdout) | None => Stream::Stdout,
                };
                Ok(job_report::page(
                    &*self.visible_job(call)?,
                    stream,
                    self.offset.unwrap_or(0),
                    room,
                ))
            }
            Action::Read => self.follow(call, &*self.job(call)?, self.goal()?, 0).await,
            Action::Wait => {
                self.follow(call, &*self.job(call)?, self.goal()?, DEFAULT_WAIT_MS).await
            }
            Action::Write => {
                let (job, goal) = (self.job(call)?, self.goal()?);
                ensure!(self.input.is_some() || self.eof, "`write` needs `input` or `eof`");
                if self.input.is_some() {
                    call.rights.check_input()?;
                }
                job.write(self.input.clone().unwrap_or_default().into_bytes(), self.eof)?;
                self.follow(call, &job, goal, ANSWER_MS).await
            }
            Action::Resize => {
                let job = self.job(call)?;
                let (rows, cols) = (small("rows", self.rows)?, small("cols", self.cols)?);
                job.resize(WindowSize { rows, cols })?;
                Ok(job_report::news(&job, room))
            }
            Action::Renew => {
                let job = self.job(call)?;
                job.renew(deadline(self.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS)))?;
                Ok(job_report::news(&job, room))
            }
            Action::Kill => {
                let job = self.job(call)?;
                job.kill();
                wait(call, &job, DEFAULT_WAIT_MS, job.ended()).await;
                Ok(job_report::killed(&job, room))
            }
        }
    }
}

impl JobTool {
    fn visible_job(&self, call: &Call) -> Result<Arc<Job>> {
        let id = self.job.context("`job` is missing\nThe action `list` shows the jobs.")?;
        let job = call.jobs.get(id)?;
        match &job.owner().scope {
            Some(scope) if !is_in_scope(call, job.owner()) => bail!(
                "job {id} belongs to another scope, {}\nThe action `list` shows this one's jobs.",
                escaped_path(scope)
            ),
            _ => Ok(job),
        }
    }

    fn job(&self, call: &Call) -> Result<Arc<Job>> {
        let job = self.visible_job(call)?;
        call.rights.check_may_handle(&job)?;
        Ok(job)
    }

    fn goal(&self) -> Result<Goal> {
        Ok(match (&self.pattern, self.port) {
            (Some(_), Some(_)) => bail!("give `pattern` or `port`, not both"),
            (Some(pattern), None) => Goal::Pattern(Pattern::new(pattern)?),
            (None, Some(_)) => Goal::Port(small("port", self.port)?),
            (None, None) => Goal::Exit,
        })
    }

    /// Waits for `goal` and reports what is new. `exit_ms` is the default wait for a mere exit.
    async fn follow(&self, call: &Call, job: &Job, goal: Goal, exit_ms: u64) -> Result<Outcome> {
        let wait_ms = self.wait_ms.unwrap_or(DEFAULT_WAIT_MS);
        let matched = match goal {
            Goal::Exit => {
                wait(call, job, self.wait_ms.unwrap_or(exit_ms), job.result()).await;
                return Ok(job_report::news(job, call.room(self.max_output)));
            }
            Goal::Pattern(pattern) => wait(call, job, wait_ms, job.printed(&pattern)).await,
            Goal::Port(port) => {
                wait(call, job, wait_ms, listens(call, job, port)).await.transpose()?
            }
        };
        let matched = matched.unwrap_or(false);
        let mut outcome = job_report::news(job, call.room(self.max_output));
        outcome.set("matched", matched);
        outcome.say(match (self.port, matched) {
            (Some(_), true) => "[the port listens]",
            (Some(_), false) => "[the port does not listen]",
            (None, true) => "[the pattern was printed]",
            (None, false) => "[the pattern was not printed]",
        });
        Ok(outcome)
    }
}

/// The jobs of hooks and of people are in every scope.
fn is_in_scope(call: &Call, owner: &Owner) -> bool {
    call.cwd == call.cell.places().workspace
        || owner.scope.as_ref().is_none_or(|scope| scope.starts_with(&call.cwd))
}

/// False if the job ends first.
async fn listens(call: &Call, job: &Job, port: u16) -> Result<bool> {
    tokio::select! {
        biased;
        () = job.ended() => Ok(false),
        listening = call.cell.await_port(port) => Ok(listening.map(|()| true)?),
    }
}

fn small(name: &str, number: Option<u64>) -> Result<u16> {
    let number = number.and_then(|number| u16::try_from(number).ok()).filter(|&number| number > 0);
    number.with_context(|| format!("`{name}` must be a number from 1 to 65535"))
}
