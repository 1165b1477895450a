//! `hotcell agent --acp`: the agent's cell, for as long as an editor is there.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Result;
use hotcell_session::control::Kind;
use hotcell_session::{Exec, OwnCell, Settings};

use super::signals::interruption;
use super::{block_on, output, suspend};

/// Starts `cell`, relays between the editor and the `agent` in it, and ends it.
pub async fn serve(
    cell: OwnCell,
    settings: Settings,
    agent: Exec,
    folders: Vec<PathBuf>,
) -> Result<u8> {
    if io::stdin().is_terminal() {
        output::note("this waits for an editor's messages, and Ctrl-D ends it.");
    }
    let interrupted = interruption()?;
    cell.register_later(Kind::Run);
    let session = cell.session(settings);
    let working = async {
        let agent = Exec { stdin: true, terminal: None, ..agent };
        match session.exec(agent).await.and_then(|started| Ok(started?)) {
            Ok(agent) => crate::acp::serve(&session, agent, folders, output::notes).await,
            Err(error) => Err(told(error).await),
        }
    };
    let status = tokio::select! {
        status = working => status,
        status = interrupted => Ok(status),
        never = suspend::Requests::listen()?.obey(session.clone()) => never,
    };
    output::notes(&cell.close().await.notes);
    status
}

/// Has the editor show `error`, which kept the cell from being planned.
pub fn refuse(error: anyhow::Error) -> Result<u8> {
    block_on(async { Err(told(error).await) })
}

async fn told(error: anyhow::Error) -> anyhow::Error {
    if !io::stdin().is_terminal() {
        let _ = crate::acp::refuse(&error).await;
    }
    error
}
