//! `hotcell run`: one command in a cell of its own, behaving like the command itself.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::builder::{OsStringValueParser, TypedValueParser};
use hotcell_cell::{CallError, CheckpointMode};
use hotcell_policy::{Destination, parse_duration};
use hotcell_protocol::message::Program;
use hotcell_session::control::Kind;
use hotcell_session::{Exec, OwnCell, Principal, Session, Settings};

use super::options::CellOptions;
use super::signals::Signals;
use super::{block_on, foreground, learn, output, streams, suspend, terminal};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cell: CellOptions,

    /// Also checkpoint the whole workspace around the command, so that `hotcell restore` can return to it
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
    pub fn split(self) -> (Settings, Exec) {
        let settings = Settings::from_here(Principal::Person { role: self.role }, self.cwd);
        (settings, Exec { env: self.env, deadline: self.timeout, ..on_our_streams(self.argv) })
    }
}

/// A command with streams to match our own.
pub fn on_our_streams(argv: Vec<OsString>) -> Exec {
    let program = Program::Argv(argv.into_iter().map(OsString::into_vec).collect());
    Exec {
        stdin: streams::has_input(),
        terminal: terminal::wanted(),
        job_control: true,
        ..Exec::new(program)
    }
}

pub fn run(args: Args) -> Result<u8> {
    suspend::hold_back()?;
    let config = args.cell.config();
    let (places, policy) = config.load()?;
    let (settings, exec) = args.command.split();
    let mut learnt = args.learn.then(Vec::new);
    let status = block_on(async {
        // Hooks are work, so a signal must not end us before the workspace is swept.
        let signals = (!policy.start_hooks.is_empty()).then(Signals::catch).transpose()?;
        let mode =
            if args.checkpoint { CheckpointMode::Always } else { CheckpointMode::ChangesOnly };
        let cell = OwnCell::new(places.clone(), config.loader((places.clone(), policy)))
            .with_checkpoints(mode);
        in_own_cell(cell, settings, exec, signals, learnt.as_mut()).await
    })?;
    learnt.map_or(Ok(()), |used| learn::offer(&places, used, args.yes))?;
    Ok(status)
}

/// Starts `cell`, runs the command in it and ends it. With `learnt`, the command may reach any
/// name, and those that it used are put there.
pub async fn in_own_cell(
    cell: OwnCell,
    settings: Settings,
    exec: Exec,
    signals: Option<Signals>,
    learnt: Option<&mut Vec<Destination>>,
) -> Result<u8> {
    cell.register_later(Kind::Run);
    let session = cell.session(settings);
    let working = async {
        // From then on a signal is the command's, even one that comes before it starts.
        let signals = match signals {
            None => session.start().await.and_then(|()| Signals::catch())?,
            Some(mut signals) => tokio::select! {
                started = session.start() => started.map(|()| signals)?,
                status = signals.fatal() => return Ok(status),
                never = suspend::Requests::listen()?.obey(session.clone()) => never,
            },
        };
        output::notes(&session.take_notes().await);
        let guard_failure = cell.guard_failure_probe();
        let learning = match learnt {
            Some(learnt) => Some((cell.start_learning(&exec).await?, learnt)),
            None => None,
        };
        let status = execute(&session, exec, signals).await;
        if let Some((learning, learnt)) = learning {
            *learnt = learning.finish();
        }
        // Whether that came just before the command's exit or just after, the run has failed.
        if let Some(why) = guard_failure() {
            output::notes(&session.take_notes().await);
            bail!(CallError::Lost(why));
        }
        status
    };
    let status = working.await;
    output::notes(&cell.close().await.notes);
    super::record::summarize(cell.recorder());
    status
}

/// Runs the command on our streams, and returns the status to exit with.
pub async fn execute(session: &Session, exec: Exec, signals: Signals) -> Result<u8> {
    let needs_shell = needs_shell(&exec.program);
    match session.exec(exec).await? {
        Ok(running) => foreground::follow(session, running, signals).await,
        Err(error) => not_started(error, needs_shell),
    }
}

/// Whether the program's name is something that only a shell can make sense of.
fn needs_shell(program: &Program) -> bool {
    const BUILT_IN: [&[u8]; 5] = [b"cd", b"export", b"source", b"ulimit", b"umask"];
    let Program::Argv(argv) = program else { return false };
    argv.first().is_some_and(|name| {
        BUILT_IN.contains(&name.as_slice()) || name.iter().any(|it| b" =|&;<>".contains(it))
    })
}

/// Returns the status that a shell would give.
fn not_started(error: CallError, needs_shell: bool) -> Result<u8> {
    let CallError::Fault(fault) = error else { bail!(error) };
    let Some(status) = fault.kind.shell_status() else { bail!(fault) };
    output::error(&fault.into());
    if needs_shell && status == 127 {
        output::note("no shell reads the command. For a line of shell, run: sh -c 'LINE'");
    }
    Ok(status)
}
