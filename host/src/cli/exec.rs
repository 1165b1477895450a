//! `hotcell exec`: as `run`, in a cell that is running already.

use anyhow::Result;
use hotcell_session::control::Exec;

use super::foreground::{self, Signals};
use super::options::Target;
use super::run::{CommandOptions, needs_shell, not_started};
use super::{block_on, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    command: CommandOptions,
}

pub fn run(args: Args) -> Result<u8> {
    block_on(async {
        let client = args.target.client().await?;
        // A cell may be busy with its start hooks, and meanwhile a signal is still ours.
        let hold = client.join().await?;
        let exec = Exec { offered: std::env::vars_os().collect(), ..args.command.here() };
        let (terminal, stdin, signals) = (exec.terminal, exec.stdin, Signals::catch()?);
        let needs_shell = needs_shell(&exec);
        let started = client.exec(exec).await?;
        drop(hold);
        let outcome = match started {
            Ok((events, controls)) => {
                let terminal = terminal.filter(|_| !controls.unattended);
                let stdin = stdin && !controls.unattended;
                foreground::follow(events, controls, terminal, stdin, signals).await
            }
            Err(error) => not_started(error, needs_shell),
        };
        output::notes(&client.notes().await);
        outcome
    })
}
