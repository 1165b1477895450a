//! `hotcell exec`: as `run`, in a cell that is running already.

use anyhow::Result;
use hotcell_session::{Exec, Session};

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
        let session = Session::connect(args.target.client().await?, settings);
        // A cell may be busy with its start hooks, and meanwhile a signal is still ours.
        tokio::select! {
            started = session.start() => started?,
            never = suspend::Requests::listen()?.obey(session.clone()) => never,
        }
        let exec = Exec { offered: std::env::vars_os().collect(), ..exec };
        let status = execute(&session, exec, Signals::catch()?).await;
        output::notes(&session.take_notes().await);
        status
    })
}
