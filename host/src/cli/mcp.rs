//! `hotcell mcp`

use std::io::{self, IsTerminal};
use std::sync::Arc;

use anyhow::Result;

use super::session::{Seat, SessionOptions, interruption};
use super::{block_on, output};
use crate::control::Kind;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionOptions,

    /// Find the workspace and the toolchains that `init` set up under this name
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
}

pub fn run(mut args: Args) -> Result<u8> {
    if let Some(project) = &args.project {
        super::init::enter_project(project, &mut args.session.options)?;
    }
    if io::stdin().is_terminal() {
        output::note(
            "this server waits for an agent's messages, and Ctrl-D ends it. `hotcell init --editor \
             EDITOR` has an editor start it, and `hotcell call` tries a tool.",
        );
    }
    block_on(async {
        let interrupted = interruption()?;
        let (seat, caller) = args.session.open(Some(crate::tools::token()?));
        begin(&seat).await;
        let status = tokio::select! {
            served = crate::mcp::serve(caller) => served.map(|()| 0),
            status = interrupted => Ok(status),
        };
        output::notes(&seat.leave().await);
        status
    })
}

/// Starts or joins the cell ahead of the first call. A failure is for the client's log: each call
/// tries again, and tells the agent.
async fn begin(seat: &Seat) {
    match seat {
        Seat::Own(server, places) => {
            if let Some(places) = places
                && let Err(error) = server.open(places, Kind::Mcp, None).await
            {
                output::error(&error.context("other commands cannot reach this cell"));
            }
            let workbench = Arc::clone(server.workbench());
            tokio::spawn(
                async move { workbench.cell().await.map(drop).inspect_err(output::error) },
            );
        }
        Seat::Joined(guest) => {
            let guest = Arc::clone(guest);
            tokio::spawn(async move { guest.client().await.map(drop).inspect_err(output::error) });
        }
    }
}
