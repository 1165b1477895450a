//! The commands with which a person lists and changes a cell's access. No tool leads here.

mod revoke;
mod spread;

use anyhow::Result;
use hotcell_cell::grants::{GrantStatus, RequestStatus, Want};
use hotcell_places::Places;
use hotcell_policy::repository;
use serde::{Deserialize, Serialize};

pub use self::revoke::forget_saved_grants;
use crate::control::{Client, Registry};
use crate::proposals::{self, Review};
use crate::supervisor::{Phase, Supervisor};
use crate::{Change, Principal};

/// What a person asks of a cell about its grants and its policy.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AccessCommand {
    /// Changes nothing.
    List,
    /// Gives the cell what a pending request asks for.
    Approve {
        /// The request's id.
        id: String,
        /// Whether later cells of the workspace get the grant too.
        save: bool,
        /// How the person answered.
        by: AnswerSource,
    },
    /// Refuses a pending request, for as long as the cell lives.
    Deny {
        /// The request's id.
        id: String,
        /// How the person answered.
        by: AnswerSource,
    },
    /// Gives the cell an access that nobody has asked for.
    Grant {
        /// The path, destination or port.
        want: Want,
        /// Whether later cells of the workspace get the grant too.
        save: bool,
    },
    /// Takes access back, and ends what could still hold it.
    Revoke {
        /// The grant's id, path, destination or port. Without one, every grant is meant.
        grant: Option<String>,
    },
    /// Puts the cell under the policy files as they are now.
    Reload,
    /// Concerns the workspace's proposals.
    Proposals(proposals::Command),
}

/// How a person answered a request. The record keeps it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AnswerSource {
    /// With `hotcell approve` or `hotcell deny`.
    Command,
    /// With a key in `hotcell top`.
    Top,
    /// In a dialog of the editor.
    Elicitation,
}

/// How a cell's access stands after an [`AccessCommand`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AccessState {
    /// The requests, answered ones too, the oldest first.
    pub requests: Vec<RequestStatus>,
    /// The grants in force.
    pub grants: Vec<GrantStatus>,
    /// Whether an editor may put requests to the person.
    pub elicit: bool,
    /// What the command changed.
    pub change: Change,
    /// The proposals for an editor's dialog, if the command asked for them.
    pub review: Option<Review>,
}

impl AccessCommand {
    /// An agent's front end may look, and may pass on what a person said in the editor's dialog.
    pub(crate) fn is_open_to(&self, principal: &Principal) -> bool {
        principal.is_person() || self.only_looks() || self.is_elicited()
    }

    pub(crate) fn only_looks(&self) -> bool {
        use proposals::Command::{Check, Offer};
        matches!(self, Self::List | Self::Proposals(Offer | Check(_)))
    }

    fn is_elicited(&self) -> bool {
        match self {
            Self::Approve { by, .. } | Self::Deny { by, .. } => *by == AnswerSource::Elicitation,
            other => matches!(other, Self::Proposals(proposals::Command::Answer(..))),
        }
    }

    /// The future must not be dropped, or a cell could be left half changed.
    pub(crate) async fn carry_out(self, supervisor: &Supervisor) -> Result<AccessState> {
        let elicit = || match supervisor.phase() {
            Phase::Running(cell) => cell.policy().grants.elicit,
            _ => false,
        };
        anyhow::ensure!(!self.is_elicited() || elicit(), "the policy's grants.elicit is off");
        let mut review = None;
        let change = match self {
            Self::List => Change::default(),
            Self::Approve { id, save, by } => supervisor.approve(&id, save, by.name()).await?,
            Self::Deny { id, by } => {
                supervisor.deny(&id, by.name()).await.map(|()| Change::default())?
            }
            Self::Grant { want, save } => supervisor.grant(want, save).await?,
            Self::Revoke { grant } => supervisor.revoke(grant.as_deref()).await?,
            Self::Reload => supervisor.reload().await?,
            Self::Proposals(command) => {
                review = command.carry_out(supervisor).await?;
                Change::default()
            }
        };
        let grants = supervisor.grants();
        Ok(AccessState {
            requests: grants.requests(),
            grants: grants.list(),
            elicit: elicit(),
            change,
            review,
        })
    }
}

/// The cells that run in any work tree of the repository, but for `first`.
async fn other_cells(places: &Places, first: Option<&Client>) -> Result<Vec<Client>> {
    let (main, mut cells) = (repository(places).workspace, Registry::of(places).live().await?);
    cells.retain(|cell| {
        first.is_none_or(|first| first.entry().name != cell.name)
            && repository(&places.at(cell.workspace())).workspace == main
    });
    Ok(cells.into_iter().map(Client::new).collect())
}

impl AnswerSource {
    fn name(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::Top => "top",
            Self::Elicitation => "elicitation",
        }
    }
}
