//! `hotcell exec-server`

use std::io::{self, IsTerminal};

use anyhow::Result;
use hotcell_places::Places;
use hotcell_policy::Policy;
use hotcell_session::control::Kind;

use super::output;
use super::server::ServerOptions;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: ServerOptions,
}

pub fn run(args: Args) -> Result<u8> {
    if io::stdin().is_terminal() {
        output::note(
            "this server waits for Codex's messages, and Ctrl-D ends it. `hotcell init --editor \
             codex --native` has Codex start it.",
        );
    }
    args.server.serve(Kind::Executor, with_skills, |session, _, notes| {
        crate::exec_server::serve(session, notes)
    })
}

fn with_skills(places: &Places, policy: Policy) -> Result<Policy> {
    let (policy, notes) = hotcell_agents::with_skills("codex", places, policy)?;
    output::notes(&notes);
    Ok(policy)
}
