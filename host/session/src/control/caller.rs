//! Where an agent's calls go: to a cell of our own, or to one that we joined.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::wire::Writer;
use super::{Client, Ledger, Order, Wanted};
use crate::tools::{Outcome, Session, Settings, Workbench};

pub(super) const DOWNED: &str =
    "a person stopped it with `hotcell down`\nAsk them to restart this server.";

/// How long a list of tools waits for the cell's start hooks.
const LISTING: Duration = Duration::from_secs(5);

pub enum Caller {
    Own(Session, Arc<Workbench>),
    Joined(Arc<Guest>),
}

impl Caller {
    /// A list is better too long than late, and the cell refuses a hidden tool anyway.
    pub async fn hidden_tools(&self) -> Vec<String> {
        match self {
            Self::Own(session, _) => session.hidden_tools(),
            Self::Joined(guest) => {
                let asking = async {
                    guest.client().await.ok()?;
                    guest.stay.lock().await.attendance.as_ref().map(|(hidden, _)| hidden.clone())
                };
                timeout(LISTING, asking).await.ok().flatten().unwrap_or_default()
            }
        }
    }

    /// For what the person says through the editor. It is carried out even if the future is dropped.
    pub async fn order(&self, order: Order) -> Result<Ledger> {
        match self {
            Self::Own(_, workbench) => {
                let workbench = Arc::clone(workbench);
                tokio::spawn(async move { order.carry_out(&workbench).await }).await?
            }
            Self::Joined(guest) => {
                // A request ends with its cell, so no other is started for it.
                let client = guest.stay.lock().await.current.as_ref().map(|(it, _)| it.clone());
                client.context("the cell has ended")?.order(order).await
            }
        }
    }

    /// As [`Session::call`].
    pub async fn call(
        &self,
        tool: &str,
        arguments: Value,
        cancel: &CancellationToken,
        progress: Option<mpsc::Sender<String>>,
    ) -> Outcome {
        match self {
            Self::Own(session, _) => session.call(tool, arguments, cancel, progress).await,
            Self::Joined(guest) => {
                let called =
                    cancel.run_until_cancelled(guest.call(tool, arguments, progress)).await;
                let called = called.unwrap_or_else(|| Err(anyhow!("the call was cancelled")));
                called.unwrap_or_else(|error| Outcome::failure(&error))
            }
        }
    }
}

/// A client of a named cell, which it keeps from idling.
pub struct Guest {
    wanted: Wanted,
    settings: Settings,
    stay: Mutex<Stay>,
}

#[derive(Default)]
struct Stay {
    /// The task ends with the cell, and tells whether that was stopped on purpose.
    current: Option<(Client, JoinHandle<bool>)>,
    /// The tools that the cell hides, and what keeps our locks there.
    attendance: Option<(Vec<String>, Writer)>,
    /// Then only a person starts it again.
    was_stopped: bool,
    /// The agent has yet to be told that the cell is a new one.
    moved: bool,
}

impl Guest {
    pub fn new(wanted: Wanted, settings: Settings) -> Arc<Self> {
        Arc::new(Self { wanted, settings, stay: Mutex::default() })
    }

    /// Joins or starts the cell, unless that is done.
    pub async fn client(&self) -> Result<Client> {
        let mut stay = self.stay.lock().await;
        if let Some((_, ended)) = stay.current.take_if(|(_, ended)| ended.is_finished()) {
            (stay.was_stopped, stay.moved) = (ended.await?, true);
        }
        if let Some((client, _)) = &stay.current {
            return Ok(client.clone());
        }
        let joined = if stay.was_stopped {
            let name = self.wanted.name.as_ref().map(|name| format!(" --cell {name}"));
            self.wanted.join().await?.with_context(|| {
                let name = name.unwrap_or_default();
                format!("the cell was stopped\nA person can start it again: `hotcell up{name}`.")
            })?
        } else {
            self.wanted.join_or_start().await?
        };
        if let Some(connection) = &self.settings.connection {
            stay.attendance = Some(joined.client.attend(connection.clone()).await?);
        }
        stay.current = Some((joined.client.clone(), tokio::spawn(joined.hold.ended())));
        Ok(joined.client)
    }

    async fn call(
        &self,
        tool: &str,
        arguments: Value,
        progress: Option<mpsc::Sender<String>>,
    ) -> Result<Outcome> {
        let client = self.client().await?;
        let mut outcome = client.call(tool, arguments, self.settings.clone(), progress).await?;
        if self.stay.try_lock().is_ok_and(|mut stay| std::mem::take(&mut stay.moved)) {
            outcome.add_notes(["The cell has ended and started afresh: its jobs are gone and \
                /tmp is empty."
                .to_owned()]);
        }
        Ok(outcome)
    }
}
