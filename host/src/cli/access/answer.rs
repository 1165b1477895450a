//! `hotcell approve` and `hotcell deny`

use std::io::{IsTerminal, Write, stderr, stdin};

use anyhow::{Result, bail, ensure};
use clap::ColorChoice;
use hotcell_cell::grants::{RequestStatus, State};
use hotcell_checkpoint::wording::count;
use hotcell_places::Places;
use hotcell_session::control::Client;
use hotcell_session::proposals::{Verdict, answer, is_id, name};
use hotcell_session::{AccessCommand, AnswerSource};
use hotcell_text::{escaped, escaped_path};
use serde_json::json;

use super::proposals::{self, Found};
use super::report;
use super::requests::access_states;
use crate::cli::confirm::confirmed;
use crate::cli::options::Target;
use crate::cli::paint::Screen;
use crate::cli::{FAILED, output};

#[derive(clap::Args)]
pub struct Denial {
    /// The ids of requests and proposals. An id is enough to find its running cell
    #[arg(value_name = "ID", required_unless_present = "proposals")]
    ids: Vec<String>,

    /// Answer every proposal of the workspace
    #[arg(long, conflicts_with = "ids")]
    proposals: bool,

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

    /// Keep the grant for later cells of this repository's work trees, in your own policy file for it
    #[arg(long)]
    save: bool,

    /// On a terminal, do not ask first
    #[arg(long)]
    yes: bool,
}

pub async fn approve(Approval { request: args, save, yes }: Approval) -> Result<u8> {
    ensure!(
        !(save && args.means_proposals()),
        "--save keeps a grant, and a proposal is none\n\
         An approved change stays on the host. Leave --save out."
    );
    let yes = yes || !stdin().is_terminal();
    let workspaces = args.workspaces().await?;
    let (requests, proposals) = args.find(&workspaces).await?;
    let mut status = 0;
    for (client, request) in requests {
        status = status.max(approve_request(&client, request, save, yes, args.json).await?);
    }
    if !proposals.is_empty() && !agrees(&proposals, yes)? {
        output::note("Nothing was changed, and what was proposed still waits.");
        return Ok(1);
    }
    Ok(status.max(args.answer_proposals(&proposals, Verdict::Approve).await?))
}

pub async fn deny(args: Denial) -> Result<u8> {
    let workspaces = args.workspaces().await?;
    let (requests, proposals) = args.find(&workspaces).await?;
    for (client, RequestStatus { id, subject, .. }) in requests {
        client.access(AccessCommand::Deny { id: id.clone(), by: AnswerSource::Command }).await?;
        match args.json {
            true => output::json(&json!({ "id": id, "state": State::Denied }))?,
            false => output::line(&format!("denied {subject}"))?,
        }
    }
    args.answer_proposals(&proposals, Verdict::Deny).await
}

async fn approve_request(
    client: &Client,
    request: RequestStatus,
    save: bool,
    yes: bool,
    as_json: bool,
) -> Result<u8> {
    if request.state == State::Pending {
        // The agent showed the person this command, and may have told them anything about it.
        let (cell, workspace) = (&client.entry().name, escaped_path(client.entry().workspace()));
        writeln!(stderr(), "In the cell {cell} ({workspace}):\n{}", request.question())?;
        if !confirmed(yes, "Allow it?")? {
            output::note("The request stays pending.");
            return Ok(1);
        }
    }
    let more = json!({ "id": request.id, "state": State::Approved });
    let command = AccessCommand::Approve { id: request.id, save, by: AnswerSource::Command };
    let access = client.give(command).await?;
    report::change(client, &access.change, report::Verb::Granted, as_json.then_some(more))
}

/// Shows each diff whole, and asks once.
fn agrees(proposals: &[Found<'_>], yes: bool) -> Result<bool> {
    let screen = Screen::of(&stderr(), ColorChoice::Auto);
    for found in proposals {
        stderr().write_all(found.text(&screen, true)?.as_bytes())?;
    }
    confirmed(yes, &format!("Make {} on the host?", count(proposals.len(), "change")))
}

impl Denial {
    fn means_proposals(&self) -> bool {
        self.proposals || self.ids.iter().any(|id| is_id(id))
    }

    /// Those whose proposals may be meant. `--proposals` never reaches beyond one.
    async fn workspaces(&self) -> Result<Vec<Places>> {
        let mut workspaces = Vec::new();
        if self.means_proposals() {
            workspaces = self.target.workspaces().await?;
        }
        if self.proposals {
            workspaces.truncate(1);
        }
        Ok(workspaces)
    }

    /// Finds all before any is answered, so that a mistyped id changes nothing.
    async fn find<'a>(
        &self,
        workspaces: &'a [Places],
    ) -> Result<(Vec<(Client, RequestStatus)>, Vec<Found<'a>>)> {
        if self.proposals {
            return Ok((Vec::new(), proposals::all(workspaces)?));
        }
        let (of_proposals, of_requests): (Vec<_>, Vec<_>) =
            self.ids.iter().partition(|id| is_id(id));
        ensure!(
            !self.json || of_requests.is_empty() || self.ids.len() == 1,
            "--json tells of one request, or of any number of proposals\n\
             Answer each request with a command of its own."
        );
        let mut requests = Vec::new();
        for id in of_requests {
            requests.push(find_request(&self.target, id).await?);
        }
        Ok((requests, proposals::named(workspaces, &of_proposals)?))
    }

    /// One that fails still waits, and does not hold up the others.
    async fn answer_proposals(&self, all: &[Found<'_>], verdict: Verdict) -> Result<u8> {
        let (mut status, mut results, mut lines) = (0, Vec::new(), String::new());
        for some in all.chunk_by(|a, b| a.places.workspace == b.places.workspace) {
            let places = some[0].places;
            let proposals: Vec<_> = some.iter().map(|found| found.proposal.clone()).collect();
            let outcomes = answer(places, &proposals, verdict, AnswerSource::Command).await;
            for (found, outcome) in some.iter().zip(outcomes) {
                let (id, path) = (found.proposal.id(), name(places, &found.proposal));
                let state = match &outcome {
                    Ok(()) => {
                        lines += &format!("{} {id}: {}\n", verdict.state().name(), found.subject());
                        verdict.state()
                    }
                    Err(error) => {
                        output::error(error);
                        status = FAILED;
                        if found.proposal.is_stale() { State::Stale } else { State::Pending }
                    }
                };
                let (path, error) = (path.to_string_lossy(), outcome.err());
                let error = error.map(|error| format!("{error:#}"));
                results.push(json!({ "id": id, "path": path, "state": state, "error": error }));
            }
        }
        match self.json {
            true if self.means_proposals() => output::json(&json!({ "proposals": results }))?,
            false if self.proposals && all.is_empty() => output::line("no proposal waits")?,
            _ => output::text(&lines)?,
        }
        Ok(status)
    }
}

async fn find_request(target: &Target, id: &str) -> Result<(Client, RequestStatus)> {
    let (access_states, failures) = access_states(target).await?;
    for (client, access) in access_states {
        if let Some(request) = access.requests.into_iter().find(|request| request.id == id) {
            return Ok((client, request));
        }
    }
    failures.iter().for_each(output::error);
    bail!(
        "no running cell has the request {}\n\
         A request ends with its cell. `hotcell requests` lists those that wait.",
        escaped(id)
    )
}
