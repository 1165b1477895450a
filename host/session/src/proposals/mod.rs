//! Showing and answering the changes to protected files that wait for a person.
//!
//! A proposal belongs to its workspace, so [`answer`] needs no cell. A running cell hears of the
//! answer only to record it. The editor's dialog does go through the cell, which knows the policy
//! and the secrets.

mod diff;
mod review;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use hotcell_cell::grants::State;
use hotcell_guard::proposals::{Change, Proposal, Proposals};
use hotcell_places::Places;
use hotcell_text::{escaped, escaped_path};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::JoinSet;

pub use self::diff::Diff;
pub use self::review::Review;
use crate::control::{Client, Registry};
use crate::supervisor::{Phase, Supervisor};
use crate::{AccessCommand, AnswerSource};

/// How long a cell gets to take an answer on its record.
const TELLING: Duration = Duration::from_secs(2);
/// How many proposals one event of the record names.
const IN_ONE_EVENT: usize = 20;

/// What a person says to a proposal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The change is made on the host.
    Approve,
    /// The change is forgotten.
    Deny,
}

/// Names one version of a proposal, and finds it without a search.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reference {
    id: String,
    path: OsString,
}

/// What a cell is asked about its workspace's proposals.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Gives a review of the new proposals, if an editor may ask. Each is offered once.
    Offer,
    /// Gives the review back while any of its proposals waits.
    Check(Review),
    /// Carries out what a person said in the editor's dialog.
    Answer(Review, Verdict),
    /// Records an answer that was carried out already.
    Record(Vec<Reference>, Verdict, AnswerSource),
}

impl Verdict {
    /// The state in which it leaves a proposal.
    pub fn state(self) -> State {
        match self {
            Self::Approve => State::Approved,
            Self::Deny => State::Denied,
        }
    }
}

impl Reference {
    pub(crate) fn to(proposal: &Proposal) -> Self {
        Self { id: proposal.id().to_owned(), path: proposal.path().into() }
    }

    /// The proposal, unless it was answered or a newer version took its place.
    pub(crate) fn find(&self, store: &Proposals) -> Option<Proposal> {
        store.at(self.path.as_ref()).filter(|now| now.id() == self.id)
    }
}

/// Whether `id` is meant for a proposal, and not for a request.
pub fn is_id(id: &str) -> bool {
    id.starts_with('p')
}

/// The proposal's path, from the workspace if it is beneath that.
pub fn name<'a>(places: &Places, proposal: &'a Proposal) -> &'a Path {
    proposal.path().strip_prefix(&places.workspace).unwrap_or(proposal.path())
}

/// What the proposal would do, such as "change .envrc". It is safe to show.
pub fn subject(places: &Places, proposal: &Proposal) -> String {
    let verb = match proposal.change() {
        Change::Add => "add",
        Change::Change => "change",
        Change::Remove => "remove",
    };
    format!("{verb} {}", escaped_path(name(places, proposal)))
}

/// What a person decides on, beside the diff. It is safe to show.
pub fn question(places: &Places, proposal: &Proposal) -> String {
    let (subject, reason) = (subject(places, proposal), escaped(proposal.reason()));
    let stale = match proposal.is_stale() {
        true => "\nThe host's file has changed since, so this is stale and can only be denied.",
        false => "",
    };
    format!("A cell proposes to {subject}\nIt waits because the path is {reason}.{stale}")
}

/// Describes a proposal as `--json` and the tool do.
pub fn to_json(places: &Places, proposal: &Proposal) -> Value {
    json!({
        "id": proposal.id(),
        "path": name(places, proposal).to_string_lossy(),
        "change": proposal.change(),
        "stale": proposal.is_stale(),
        "reason": proposal.reason(),
        "time": proposal.time(),
    })
}

/// Carries out a person's answer to each proposal, and gives what came of each. The workspace's
/// running cells record it.
pub async fn answer(
    places: &Places,
    proposals: &[Proposal],
    verdict: Verdict,
    by: AnswerSource,
) -> Vec<Result<()>> {
    let (store, all) = (Proposals::of(places), proposals.iter().map(Reference::to));
    let outcomes: Vec<_> = all.clone().map(|it| carry_out(&store, &it, verdict)).collect();
    let done = all.zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
    let done: Vec<_> = done.map(|(reference, _)| reference).collect();
    let mut telling = JoinSet::new();
    for entry in Registry::of(places).live().await.unwrap_or_default() {
        if entry.workspace() == places.workspace && !done.is_empty() {
            let command = AccessCommand::Proposals(Command::Record(done.clone(), verdict, by));
            telling.spawn(async move { Client::new(entry).access(command).await });
        }
    }
    let _ = tokio::time::timeout(TELLING, telling.join_all()).await;
    outcomes
}

fn carry_out(store: &Proposals, reference: &Reference, verdict: Verdict) -> Result<()> {
    let Some(proposal) = reference.find(store) else {
        anyhow::bail!(
            "the proposal {} was answered meanwhile, or a newer version took its place\n\
             `hotcell requests` lists those that wait.",
            escaped(&reference.id)
        )
    };
    match verdict {
        Verdict::Approve => store.approve(&proposal),
        Verdict::Deny => store.deny(&proposal),
    }
}

impl Command {
    pub(crate) async fn carry_out(self, supervisor: &Supervisor) -> Result<Option<Review>> {
        let cell = match supervisor.phase() {
            Phase::Running(cell) if cell.policy().grants.elicit => Some(cell),
            _ => None,
        };
        match (self, cell) {
            (Self::Record(done, verdict, by), _) => record(supervisor, &done, verdict, by),
            (_, None) => {}
            (Self::Offer, Some(cell)) => {
                return Ok(Review::of(&cell, &supervisor.grants().take_new_proposals().await));
            }
            (Self::Check(review), Some(cell)) => {
                let store = Proposals::of(cell.places());
                let waits = review.shown.iter().any(|it| it.find(&store).is_some());
                return Ok(waits.then_some(review));
            }
            (Self::Answer(review, verdict), Some(cell)) => {
                let store = Proposals::of(cell.places());
                let (mut done, mut failures) = (Vec::new(), Vec::new());
                for reference in review.shown {
                    match carry_out(&store, &reference, verdict) {
                        Ok(()) => done.push(reference),
                        Err(error) => failures.push(format!("{error:#}").replace('\n', ". ")),
                    }
                }
                record(supervisor, &done, verdict, AnswerSource::Elicitation);
                let mut failures = failures.join(" ");
                cell.secrets().redact_text(&mut failures);
                ensure!(failures.is_empty(), "{failures}");
            }
        }
        Ok(None)
    }
}

fn record(supervisor: &Supervisor, done: &[Reference], verdict: Verdict, by: AnswerSource) {
    let state = verdict.state();
    done.iter().for_each(|it| supervisor.grants().remember_answer(&it.id, state));
    for some in done.chunks(IN_ONE_EVENT) {
        let named = some.iter().map(|it| json!({"id": it.id, "path": it.path.to_string_lossy()}));
        let named: Vec<_> = named.collect();
        supervisor
            .recorder()
            .event("answer", json!({"proposals": named, "state": state, "by": by}));
    }
}
