//! `hotcell requests`, and the look into every cell that ids need.

use std::io::stdout;

use anyhow::{Error, Result, bail};
use clap::ColorChoice;
use hotcell_cell::grants::{RequestStatus, State};
use hotcell_places::Places;
use hotcell_session::control::{Client, Registry};
use hotcell_session::proposals::is_id;
use hotcell_session::{AccessCommand, AccessState};
use hotcell_text::{escaped, escaped_path};
use serde_json::json;

use super::proposals::{self, Found};
use crate::cli::figures::span;
use crate::cli::options::Target;
use crate::cli::output;
use crate::cli::paint::Screen;

/// More proposals than this get one line each.
const MOST_WITH_DIFFS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Show only these, with each diff whole
    #[arg(value_name = "ID")]
    ids: Vec<String>,

    #[command(flatten)]
    target: Target,

    /// List the answered requests too
    #[arg(long)]
    all: bool,

    /// Print them as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<u8> {
    let mut listed = Vec::new();
    let workspaces = args.target.workspaces().await?;
    let (of_proposals, of_requests): (Vec<_>, Vec<_>) = args.ids.iter().partition(|id| is_id(id));
    let proposals = match args.ids.is_empty() {
        true => proposals::all(&workspaces)?,
        false => proposals::named(&workspaces, &of_proposals)?,
    };
    let (access_states, failures) =
        match args.target.is_given() && args.target.places_without_cell().await?.is_some() {
            true => Default::default(),
            false => access_states(&args.target).await?,
        };
    let requests = || access_states.iter().flat_map(|(_, access)| &access.requests);
    if let Some(id) = of_requests.iter().find(|id| requests().all(|it| it.id != ***id)) {
        bail!("no running cell has the request {}", escaped(id));
    }
    let is_meant = |request: &&RequestStatus| match args.ids.is_empty() {
        true => args.all || request.state == State::Pending,
        false => args.ids.contains(&request.id),
    };
    for (client, access) in &access_states {
        let (cell, workspace) = (&client.entry().name, client.entry().workspace());
        for request in access.requests.iter().filter(is_meant) {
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
        let proposals: Vec<_> = proposals.iter().map(Found::to_json).collect();
        output::json(&json!({ "requests": listed, "proposals": proposals }))?;
    } else if listed.is_empty() && proposals.is_empty() {
        output::line("no request is pending")?;
    } else {
        list(&proposals, !args.ids.is_empty())?;
    }
    failures.iter().for_each(output::error);
    Ok(0)
}

fn list(proposals: &[Found<'_>], is_whole: bool) -> Result<()> {
    let screen = Screen::of(&stdout(), ColorChoice::Auto);
    let has_diffs = is_whole || proposals.len() <= MOST_WITH_DIFFS;
    for found in proposals {
        let text = has_diffs.then(|| found.text(&screen, is_whole).inspect_err(output::error));
        match text {
            Some(Ok(text)) => output::text(&text)?,
            _ => output::line(&format!("{}: {}", found.heading(), found.subject()))?,
        }
    }
    if !has_diffs {
        output::note(
            "`hotcell requests ID` shows a proposal's diff. `hotcell approve --proposals` and \
             `hotcell deny --proposals` answer all of a workspace's.",
        );
    }
    Ok(())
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
