//! `hotcell mcp`

use std::io::{self, IsTerminal};

use anyhow::Result;
use hotcell_places::Places;
use hotcell_policy::Policy;
use hotcell_session::DEFAULT_MAX_OUTPUT;
use hotcell_session::control::Kind;

use super::output;
use super::server::ServerOptions;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: ServerOptions,
}

pub fn run(args: Args) -> Result<u8> {
    let max_output = args.server.session.max_output.unwrap_or(DEFAULT_MAX_OUTPUT);
    if io::stdin().is_terminal() {
        output::note(
            "this server waits for an agent's messages, and Ctrl-D ends it. `hotcell init --editor \
             EDITOR` has an editor start it, and `hotcell call` tries a tool.",
        );
    }
    args.server.serve(Kind::Mcp, with_skills, |session, places, notes| {
        crate::mcp::serve(session, places, max_output, notes)
    })
}

fn with_skills(places: &Places, policy: Policy) -> Result<Policy> {
    let (policy, notes) = hotcell_agents::with_editors_skills(places, policy);
    output::notes(&notes);
    Ok(policy)
}
