//! The hidden command behind the hooks that `init` gives Claude Code. It reads the event on stdin.

mod worktrees;

use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};
use hotcell_editors::claude::{Origin, workspace_for};
use hotcell_places::{Places, resolved};
use hotcell_text::escaped_path;
use serde::Deserialize;

use super::options::CellOptions;
use super::{output, server};

#[derive(clap::Args)]
pub struct Args {
    hook: Hook,

    /// What this process said about its variables before it started anew
    #[arg(long, hide = true)]
    note: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Hook {
    /// PreToolUse: tell the server where a call comes from
    Call,
    /// WorktreeCreate: make a worktree, and print its path
    Worktree,
    /// SessionEnd: remove the worktrees in which subagents left nothing
    End,
}

#[derive(Deserialize)]
struct Event {
    #[serde(flatten)]
    origin: Origin,
    tool_use_id: Option<String>,
    /// The name of the worktree that is asked for.
    name: Option<String>,
}

impl Event {
    fn read() -> Result<Self> {
        serde_json::from_reader(io::stdin().lock())
            .context("the input is no event of Claude Code's")
    }
}

pub fn run(args: Args) -> Result<u8> {
    match args.hook {
        Hook::Call => {
            let Event { origin, tool_use_id, .. } = Event::read()?;
            let id = tool_use_id.context("the event names no call")?;
            origin.leave(&Places::find(Some(Path::new("/")))?, &id)?;
        }
        Hook::Worktree => {
            let (cell, Event { origin, name, .. }) = (servers_cell(&args)?, Event::read()?);
            let name = name.context("the event names no worktree")?;
            output::line(&worktrees::make(&cell, &name, &origin.cwd)?.to_string_lossy())?;
        }
        Hook::End => {
            let (cell, Event { origin, .. }) = (servers_cell(&args)?, Event::read()?);
            if let Some(transcript) = origin.transcript_path {
                worktrees::remove_unused(&cell, &transcript)?;
            }
        }
    }
    Ok(0)
}

/// A cell on the workspace of the session's server. This may start the process anew, so it comes
/// before the event is read.
fn servers_cell(args: &Args) -> Result<CellOptions> {
    let start = env::var_os("CLAUDE_PROJECT_DIR").context("only Claude Code runs this command")?;
    let start = resolved(&PathBuf::from(start));
    let places = Places::find(Some(Path::new("/")))?;
    let workspace = workspace_for(&start, &places).with_context(|| {
        format!(
            "no .mcp.json at or above {} names hotcell\n\
             Run `hotcell init --editor claude` there, or remove hotcell's hooks.",
            escaped_path(&start)
        )
    })?;
    let cell =
        CellOptions { workspace: Some(workspace.into()), policy: None, backend: None, image: None };
    server::settle_variables(&cell, true)?;
    output::notes(&args.note);
    Ok(cell)
}
