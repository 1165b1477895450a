//! `hotcell exec`: as `run`, in a cell that is running already.

use anyhow::Result;
use hotcell_session::control::Client;
use hotcell_session::{Exec, Session, Settings};

use super::options::Target;
use super::run::{CommandOptions, execute};
use super::signals::Signals;
use super::{block_on, output, suspend};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    command: CommandOptions,
}

pub fn run(args: Args) -> Result<u8> {
    suspend::hold_back()?;
    block_on(async {
        let (settings, exec) = args.command.split();
        in_running_cell(args.target.client().await?, settings, exec).await
    })
}

/// Runs the command on our streams in the cell of `client`, and returns the status to exit with.
pub async fn in_running_cell(client: Client, settings: Settings, exec: Exec) -> Result<u8> {
    let session = Session::connect(client, settings);
    // A cell may be busy with its start hooks, and meanwhile a signal is still ours.
    tokio::select! {
        started = session.start() => started?,
        never = suspend::Requests::listen()?.obey(session.clone()) => never,
    }
    let exec = Exec { offered: std::env::vars_os().collect(), ..exec };
    let status = execute(&session, exec, Signals::catch()?).await;
    output::notes(&session.take_notes().await);
    status
}
