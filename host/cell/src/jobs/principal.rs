//! For whom a job runs. No job starts without a principal.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Who asks something of a cell. What a client may do and see follows from its principal, and
/// not from the front end that it came through.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Principal {
    /// A person, whose streamed commands pass their output on unchanged.
    Person {
        /// The role of the policy that the person chose to work under.
        role: Option<String>,
    },
    /// An agent, which is never shown the value of an exposed secret.
    Agent {
        /// The role of the policy that limits the agent.
        role: Option<String>,
    },
}

impl Principal {
    /// A person under no role. The policy's hooks run for this principal too.
    pub const PERSON: Self = Self::Person { role: None };

    /// The name of the role that limits this principal.
    pub fn role(&self) -> Option<&str> {
        let (Self::Person { role } | Self::Agent { role }) = self;
        role.as_deref()
    }

    /// Whether this principal is a person, under whatever role.
    pub fn is_person(&self) -> bool {
        matches!(self, Self::Person { .. })
    }
}

/// Who started a job, and from where.
#[derive(Debug, Clone)]
pub struct Owner {
    /// For whom the job runs.
    pub principal: Principal,
    /// The scope of the tool call that started the job. Any other job is in every scope.
    pub scope: Option<PathBuf>,
}

impl From<Principal> for Owner {
    fn from(principal: Principal) -> Self {
        Self { principal, scope: None }
    }
}
