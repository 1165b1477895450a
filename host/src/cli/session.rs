//! What `mcp` and `call` share: a session on a cell of their own, or on one that they join.

use std::path::PathBuf;

use hotcell_cell::CheckpointMode;
use hotcell_session::control::Name;
use hotcell_session::{Adapt, DEFAULT_MAX_OUTPUT, OwnCell, Principal, Session, Settings};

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

impl SessionOptions {
    /// An agent's session, with its cell unless it joins one. Nothing is started or joined yet.
    /// Without a `connection`, locks are the cell's.
    pub fn open(
        self,
        connection: Option<String>,
        checkpoints: CheckpointMode,
        adapt: Adapt,
    ) -> (Session, Option<OwnCell>) {
        let settings = Settings {
            max_output: self.max_output.unwrap_or(DEFAULT_MAX_OUTPUT),
            connection,
            ..Settings::from_here(Principal::Agent { role: self.role }, self.cwd)
        };
        match self.cell {
            Some(name) => (Session::named(name, self.options.config(), settings), None),
            None => {
                let cell = OwnCell::from_config(self.options.config(), adapt)
                    .with_checkpoints(checkpoints);
                (cell.session(settings), Some(cell))
            }
        }
    }
}

/// Ends a cell of our own, and returns its last notes.
pub async fn close(cell: Option<&OwnCell>) -> Vec<String> {
    match cell {
        Some(cell) => cell.close().await.notes,
        None => Vec::new(),
    }
}
