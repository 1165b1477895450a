//! Giving a saved destination to the cells that already run in the repository's work trees.

use anyhow::Result;
use hotcell_cell::grants::Want;
use hotcell_places::Places;

use super::{AccessCommand, AccessState, other_cells};
use crate::control::{CellEnded, Client};

impl Client {
    /// As [`Self::access`], for a command that gives something. A destination that it saves reaches
    /// the repository's other cells at once. A path or a port waits for their next start or reload,
    /// since it could end their jobs or take the port.
    pub async fn give(&self, command: AccessCommand) -> Result<AccessState> {
        let mut state = self.access(command).await?;
        let saved = state.change.grants.iter().filter(|grant| grant.saved);
        let saved: Vec<_> = saved.filter_map(|grant| grant.subject.network.clone()).collect();
        if saved.is_empty() {
            return Ok(state);
        }
        let places = Places::find(None)?.at(self.entry().workspace());
        for other in other_cells(&places, Some(self)).await? {
            for place in &saved {
                let command =
                    AccessCommand::Grant { want: Want::Network(place.clone()), save: true };
                let failure = other.access(command).await.err().filter(|it| !it.is::<CellEnded>());
                let name = &other.entry().name;
                let note = |error| format!("The cell {name} did not get {place}: {error:#}");
                state.change.notes.extend(failure.map(note));
            }
        }
        Ok(state)
    }
}
