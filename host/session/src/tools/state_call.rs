//! What `todo`, `workflow` and `memory` share: the call to the hands.

use anyhow::{Result, anyhow};
use hotcell_protocol::message::{StateOp, Stored};
use hotcell_text::escaped_path;

use super::Outcome;
use super::call::Call;

/// `report` makes the outcome, or gives none for an answer that does not fit the call.
pub async fn perform(
    call: &Call,
    op: StateOp,
    report: impl FnOnce(Stored) -> Option<Outcome>,
) -> Result<Outcome> {
    let mut outcome = match call.cell.state(op).await {
        Ok(reply) => {
            let mut outcome = report(reply.found).ok_or_else(misfit)?;
            outcome.add_notes(reply.notes);
            outcome
        }
        Err(error) => Outcome::failure(&error.into()),
    };
    // The hands name its files, but do not know where the folder lies on the host.
    let names_a_file = |text: &str| text.contains(".json");
    let notes = outcome.fields.get("notes").map(ToString::to_string);
    if outcome.error().into_iter().chain(notes.as_deref()).any(names_a_file) {
        let folder = escaped_path(&call.cell.places().workflow_state());
        outcome.add_notes([format!("A person finds the state folder at {folder} on the host.")]);
    }
    Ok(outcome)
}

/// The error for a reply that does not fit its request.
pub fn misfit() -> anyhow::Error {
    anyhow!("the cell answered another question than it was asked")
}
