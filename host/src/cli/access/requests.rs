//! `hotcell requests`, and the look into every cell that ids need.

use anyhow::{Error, Result};
use hotcell_cell::grants::State;
use hotcell_places::Places;
use hotcell_session::control::{Client, Ledger, Order, Registry};
use hotcell_text::escaped_path;
use serde_json::json;
use tokio::task::JoinSet;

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
    let (ledgers, failures) = ledgers(&args.target).await?;
    for (client, ledger) in &ledgers {
        let (cell, workspace) = (&client.entry().name, client.entry().workspace());
        for request in ledger.requests.iter().filter(|it| args.all || it.state == State::Pending) {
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

/// Of the cell that `target` names or, if it names none, of all. With them, why some did not answer.
pub async fn ledgers(target: &Target) -> Result<(Vec<(Client, Ledger)>, Vec<Error>)> {
    if target.is_given() {
        let client = target.client().await?;
        let ledger = client.order(Order::List).await?;
        return Ok((vec![(client, ledger)], Vec::new()));
    }
    let mut asking = JoinSet::new();
    for client in Registry::of(&Places::find(None)?).live().await?.into_iter().map(Client::new) {
        asking.spawn(async move { client.order(Order::List).await.map(|ledger| (client, ledger)) });
    }
    let (mut ledgers, mut failures) = (Vec::new(), Vec::new());
    for answer in asking.join_all().await {
        match answer {
            Ok(ledger) => ledgers.push(ledger),
            Err(error) if Client::was_absent(&error) => {}
            Err(error) => failures.push(error),
        }
    }
    ledgers.sort_by(|(a, _), (b, _)| a.entry().name.cmp(&b.entry().name));
    Ok((ledgers, failures))
}
