//! `hotcell requests`, and the look into every cell that ids need.

use anyhow::{Error, Result};
use hotcell_cell::grants::State;
use hotcell_places::Places;
use hotcell_session::control::{Client, Registry};
use hotcell_session::{AccessCommand, AccessState};
use hotcell_text::escaped_path;
use serde_json::json;

use crate::cli::figures::span;
use crate::cli::options::Target;
use crate::cli::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// List the answered ones too
    #[arg(long)]
    all: bool,

    /// Print them as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<u8> {
    let mut listed = Vec::new();
    let (access_states, failures) = access_states(&args.target).await?;
    for (client, access) in &access_states {
        let (cell, workspace) = (&client.entry().name, client.entry().workspace());
        for request in access.requests.iter().filter(|it| args.all || it.state == State::Pending) {
            let mut entry = json!(request);
            (entry["cell"], entry["workspace"]) = (json!(cell), workspace.to_string_lossy().into());
            listed.push(entry);
            if !args.json {
                let (id, state, age) = (&request.id, request.state.name(), span(request.age_ms));
                let (workspace, question) = (escaped_path(workspace), request.question());
                output::line(&format!("{id}  {state}, {age} old, in {cell} ({workspace})"))?;
                output::line(&format!("  {}", question.replace('\n', "\n  ")))?;
            }
        }
    }
    if args.json {
        output::json(&json!({ "requests": listed }))?;
    } else if listed.is_empty() {
        output::line("no request is pending")?;
    }
    failures.iter().for_each(output::error);
    Ok(0)
}

/// Asks the cell that `target` names or, if it names none, all. It also gives why some did not answer.
pub async fn access_states(target: &Target) -> Result<(Vec<(Client, AccessState)>, Vec<Error>)> {
    if target.is_given() {
        let client = target.client().await?;
        let access = client.access(AccessCommand::List).await?;
        return Ok((vec![(client, access)], Vec::new()));
    }
    Registry::of(&Places::find(None)?).access_states().await
}
