//! The hidden command that runs another MCP server in a cell, as `init --wrap` has registered it.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hotcell_cell::CheckpointMode;
use hotcell_editors::wrap::{file_name, policy_file};
use hotcell_places::{Places, make_private_folder};
use hotcell_policy::Policy;
use hotcell_session::control::Kind;
use hotcell_session::{Exec, OwnCell, Principal, Settings};
use hotcell_text::{escaped, escaped_path, shell_word};

use super::options::CellOptions;
use super::signals::Signals;
use super::{block_on, output, run, server, suspend};

/// The workspace of a server that is started outside any project, from the home folder.
const NO_PROJECT: &str = ".local/share/hotcell/no-project";

#[derive(clap::Args)]
pub struct Args {
    /// The server's name in the client's settings
    name: String,

    /// The entry is in the user's own settings, and holds in every project
    #[arg(long)]
    user: bool,

    /// The project [default: the one around the current folder]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,

    /// What this process said about its variables before it started anew
    #[arg(long, hide = true)]
    note: Vec<String>,

    /// The server's own command
    #[arg(required = true, last = true)]
    argv: Vec<OsString>,
}

pub fn run(args: Args) -> Result<u8> {
    let workspace = Some(workspace(&args)?);
    let base = CellOptions { workspace, policy: None, backend: None, image: None };
    let file = policy_file(&base.places()?, &args.name, args.user);
    let own = CellOptions { policy: Some(file.clone()), ..base.clone() };
    server::settle_variables(&own, true)?;
    output::notes(&args.note);
    ensure!(
        file.exists(),
        "nothing says what the server `{}` may do here: {} is missing\n\
         Run `hotcell init --wrap {}` in the project.",
        escaped(&args.name),
        escaped_path(&file),
        escaped(&shell_word(&args.name))
    );
    let places = base.places()?;
    let scope = if args.user { "user" } else { "project" };
    let state = places.workspace_state().join("servers").join(scope).join(file_name(&args.name));
    let load = move || -> Result<(Places, Policy)> {
        let ((places, base), (_, own)) = (base.load()?, own.load()?);
        own.for_server(&places, &base, state.clone()).map(|policy| (places, policy))
    };
    let exec = Exec { foreground: false, ..run::on_our_streams(args.argv) };
    suspend::hold_back()?;
    block_on(async {
        let mut signals = Signals::catch()?;
        let cell = OwnCell::new(places, load).with_checkpoints(CheckpointMode::ChangesOnly);
        // What the server prints goes to a model, so an exposed key is scrubbed from it.
        let session = cell.session(Settings::from_here(Principal::Agent { role: None }, None));
        let serving = async {
            cell.register_as(Kind::Wrapped, &format!("mcp-{}", args.name.replace('/', "-")))
                .await?;
            tokio::select! {
                started = session.start() => started?,
                status = signals.fatal() => return Ok(status),
            }
            output::notes(&session.take_notes().await);
            run::execute(&session, exec, signals).await
        };
        let status = serving.await;
        output::notes(&cell.close().await.notes);
        status
    })
}

/// A project's server belongs to the nearest folder in which it was wrapped.
fn workspace(args: &Args) -> Result<PathBuf> {
    let found = Places::find(args.workspace.as_deref())?;
    if args.workspace.is_some() {
        return Ok(found.workspace);
    }
    let here = env::current_dir().context("cannot find the current folder")?;
    let has_it = |folder: &&Path| policy_file(&found.at(folder), &args.name, false).exists();
    match here.ancestors().find(has_it).filter(|_| !args.user) {
        Some(folder) => Ok(folder.to_owned()),
        None if args.user && found.check_workspace().is_err() => {
            let empty = found.home.join(NO_PROJECT);
            make_private_folder(&empty).map(|()| empty)
        }
        None => hotcell_policy::check_found_workspace(&found).map(|()| found.workspace),
    }
}
