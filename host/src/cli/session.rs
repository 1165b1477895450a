//! What `mcp` and `call` share: a session on a cell of their own, or on one that they join.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use hotcell_cell::CheckpointMode;
use hotcell_places::Places;
use hotcell_session::control::{Caller, Guest, Name, Server};
use hotcell_session::tools::{DEFAULT_MAX_OUTPUT, Folder, Session, Settings, Workbench};
use tokio::signal::unix::{SignalKind, signal};

use super::options::CellOptions;

#[derive(clap::Args)]
pub struct SessionOptions {
    /// Join the cell of this name, or start it as a lasting one [default: a cell of its own]
    #[arg(long, value_name = "NAME")]
    cell: Option<Name>,

    #[command(flatten)]
    pub options: CellOptions,

    /// Where relative paths start [default: the current folder if it is in the workspace, else the workspace]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,

    /// Work under this role of the policy, such as reviewer
    #[arg(long, value_name = "NAME")]
    role: Option<String>,

    /// The most output or file content in one result [default: 16KiB]
    #[arg(long, value_name = "SIZE", value_parser = hotcell_policy::parse_size)]
    pub max_output: Option<u64>,
}

/// Whose cell a session works in.
pub enum Seat {
    /// Without places the cell cannot start either, and each call says why.
    Own(Arc<Server>, Option<Box<Places>>),
    Joined(Arc<Guest>),
}

impl SessionOptions {
    /// Nothing is started or joined yet. Without a `connection`, locks are the cell's.
    pub fn open(self, connection: Option<String>) -> (Seat, Caller) {
        let settings = Settings {
            folder: Folder::from_here(self.cwd),
            max_output: self.max_output.unwrap_or(DEFAULT_MAX_OUTPUT),
            role: self.role,
            connection,
        };
        if self.cell.is_some() {
            let guest = Guest::new(self.options.wanted(self.cell), settings);
            return (Seat::Joined(Arc::clone(&guest)), Caller::Joined(guest));
        }
        let places = self.options.places().ok().map(Box::new);
        // A relaunch must not depend on the current folder, which may be moved or deleted by then.
        let mut options = self.options;
        options.workspace = places.as_ref().map(|it| it.workspace.clone()).or(options.workspace);
        options.policy =
            options.policy.map(|file| hotcell_policy::absolute_policy_file(&file).unwrap_or(file));
        let workbench = Workbench::new(move || options.load());
        // Only `mcp` has a connection, and so a while before its first call.
        workbench.set_checkpoint_mode(
            settings
                .connection
                .as_ref()
                .map_or(CheckpointMode::OnDemand, |_| CheckpointMode::Ready),
        );
        let seat = Seat::Own(Server::new(Arc::clone(&workbench)), places);
        (seat, Caller::Own(Session::new(Arc::clone(&workbench), settings), workbench))
    }
}

impl Seat {
    /// Ends a cell of our own, and returns its last notes.
    pub async fn leave(&self) -> Vec<String> {
        match self {
            Self::Own(server, _) => server.close().await.notes,
            Self::Joined(_) => Vec::new(),
        }
    }
}

/// Catches the signals that ask us to leave, so that the cell is swept first.
/// The future gives the exit status for the one that came.
pub fn interruption() -> Result<impl Future<Output = u8>> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = hangup.recv() => 128 + 1,
            _ = interrupt.recv() => 128 + 2,
            _ = terminate.recv() => 128 + 15,
        }
    })
}
