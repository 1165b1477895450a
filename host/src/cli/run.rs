//! `hotcell run`: one command in a cell of its own, behaving like the command itself.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::builder::{OsStringValueParser, TypedValueParser};
use hotcell_cell::{CallError, CheckpointMode};
use hotcell_policy::{Destination, parse_duration};
use hotcell_session::control::{Exec, Kind, Server};
use hotcell_session::tools::{Folder, Workbench};

use super::foreground::{self, Signals};
use super::options::CellOptions;
use super::{block_on, learn, output, streams, terminal};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cell: CellOptions,

    /// Take checkpoints around the command, so that `hotcell undo` can take it back
    #[arg(long)]
    checkpoint: bool,

    /// Let this one trusted command reach any public name, then offer those that it used for the policy
    #[arg(long)]
    learn: bool,

    /// Save what --learn found without asking
    #[arg(long, requires = "learn")]
    yes: bool,

    #[command(flatten)]
    command: CommandOptions,
}

// What `run` and `exec` share.
#[derive(clap::Args)]
pub struct CommandOptions {
    /// The command's working folder [default: the current one, if it is in the workspace]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,

    /// Work under this role of the policy, such as reviewer
    #[arg(long, value_name = "NAME")]
    role: Option<String>,

    /// End the command after this long, such as 30s or 5m, with status 124
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,

    /// Set a variable for the command
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(variable))]
    env: Vec<(OsString, OsString)>,

    /// The program and its arguments. No shell reads them
    #[arg(value_name = "ARGV", required = true, trailing_var_arg = true)]
    argv: Vec<OsString>,
}

fn variable(text: OsString) -> Result<(OsString, OsString)> {
    let text = text.as_bytes();
    let at = text
        .iter()
        .position(|&byte| byte == b'=')
        .filter(|&at| at > 0)
        .context("it is not NAME=VALUE")?;
    Ok((OsString::from_vec(text[..at].to_vec()), OsString::from_vec(text[at + 1..].to_vec())))
}

impl CommandOptions {
    /// The command, with streams to match our own.
    pub fn here(self) -> Exec {
        Exec {
            argv: self.argv.into_iter().map(OsString::into_vec).collect(),
            folder: Folder::from_here(self.cwd),
            offered: Vec::new(),
            env: self.env,
            stdin: streams::has_input(),
            terminal: terminal::wanted(),
            deadline: self.timeout,
            role: self.role,
            is_agent: false,
        }
    }
}

pub fn run(args: Args) -> Result<u8> {
    let (places, policy) = args.cell.load()?;
    let exec = args.command.here();
    let mut learnt = args.learn.then(Vec::new);
    let status = block_on(async {
        // Hooks are work, so a signal must not end us before the workspace is swept.
        let signals = (!policy.start_hooks.is_empty()).then(Signals::catch).transpose()?;
        let server = Server::new(Workbench::new(args.cell.loader((places.clone(), policy))));
        if args.checkpoint {
            server.workbench().set_checkpoint_mode(CheckpointMode::Always);
        }
        server.open_later(places.clone(), Kind::Run);
        let outcome = execute(server.workbench(), exec, signals, learnt.as_mut()).await;
        output::notes(&server.close().await.notes);
        super::record::summarize(server.workbench().recorder());
        outcome
    })?;
    learnt.map_or(Ok(()), |used| learn::offer(&places, used, args.yes))?;
    Ok(status)
}

/// With `learnt`, the command may reach any name, and those that it used are put there.
pub async fn execute(
    workbench: &Arc<Workbench>,
    exec: Exec,
    signals: Option<Signals>,
    learnt: Option<&mut Vec<Destination>>,
) -> Result<u8> {
    // From then on a signal is the command's, even one that comes before it starts.
    let (cell, signals) = match signals {
        None => (workbench.cell().await?, Signals::catch()?),
        Some(mut signals) => tokio::select! {
            cell = workbench.cell() => (cell?, signals),
            status = signals.fatal() => return Ok(status),
        },
    };
    output::notes(&workbench.take_notes());
    let needs_shell = needs_shell(&exec);
    let command = exec.command(&cell)?;
    let (terminal, stdin) = (command.terminal, command.stdin);
    if learnt.is_some() {
        cell.relay().start_learning(cell.places(), &command.line()).await?;
    }
    let status = match workbench.jobs().stream(&cell, command).await {
        Ok(streamed) => {
            let remote = streamed.job().remote().context("the command was lost as it started")?;
            foreground::follow(streamed, remote, terminal, stdin, signals).await
        }
        Err(error) => not_started(error, needs_shell),
    };
    if let Some(learnt) = learnt {
        *learnt = cell.relay().stop_learning();
    }
    // Whether that came just before the command's exit or just after, the run has failed.
    if let Some(why) = cell.guard_failure() {
        let mut notes = workbench.take_notes();
        notes.retain(|note| *note != why);
        output::notes(&notes);
        bail!(CallError::Lost(why));
    }
    status
}

/// Whether the program's name is something that only a shell can make sense of.
pub fn needs_shell(exec: &Exec) -> bool {
    const BUILT_IN: [&[u8]; 5] = [b"cd", b"export", b"source", b"ulimit", b"umask"];
    exec.argv.first().is_some_and(|program| {
        BUILT_IN.contains(&program.as_slice()) || program.iter().any(|it| b" =|&;<>".contains(it))
    })
}

/// Returns the status that a shell would give.
pub fn not_started(error: CallError, needs_shell: bool) -> Result<u8> {
    let CallError::Fault(fault) = error else { bail!(error) };
    let Some(status) = fault.kind.shell_status() else { bail!(fault) };
    output::error(&fault.into());
    if needs_shell && status == 127 {
        output::note("no shell reads the command. For a line of shell, run: sh -c 'LINE'");
    }
    Ok(status)
}
