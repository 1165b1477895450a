//! `hotcell approve` and `hotcell deny`

use std::io::{IsTerminal, Write, stderr, stdin};

use anyhow::{Result, bail};
use hotcell_cell::grants::{RequestStatus, State};
use hotcell_session::control::Client;
use hotcell_session::{AccessCommand, AnswerSource};
use hotcell_text::{escaped, escaped_path};
use serde_json::json;

use super::report;
use super::requests::access_states;
use crate::cli::confirm::confirmed;
use crate::cli::options::Target;
use crate::cli::output;

#[derive(clap::Args)]
pub struct Denial {
    /// The request's id, which is enough to find its cell
    id: String,

    #[command(flatten)]
    target: Target,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Approval {
    #[command(flatten)]
    request: Denial,

    /// Keep the grant for later cells of this workspace, in your own policy file for it
    #[arg(long)]
    save: bool,

    /// On a terminal, do not ask first
    #[arg(long)]
    yes: bool,
}

pub async fn approve(Approval { request: args, save, yes }: Approval) -> Result<u8> {
    let (client, request) = find(&args).await?;
    if request.state == State::Pending {
        // The agent showed the person this command, and may have told them anything about it.
        let (cell, workspace) = (&client.entry().name, escaped_path(client.entry().workspace()));
        writeln!(stderr(), "In the cell {cell} ({workspace}):\n{}", request.question())?;
        if !confirmed(yes || !stdin().is_terminal(), "Allow it?")? {
            output::note("The request stays pending.");
            return Ok(1);
        }
    }
    let access = client
        .access(AccessCommand::Approve { id: args.id.clone(), save, by: AnswerSource::Command })
        .await?;
    let more = json!({ "id": args.id, "state": State::Approved });
    report::change(&client, &access.change, report::Verb::Granted, args.json.then_some(more))
}

pub async fn deny(args: Denial) -> Result<u8> {
    let (client, request) = find(&args).await?;
    client.access(AccessCommand::Deny { id: args.id.clone(), by: AnswerSource::Command }).await?;
    match args.json {
        true => output::json(&json!({ "id": args.id, "state": State::Denied }))?,
        false => output::line(&format!("denied {}", request.subject))?,
    }
    Ok(0)
}

async fn find(args: &Denial) -> Result<(Client, RequestStatus)> {
    let (access_states, failures) = access_states(&args.target).await?;
    for (client, access) in access_states {
        if let Some(request) = access.requests.into_iter().find(|request| request.id == args.id) {
            return Ok((client, request));
        }
    }
    failures.iter().for_each(output::error);
    bail!(
        "no running cell has the request {}\n\
         A request ends with its cell. `hotcell requests` lists those that wait.",
        escaped(&args.id)
    )
}
