//! What a person orders about a cell's access. No tool leads here.

use anyhow::Result;
use hotcell_cell::grants::{GrantStatus, RequestStatus, Want};
use serde::{Deserialize, Serialize};

use crate::tools::{Change, Phase, Workbench};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    List,
    Approve {
        id: String,
        save: bool,
        by: Way,
    },
    Deny {
        id: String,
        by: Way,
    },
    Grant {
        want: Want,
        save: bool,
    },
    /// Without a name, all.
    Revoke {
        grant: Option<String>,
    },
    Reload,
}

/// How a person answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    Command,
    Top,
    Elicitation,
}

/// The answer to every order: how things stand afterwards.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ledger {
    /// Answered ones too, the oldest first.
    pub requests: Vec<RequestStatus>,
    pub grants: Vec<GrantStatus>,
    /// Whether an editor may put requests to the person.
    pub elicit: bool,
    pub change: Change,
}

impl Order {
    /// The future must not be dropped, or a cell could be left half changed.
    pub(super) async fn carry_out(self, workbench: &Workbench) -> Result<Ledger> {
        let elicit = || match workbench.phase() {
            Phase::Running(cell) => cell.policy().grants.elicit,
            _ => false,
        };
        let is_elicited = matches!(
            self,
            Self::Approve { by: Way::Elicitation, .. } | Self::Deny { by: Way::Elicitation, .. }
        );
        anyhow::ensure!(!is_elicited || elicit(), "the policy's grants.elicit is off");
        let change = match self {
            Self::List => Change::default(),
            Self::Approve { id, save, by } => workbench.approve(&id, save, by.name()).await?,
            Self::Deny { id, by } => {
                workbench.deny(&id, by.name()).await.map(|()| Change::default())?
            }
            Self::Grant { want, save } => workbench.grant(want, save).await?,
            Self::Revoke { grant } => workbench.revoke(grant.as_deref()).await?,
            Self::Reload => workbench.reload().await?,
        };
        let grants = workbench.grants();
        Ok(Ledger { requests: grants.requests(), grants: grants.list(), elicit: elicit(), change })
    }
}

impl Way {
    fn name(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::Top => "top",
            Self::Elicitation => "elicitation",
        }
    }
}
