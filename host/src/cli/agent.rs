//! `hotcell agent`: a command-line agent itself in a cell.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hotcell_agents::{Form, Launch, variable};
use hotcell_backend::Features;
use hotcell_cell::CheckpointMode;
use hotcell_places::Places;
use hotcell_policy::{Policy, parse_duration};
use hotcell_session::{Exec, OwnCell, Principal, Settings};
use hotcell_text::{escaped, escaped_path};
use serde_json::json;

use super::options::CellOptions;
use super::signals::Signals;
use super::{agent_acp, block_on, output, run};

/// The status of a command that was not found.
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct Args {
    /// The agent: claude, codex, gemini, opencode, or one of the policy's
    #[arg(required_unless_present = "list")]
    name: Option<String>,

    /// List the agents, and say which are installed and have a key or a login
    #[arg(long, conflicts_with_all = ["name", "prompt", "timeout", "arguments"])]
    list: bool,

    /// Print the list as JSON
    #[arg(long, conflicts_with = "name")]
    json: bool,

    /// Install or update the agent, in a cell and for cells alone
    #[arg(long, conflicts_with_all = ["list", "prompt", "timeout", "arguments"])]
    install: bool,

    /// Have the agent carry out this prompt unattended, and exit
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,

    /// Serve an editor that speaks the Agent Client Protocol, on stdin and stdout
    #[arg(long, conflicts_with_all = ["list", "prompt", "install"])]
    acp: bool,

    /// End the agent after this long, such as 30m, with status 124
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,

    #[command(flatten)]
    cell: CellOptions,

    /// Further arguments for the agent
    #[arg(value_name = "ARGS", last = true)]
    arguments: Vec<OsString>,
}

pub fn run(args: Args) -> Result<u8> {
    let Some(name) = &args.name else {
        let (places, policy) = args.cell.load()?;
        return list(&places, &policy, args.json).map(|()| 0);
    };
    if args.install {
        let (places, policy) = args.cell.load()?;
        return super::agent_install::run(&args.cell, &places, &policy, name);
    }
    let form = if args.acp { Form::Acp } else { Form::Own };
    let planned = args.cell.load().and_then(|(places, policy)| {
        Launch::plan_as(form, &places, &policy, name).map(|launch| (places, policy, launch))
    });
    let (places, policy, launch) = match planned {
        Err(error) if args.acp => return agent_acp::refuse(error),
        planned => planned?,
    };
    let argv = match &args.prompt {
        Some(prompt) => launch.headless_argv(&args.arguments, prompt)?,
        None => launch.argv(&args.arguments),
    };
    output::notes(&launch.notes);
    // The agent's program prints to the person who started it.
    let settings = Settings::from_here(Principal::PERSON, None);
    let exec = Exec { deadline: args.timeout, foreground: false, ..run::on_our_streams(argv) };
    let (files, name) = (args.cell.config().loader((places.clone(), policy.clone())), name.clone());
    // A reload must keep what the agent needs.
    let load = move || {
        let (places, policy) = files()?;
        Launch::plan_as(form, &places, &policy, &name).map(|launch| (places, launch.policy))
    };
    super::suspend::hold_back()?;
    let status = block_on(async {
        let mounts = policy.mounts.iter().map(|mount| mount.guest.clone());
        let folders = [places.workspace.clone()].into_iter().chain(mounts).collect();
        let cell = OwnCell::new(places, load).with_checkpoints(CheckpointMode::OnDemand);
        match form {
            Form::Acp => agent_acp::serve(cell, settings, exec, folders).await,
            Form::Own => {
                run::in_own_cell(cell, settings, exec, Some(Signals::catch()?), None).await
            }
        }
    })?;
    if status == NOT_FOUND && !Features::of(&policy).has_host_programs() {
        output::error(&anyhow!(launch.missing()));
    }
    Ok(status)
}

fn list(places: &Places, policy: &Policy, as_json: bool) -> Result<()> {
    let all = policy.agents(places)?;
    let width = all.iter().map(|agent| agent.name.len()).max().unwrap_or_default();
    let mut rows = Vec::new();
    for agent in &all {
        let program = hotcell_agents::find(agent, places)?;
        let keys = agent.keys_at_hand(policy, &variable);
        let login = agent.login(policy, places, &variable);
        let or_login = if login.is_some() { ", or log in outside a cell" } else { "" };
        let login = login.and_then(Result::ok).map(|login| login.file);
        let mut wanted = agent.keys_wanted(policy, &variable);
        wanted.retain(|_| login.is_none());
        if as_json {
            rows.push(json!({
                "name": agent.name,
                "installed": program.is_some(),
                "program": program.map(|path| path.to_string_lossy().into_owned()),
                "install": agent.install,
                "keys": keys,
                "keys_wanted": wanted,
                "login": login.map(|path| path.to_string_lossy().into_owned()),
            }));
            continue;
        }
        let state = match (&program, &agent.install) {
            (Some(path), _) if login.is_some() => {
                format!("ready    {}, with your login", escaped_path(path))
            }
            (Some(path), _) if wanted.is_empty() => format!("ready    {}", escaped_path(path)),
            (Some(path), _) => {
                format!("no key   {}; set {}{or_login}", escaped_path(path), wanted.join(" or "))
            }
            (None, Some(_)) => format!("missing  hotcell agent {} --install", agent.name),
            (None, None) => format!("missing  {} is not on PATH", escaped(&agent.command[0])),
        };
        output::line(&format!("{:<width$}  {state}", agent.name))?;
    }
    if !Features::of(policy).has_host_programs() {
        let backend = policy.backend.name();
        output::note(&format!("these are the host's programs; a {backend} cell has its own."));
    }
    if as_json { output::json(&json!({ "agents": rows })) } else { Ok(()) }
}
