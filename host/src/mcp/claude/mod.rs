//! What Claude Code needs beyond MCP: each call works in its caller's checkout, and plan mode has a
//! way to its file.

mod checkout;
mod plan;

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use hotcell_editors::claude::Origin;
use hotcell_places::Places;
use hotcell_session::Session;
use hotcell_session::tools::Outcome;
use rmcp::RoleServer;
use rmcp::service::RequestContext;
use serde_json::Value;

pub use self::plan::{PLAN, describe as describe_plan};

/// The key of `_meta` under which Claude Code gives the name that its hooks know a call by.
const CALL_ID: &str = "claudecode/toolUseId";

/// What the server knew when it started.
pub struct Claude {
    places: Places,
    started_in: PathBuf,
}

pub fn is_the_client(context: &RequestContext<RoleServer>) -> bool {
    context.client_info().is_some_and(|client| client.name == "claude-code")
}

impl Claude {
    pub fn new(places: Places) -> Self {
        let started_in = env::current_dir().unwrap_or_else(|_| places.workspace.clone());
        Self { places, started_in }
    }

    /// What the hook left for this call. It can be taken once.
    pub fn origin(&self, context: &RequestContext<RoleServer>) -> Option<Origin> {
        Origin::take(&self.places, context.meta.get(CALL_ID)?.as_str()?)
    }

    /// The session in which to make a call of one of the cell's tools, or why it must not be made.
    pub fn session_for(
        &self,
        session: &Session,
        origin: Option<&Origin>,
        tool: &str,
        arguments: &Value,
    ) -> Result<Session> {
        plan::check_path_is_another(&self.places, origin, arguments)?;
        let folder = self.folder_for(origin, tool, arguments)?;
        Ok(folder.map_or_else(|| session.clone(), |folder| session.in_folder(&folder)))
    }

    /// Answers a call of the tool [`PLAN`].
    pub async fn plan(
        &self,
        session: &Session,
        origin: Option<Origin>,
        arguments: Value,
    ) -> Outcome {
        let called = plan::call(&self.places, session, origin, arguments).await;
        called.unwrap_or_else(|error| Outcome::failure(&error))
    }
}
