use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::{Result, anyhow, ensure};
use hotcell_cell::CallError;
use hotcell_protocol::message::{FaultKind, Program, Terminal, WindowSize};
use schemars::JsonSchema;
use serde::Deserialize;

use super::arguments::quoted;
use super::call::Call;
use super::definition::Tool;
use super::job_report::{self, DEFAULT_TIMEOUT_MS, DEFAULT_WAIT_MS, deadline, wait};
use super::{Effect, Outcome};
use crate::command::KillOnDrop;
use crate::rights::KeptJob;

/// Linux passes no argument or variable of this size. hotcell holds all of them together to it.
const TOO_LONG: usize = 128 << 10;

const TERMINAL: Terminal =
    Terminal { size: WindowSize { rows: 40, cols: 120 }, stdin: true, stdout: true, stderr: true };

#[derive(Deserialize, JsonSchema)]
pub struct Exec {
    command: String,
    cwd: Option<String>,
    env: Option<BTreeMap<String, String>>,
    /// The whole input
    stdin: Option<String>,
    /// Give it a terminal, for a REPL or a prompt
    #[serde(default)]
    tty: bool,
    /// Leave input open, and wait only for a given wait_ms
    #[serde(default)]
    background: bool,
    /// Kill it and all it started after this long. Default 30 min; none in the background
    timeout_ms: Option<u64>,
    /// Return `running` after this long. Default 30 s; 0 in the background
    wait_ms: Option<u64>,
    /// Bytes of head and tail
    max_output: Option<u64>,
}

impl Tool for Exec {
    const NAME: &str = "exec";
    const DESCRIPTION: &str = "Run a bash command in the sandbox. Each call is a new shell. One \
        that outlasts wait_ms goes on as a job: follow it with the job tool.";
    const EFFECT: Effect = Effect::Runs;

    async fn run(self, call: &Call) -> Result<Outcome> {
        let (exec, input) = (self.to_exec(call)?, self.stdin.map(String::into_bytes));
        let kept = KeptJob { line: &self.command, exec, input, scope: Some(call.cwd.clone()) };
        let started = call.rights.start(&call.cell, &call.jobs, &call.cwd, kept).await?;
        let job = started.map_err(explain)?;
        // If the call is cancelled, the caller never learns the job's id.
        let unclaimed = KillOnDrop::new(&job);
        let wait_ms = self.wait_ms.unwrap_or(if self.background { 0 } else { DEFAULT_WAIT_MS });
        wait(call, &job, wait_ms, job.result()).await;
        call.cell.detach(job.id(), self.background);
        unclaimed.disarm();
        let mut outcome = job_report::news(&job, call.room(self.max_output));
        // A command tells of a refused write only in its own output, in the C library's words.
        if outcome.text.contains("Read-only file system") {
            outcome.add_notes(call.rights.read_only_note());
        }
        Ok(outcome)
    }
}

impl Exec {
    fn to_exec(&self, call: &Call) -> Result<crate::Exec> {
        ensure!(!self.command.contains('\0'), "`command` cannot hold a NUL character");
        let variables = self.env.iter().flatten().map(|(name, value)| name.len() + value.len() + 2);
        ensure!(
            self.command.len() + variables.sum::<usize>() < TOO_LONG,
            "`command` and `env` must be under 128 KiB together\n\
             Pass long text as `stdin`, or put it in a file."
        );
        let default_ms = if self.background { 0 } else { DEFAULT_TIMEOUT_MS };
        Ok(crate::Exec {
            cwd: self.cwd.as_ref().map(|cwd| call.path(cwd)).transpose()?.map(Into::into),
            env: self.variables()?,
            plain_output: true,
            stdin: self.background,
            terminal: self.tty.then_some(TERMINAL),
            deadline: deadline(self.timeout_ms.unwrap_or(default_ms)),
            deadline_outlives_command: self.timeout_ms.is_some(),
            foreground: !self.background,
            ..crate::Exec::new(Program::Shell(self.command.clone().into_bytes()))
        })
    }

    fn variables(&self) -> Result<Vec<(OsString, OsString)>> {
        let checked = self.env.iter().flatten().map(|(name, value)| {
            let valid = !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
            ensure!(valid, "{} in `env` cannot be a variable", quoted(name));
            Ok((name.into(), value.into()))
        });
        checked.collect()
    }
}

fn explain(error: CallError) -> anyhow::Error {
    match &error {
        CallError::Fault(fault) if fault.kind == FaultKind::TooLarge => {
            anyhow!("{error}\nThe job tool can `list` the jobs and `kill` some.")
        }
        _ => error.into(),
    }
}
