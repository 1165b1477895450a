//! What `sandbox_request` tells an agent about proposals.

use std::time::Duration;

use anyhow::Result;
use hotcell_cell::grants::State;
use hotcell_guard::proposals::Proposals;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::Outcome;
use super::call::Call;
use crate::proposals::{self, Reference};

const GLANCE: Duration = Duration::from_millis(100);
/// An answer is carried out before the cell hears which it was. This many glances cover the gap.
const GLANCES_FOR_NEWS: usize = 20;
const MOST_LISTED: usize = 50;

/// Where the proposal stands. It is an error if it is gone and the cell has not heard why.
pub fn state(call: &Call, id: &str) -> Result<State> {
    if let Some(state) = call.cell.grants().answer_to_proposal(id) {
        return Ok(state);
    }
    let proposal = Proposals::of(call.cell.places()).get(id)?;
    Ok(if proposal.is_stale() { State::Stale } else { State::Pending })
}

/// Waits until the proposal is no longer pending, or `patience` has run out.
pub async fn wait(call: &Call, id: &str, patience: Duration) {
    let (store, deadline) = (Proposals::of(call.cell.places()), Instant::now() + patience);
    let Ok(reference) = store.get(id).map(|it| Reference::to(&it)) else { return };
    while let Some(proposal) = reference.find(&store) {
        if proposal.is_stale() || Instant::now() >= deadline {
            break;
        }
        sleep(GLANCE).await;
    }
    for _ in 0..GLANCES_FOR_NEWS {
        if reference.find(&store).is_some() || call.cell.grants().answer_to_proposal(id).is_some() {
            return;
        }
        sleep(GLANCE).await;
    }
}

pub fn report(id: &str, state: State) -> Outcome {
    let command = format!("hotcell approve {id}");
    let message = match state {
        State::Pending => format!(
            "A person can make the change on the host by running `{command}` there. Show them \
             that command."
        ),
        State::Approved => "The host has the change.".into(),
        State::Denied => {
            "A person said no. Do not make the change again, and do not look for a way round."
                .into()
        }
        State::Stale => {
            "The host's file has changed since. Make the change again if it is still needed.".into()
        }
    };
    let mut outcome = Outcome::new(format!("proposal {id}: {}\n{message}", state.name()));
    outcome.set("id", id);
    outcome.set("state", state.name());
    outcome.set("message", message);
    if state == State::Pending {
        outcome.set("command", command);
    }
    outcome
}

/// The newest proposals of the workspace.
pub fn listed(call: &Call) -> Value {
    let places = call.cell.places();
    let (all, _) = Proposals::of(places).all().unwrap_or_default();
    let newest = &all[all.len().saturating_sub(MOST_LISTED)..];
    newest.iter().map(|proposal| proposals::to_json(places, proposal)).collect()
}
