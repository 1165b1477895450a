use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::{Result, anyhow, ensure};
use hotcell_cell::jobs::{Job, Owner};
use hotcell_cell::{CallError, Command};
use hotcell_protocol::message::{FaultKind, Program, Terminal, WindowSize};
use schemars::JsonSchema;
use serde::Deserialize;

use super::arguments::quoted;
use super::definition::Tool;
use super::job_report::{self, DEFAULT_TIMEOUT_MS, DEFAULT_WAIT_MS, deadline, wait};
use super::session::Call;
use super::{Effect, Outcome};

/// So that no pager holds a call, and output arrives as it is printed and reads well as text.
const ALWAYS: [(&str, &str); 5] = [
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("TERM", "dumb"),
    ("PYTHONUNBUFFERED", "1"),
    ("PYTHON_BASIC_REPL", "1"),
];
/// Without a terminal nobody could answer a question or close an editor.
const UNATTENDED: [(&str, &str); 2] = [("GIT_TERMINAL_PROMPT", "0"), ("GIT_EDITOR", "true")];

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
    /// Return at once, with input left open
    #[serde(default)]
    background: bool,
    /// Kill it and all it started after this long. Default 30 min; none in the background
    timeout_ms: Option<u64>,
    /// Return `running` after this long. Default 30 s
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
        let command = self.to_command(call)?;
        let job = call.jobs().start(&call.cell, &self.command, command).await.map_err(explain)?;
        job.claim(Owner {
            scope: call.cwd.clone(),
            role: call.role.as_ref().map(|it| it.name.clone()),
        });
        let mut unclaimed = Unclaimed(Some(&job));
        if let Some(stdin) = self.stdin {
            job.write(stdin.into_bytes(), !self.tty)?;
        }
        let wait_ms = self.wait_ms.unwrap_or(if self.background { 0 } else { DEFAULT_WAIT_MS });
        wait(call, &job, wait_ms, job.result()).await;
        call.cell.detach(job.id(), self.background).await;
        unclaimed.0 = None;
        let mut outcome = job_report::news(&job, call.room(self.max_output));
        if outcome.text.contains("Read-only file system") {
            outcome.add_notes(call.read_only_note());
        }
        Ok(outcome)
    }
}

impl Exec {
    fn to_command(&self, call: &Call) -> Result<Command> {
        ensure!(!self.command.contains('\0'), "`command` cannot hold a NUL character");
        let variables = self.env.iter().flatten().map(|(name, value)| name.len() + value.len() + 2);
        ensure!(
            self.command.len() + variables.sum::<usize>() < TOO_LONG,
            "`command` and `env` must be under 128 KiB together\n\
             Pass long text as `stdin`, or put it in a file."
        );
        let cwd = self.cwd.as_ref().map_or_else(|| Ok(call.cwd.clone()), |cwd| call.path(cwd))?;
        let mut command = Command::new(Program::Shell(self.command.clone().into_bytes()), cwd);
        command.env = self.variables()?;
        command.stdin = self.stdin.is_some() || self.background || self.tty;
        command.foreground = !self.background;
        command.terminal = self.tty.then_some(TERMINAL);
        let default = if self.background { 0 } else { DEFAULT_TIMEOUT_MS };
        command.deadline = deadline(self.timeout_ms.unwrap_or(default));
        command.deadline_outlives_command = self.timeout_ms.is_some();
        if let Some(role) = &call.role {
            role.check_program(&command.program).map_err(|why| call.refused(why))?;
            if self.env.iter().flatten().next().is_some() {
                role.check_steering("variables").map_err(|why| call.refused(why))?;
            }
            if self.stdin.as_ref().is_some_and(|input| !input.is_empty()) {
                role.check_steering("input").map_err(|why| call.refused(why))?;
            }
            command.read_only = role.read_only;
            command.stdin &= !role.filters() || self.stdin.is_some() || self.tty;
        }
        Ok(command)
    }

    fn variables(&self) -> Result<Vec<(OsString, OsString)>> {
        let mut variables = BTreeMap::from(ALWAYS);
        if !self.tty {
            variables.extend(UNATTENDED);
        }
        for (name, value) in self.env.iter().flatten() {
            let valid = !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
            ensure!(valid, "{} in `env` cannot be a variable", quoted(name));
            variables.insert(name, value);
        }
        Ok(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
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

/// Ends a job if its call is cancelled, because the caller never learns its id.
struct Unclaimed<'a>(Option<&'a Job>);

impl Drop for Unclaimed<'_> {
    fn drop(&mut self) {
        if let Some(job) = self.0 {
            job.kill();
        }
    }
}
