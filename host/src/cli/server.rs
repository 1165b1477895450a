//! The life of a server that an agent's program starts: `hotcell mcp` and `hotcell exec-server`.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use hotcell_cell::CheckpointMode;
use hotcell_editors::{Corrections, project_workspace};
use hotcell_places::Places;
use hotcell_session::control::Kind;
use hotcell_session::{Adapt, OwnCell, Principal, Session, Settings, token};

use super::options::CellOptions;
use super::session::{SessionOptions, close};
use super::signals::interruption;
use super::suspend;
use super::{block_on, output};

#[derive(clap::Args)]
pub struct ServerOptions {
    #[command(flatten)]
    pub session: SessionOptions,

    /// Find the workspace and the toolchains that `init` set up under this name
    #[arg(long, value_name = "NAME")]
    project: Option<String>,

    /// What this process said about its variables before it started anew
    #[arg(long, hide = true)]
    note: Vec<String>,
}

impl ServerOptions {
    /// Has `serve` answer the client from a session, with the notes for its first result. A cell of
    /// our own is listed as that `kind`, has its policy from `adapt`, and ends when the client has left.
    pub fn serve<F: Future<Output = Result<()>>>(
        mut self,
        kind: Kind,
        adapt: Adapt,
        serve: impl FnOnce(Session, Option<Places>, Vec<String>) -> F,
    ) -> Result<u8> {
        let options = &mut self.session.options;
        if let (Some(project), None) = (&self.project, &options.workspace) {
            options.workspace = Some(project_workspace(project)?);
            hotcell_policy::check_found_workspace(&options.places()?)?;
        }
        // Codex has one command for every project, which so names none.
        let is_project = self.project.is_some() || kind == Kind::Executor;
        let settled = settle_variables(options, is_project);
        let places = Places::find(options.workspace.as_deref()).ok();
        output::notes(&self.note);
        // Ctrl-Z in a client stops its whole process group.
        suspend::hold_back()?;
        block_on(async {
            let interrupted = interruption()?;
            let (session, cell) = match settled {
                Ok(()) => self.session.open(Some(token()?), CheckpointMode::Ready, adapt),
                Err(why) => refusing(format!("{why:#}")),
            };
            begin(&session, cell.as_ref(), kind).await;
            let suspending = suspend::Requests::listen()?.obey(session.clone());
            let status = tokio::select! {
                never = suspending => never,
                served = serve(session, places, self.note) => served.map(|()| 0),
                status = interrupted => Ok(status),
            };
            output::notes(&close(cell.as_ref()).await);
            status
        })
    }
}

/// Starts this process anew if the client's variables need correcting, since a process cannot
/// safely change its own. A corrected variable needs no second correction, so this ends.
pub fn settle_variables(options: &CellOptions, is_project: bool) -> Result<()> {
    // A workspace that is missing or unfit now is reported by each call, and may be there by then.
    let places = match Places::find(options.workspace.as_deref()) {
        Ok(places) if places.check_workspace().is_ok() => places,
        _ => Places::find(Some(Path::new("/")))?.at(Path::new("/nonexistent")),
    };
    let policy = || options.load().ok().map(|(_, policy)| policy);
    let Corrections { values, notes } = Corrections::find(&places, is_project, policy)?;
    if values.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = values.keys().collect();
    tracing::debug!(?names, "starting again with these variables set or removed");
    let mut command = Command::new(env::current_exe()?);
    // The notes follow the command's name, since its last words may be another program's.
    let mut words = env::args_os().skip(1);
    command.args(words.next()).args(notes.iter().map(|note| format!("--note={note}"))).args(words);
    for (name, value) in values {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    Err(command.exec()).context("cannot start hotcell again with the right variables")
}

/// A session that starts no cell and answers each call with `why`: few people see a server's log.
fn refusing(why: String) -> (Session, Option<OwnCell>) {
    let cell = OwnCell::refusing(why);
    (cell.session(Settings::new(Principal::Agent { role: None })), Some(cell))
}

/// Starts or joins the cell ahead of the first call. A failure is for the client's log: each call
/// tries again, and tells the agent.
async fn begin(session: &Session, cell: Option<&OwnCell>, kind: Kind) {
    if let Some(cell) = cell
        && let Err(error) = cell.register(kind).await
    {
        output::error(&error.context("other commands cannot reach this cell"));
    }
    let session = session.clone();
    tokio::spawn(async move { session.start().await.inspect_err(output::error) });
}
