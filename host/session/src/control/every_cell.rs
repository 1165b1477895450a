//! Questions that go to all of a user's cells at once, so that those which do not answer cost
//! one wait together.

use anyhow::{Error, Result};
use hotcell_cell::jobs::JobId;
use tokio::task::JoinSet;

use super::{CellEnded, Client, Registry};
use crate::{AccessCommand, AccessState, Status};

impl Registry {
    /// The status of each live cell, sorted by name.
    pub async fn statuses(&self) -> Result<Vec<Status>> {
        let mut asking = JoinSet::new();
        for client in self.live().await?.into_iter().map(Client::new) {
            asking.spawn(async move { client.status().await });
        }
        let mut statuses: Vec<_> = asking.join_all().await.into_iter().flatten().collect();
        statuses.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(statuses)
    }

    /// Ends a job of `run` if its cell can be reached, and returns once it is gone.
    pub async fn end_job(&self, run: &str, job: JobId) -> Result<()> {
        let mut asking = JoinSet::new();
        for (client, run) in
            self.live().await?.into_iter().map(|it| (Client::new(it), run.to_owned()))
        {
            asking.spawn(async move { client.end_job(&run, job).await });
        }
        while let Some(answer) = asking.join_next().await {
            if answer?.unwrap_or(false) {
                break;
            }
        }
        Ok(())
    }

    /// The grants and requests of each live cell, sorted by name, and why some did not answer.
    pub async fn access_states(&self) -> Result<(Vec<(Client, AccessState)>, Vec<Error>)> {
        let mut asking = JoinSet::new();
        for client in self.live().await?.into_iter().map(Client::new) {
            asking.spawn(async move {
                client.access(AccessCommand::List).await.map(|state| (client, state))
            });
        }
        let (mut states, mut failures) = (Vec::new(), Vec::new());
        for answer in asking.join_all().await {
            match answer {
                Ok(state) => states.push(state),
                Err(error) if error.is::<CellEnded>() => {}
                Err(error) => failures.push(error),
            }
        }
        states.sort_by(|(a, _), (b, _)| a.entry().name.cmp(&b.entry().name));
        Ok((states, failures))
    }
}
