//! One connection's use of a workbench.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use hotcell_cell::Cell;
use hotcell_cell::jobs::Jobs;
use hotcell_policy::Role;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{FileCall, FileOp, FileReply};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::locks::Locks;
use super::logged::Logged;
use super::{Outcome, Workbench, arguments, state_call};

pub const DEFAULT_MAX_OUTPUT: u64 = 16 << 10;
const LEAST_OUTPUT: u64 = 64;
const MOST_OUTPUT: u64 = 4 << 20;

/// What a connection chose. One that joined a cell sends this with each call.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Settings {
    pub folder: Folder,
    pub max_output: u64,
    pub role: Option<String>,
    /// Names the holder of its locks. Without one, that is the cell.
    pub connection: Option<String>,
}

/// A working folder, as it was asked for. serde takes no path that is not UTF-8, so these are strings.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Folder {
    /// The host folder that the client was started in, which counts only if it lies in the workspace.
    started_in: Option<OsString>,
    /// From there, or else from the workspace.
    given: Option<OsString>,
}

impl Folder {
    pub fn from_here(given: Option<PathBuf>) -> Self {
        Self {
            started_in: std::env::current_dir().ok().map(Into::into),
            given: given.map(Into::into),
        }
    }

    /// The absolute path in a cell on `workspace`.
    pub fn within(&self, workspace: &Path) -> PathBuf {
        let here =
            self.started_in.as_ref().map(Path::new).filter(|here| here.starts_with(workspace));
        let start = here.unwrap_or(workspace);
        self.given
            .as_ref()
            .map_or_else(|| start.to_owned(), |given| start.join(given).components().collect())
    }

    /// Where a call works. The cell resolves it, so that one folder has one name.
    async fn scoped(&self, cell: &Cell, scope: Option<&str>) -> Result<PathBuf> {
        let folder = self.within(&cell.places().workspace);
        if scope.is_none() && self.given.is_none() {
            return Ok(folder);
        }
        let op = FileOp::Scope { path: WirePath::new(scope.unwrap_or(".")) };
        match cell.file(FileCall { cwd: WirePath::new(folder), read_only: false, op }).await? {
            FileReply::Scope(real) if real.as_path().is_absolute() => Ok(real.as_path().to_owned()),
            _ => Err(state_call::misfit()),
        }
    }
}

pub struct Session {
    workbench: Arc<Workbench>,
    settings: Settings,
    locks: Arc<Locks>,
}

/// What a tool works with.
pub struct Call {
    pub cell: Arc<Cell>,
    /// The scope, which is absolute. Every relative path starts here.
    pub cwd: PathBuf,
    pub role: Option<Role>,
    /// Takes a line now and then while the call waits, if the caller wants any.
    pub progress: Option<mpsc::Sender<String>>,
    workbench: Arc<Workbench>,
    locks: Arc<Locks>,
    max_output: u64,
}

impl Session {
    pub fn new(workbench: Arc<Workbench>, settings: Settings) -> Self {
        let locks = workbench.holders().of(settings.connection.as_deref());
        Self { workbench, settings, locks }
    }

    pub fn hidden_tools(&self) -> Vec<String> {
        self.workbench.hidden_tools()
    }

    pub async fn call(
        &self,
        tool: &str,
        arguments: Value,
        cancel: &CancellationToken,
        progress: Option<mpsc::Sender<String>>,
    ) -> Outcome {
        let role = self.settings.role.as_deref();
        let logged = Logged::begin(self.workbench.recorder(), tool, &arguments, role);
        let Some(result) = cancel.run_until_cancelled(self.run(tool, arguments, progress)).await
        else {
            // Nobody reads this one, so the notes wait for the next.
            return Outcome::failure(&anyhow!("the call was cancelled"));
        };
        let mut outcome = result.unwrap_or_else(|error| Outcome::failure(&error));
        logged.end(&outcome);
        outcome.add_notes(self.workbench.take_notes());
        outcome
    }

    async fn run(
        &self,
        tool: &str,
        arguments: Value,
        progress: Option<mpsc::Sender<String>>,
    ) -> Result<Outcome> {
        let tool = super::find(tool)?;
        let cell = self.workbench.cell().await.context("the cell cannot start")?;
        if cell.policy().hidden_tools.contains(&tool.name) {
            let why = anyhow!("the policy's tools.hide turns the tool `{}` off", tool.name);
            return Err(cell.recorder().refused(why));
        }
        let Settings { folder, max_output, role, .. } = &self.settings;
        let role = role.as_deref().map(|name| cell.policy().role(name)).transpose()?;
        let (arguments, scope) = arguments::split(arguments)
            .with_context(|| format!("bad arguments for {}", tool.name))?;
        let cwd = folder.scoped(&cell, scope.as_deref()).await?;
        let (workbench, locks) = (Arc::clone(&self.workbench), Arc::clone(&self.locks));
        let call = Call { cell, cwd, role, progress, workbench, locks, max_output: *max_output };
        let ran = (tool.run)(arguments, &call).await;
        let mut outcome = ran.unwrap_or_else(|error| Outcome::failure(&error));
        call.cell.secrets().redact_text(&mut outcome.text);
        call.cell.secrets().redact_fields(&mut outcome.fields);
        Ok(outcome)
    }
}

impl Call {
    pub fn jobs(&self) -> &Jobs {
        self.workbench.jobs()
    }

    pub fn locks(&self) -> &Locks {
        &self.locks
    }

    pub fn read_only_role(&self) -> Option<&Role> {
        self.role.as_ref().filter(|role| role.read_only)
    }

    /// Records that a rule stopped this call.
    pub fn refused(&self, why: anyhow::Error) -> anyhow::Error {
        self.cell.recorder().refused(why)
    }

    /// For what the kernel cannot refuse a read-only role, since the hands write it.
    pub fn check_may_write(&self, what: &str) -> Result<()> {
        let Some(Role { name, .. }) = self.read_only_role() else { return Ok(()) };
        Err(self.refused(anyhow!("the role {name} is read-only, so it cannot change {what}")))
    }

    /// The note for a write that failed, if the role is the reason.
    pub fn read_only_note(&self) -> Option<String> {
        self.read_only_role().map(|Role { name, .. }| {
            format!(
                "The role {name} is read-only (roles.{name}.read_only), so no file can be \
                 changed, not even in /tmp. Describe the change instead."
            )
        })
    }

    /// How many bytes of output the result may hold.
    pub fn room(&self, asked: Option<u64>) -> usize {
        asked.unwrap_or(self.max_output).clamp(LEAST_OUTPUT, MOST_OUTPUT) as usize
    }

    /// The absolute path in the cell that an argument means. `~` is the home folder, as in a shell.
    pub fn path(&self, given: &str) -> Result<PathBuf> {
        ensure!(!given.contains('\0'), "a path cannot hold a NUL character");
        Ok(match Path::new(given).strip_prefix("~") {
            Ok(rest) => self.cell.places().home_as_named.join(rest),
            Err(_) => self.cwd.join(given),
        })
    }
}
