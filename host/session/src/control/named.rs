//! A session's hold on a cell that it knows by name, across the ends of that cell.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::wire::Writer;
use super::{Client, Name};
use crate::CellConfig;

/// How long a list of tools waits for the cell's start hooks.
const LISTING: Duration = Duration::from_secs(5);

/// Joins or starts the cell when it is first needed, and keeps it from idling.
pub struct NamedCell {
    name: Name,
    config: CellConfig,
    /// Names the holder of the session's locks.
    connection: Option<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The task ends with the cell, and tells whether that was stopped on purpose.
    current: Option<(Client, JoinHandle<bool>)>,
    /// The tools that the cell hides, and what keeps our locks there.
    attendance: Option<(Vec<String>, Writer)>,
    /// Then only a person starts it again.
    was_stopped: bool,
    /// The agent has yet to be told that the cell is a new one.
    is_replaced: bool,
}

impl NamedCell {
    pub fn new(name: Name, config: CellConfig, connection: Option<String>) -> Self {
        Self { name, config, connection, state: Mutex::default() }
    }

    /// Joins or starts the cell, unless that is done.
    pub async fn client(&self) -> Result<Client> {
        let (mut state, name) = (self.state.lock().await, &self.name);
        if let Some((_, ended)) = state.current.take_if(|(_, ended)| ended.is_finished()) {
            (state.was_stopped, state.is_replaced) = (ended.await?, true);
        }
        if let Some((client, _)) = &state.current {
            return Ok(client.clone());
        }
        let joined = if state.was_stopped {
            self.config.join(name).await?.with_context(|| {
                format!(
                    "the cell was stopped\nA person can start it again: `hotcell up --cell {name}`."
                )
            })?
        } else {
            self.config.join_or_start(Some(name)).await?
        };
        if self.connection.is_some() {
            state.attendance = Some(joined.client.attend(self.connection.clone()).await?);
        }
        state.current = Some((joined.client.clone(), tokio::spawn(joined.keep_alive.ended())));
        Ok(joined.client)
    }

    /// The cell that was joined last. No other is started.
    pub async fn current(&self) -> Result<Client> {
        let state = self.state.lock().await;
        state.current.as_ref().map(|(client, _)| client.clone()).context("the cell has ended")
    }

    pub async fn hidden_tools(&self) -> Vec<String> {
        let asking = async {
            let client = self.client().await.ok()?;
            match &self.state.lock().await.attendance {
                Some((hidden, _)) => Some(hidden.clone()),
                None => client.attend(None).await.ok().map(|(hidden, _)| hidden),
            }
        };
        timeout(LISTING, asking).await.ok().flatten().unwrap_or_default()
    }

    /// The note that says, once, that the cell is a new one.
    pub fn take_note(&self) -> Option<String> {
        let note = "The cell has ended and started afresh: its jobs are gone and /tmp is empty.";
        let is_due = self.state.try_lock().is_ok_and(|mut it| std::mem::take(&mut it.is_replaced));
        is_due.then(|| note.to_owned())
    }
}
