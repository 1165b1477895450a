//! A session in the process that keeps the cell. Every request ends up here, whether its client
//! is this process or has come through the control socket.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use hotcell_cell::jobs::JobId;
use hotcell_cell::{CallError, Cell};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::command::KillOnDrop;
use crate::locks::Locks;
use crate::rights::{KeptJob, Rights};
use crate::settings::room;
use crate::supervisor::Supervisor;
use crate::tools::{Call, Logged, Outcome};
use crate::{
    AttachInput, Attachment, Exec, FileAnswer, FileRequest, Finished, Running, Settings,
    attachment, tools,
};

/// Its methods are those of [`Session`](crate::Session), which has their contracts.
pub struct LocalSession {
    pub supervisor: Arc<Supervisor>,
    settings: Settings,
    locks: Arc<Locks>,
}

impl LocalSession {
    pub fn new(supervisor: Arc<Supervisor>, settings: Settings) -> Self {
        let locks = supervisor.locks().of(settings.connection.as_deref());
        Self { supervisor, settings, locks }
    }

    /// Dropping the future cancels the call, and its notes then wait for the next.
    pub async fn call(
        &self,
        tool: &str,
        arguments: Value,
        progress: Option<mpsc::Sender<String>>,
    ) -> Outcome {
        let role = self.settings.principal.role();
        let logged = Logged::begin(self.supervisor.recorder(), tool, &arguments, role);
        let result = self.run_tool(tool, arguments, progress).await;
        let mut outcome = result.unwrap_or_else(|error| Outcome::failure(&error));
        logged.end(&outcome);
        outcome.add_notes(self.supervisor.take_notes());
        outcome
    }

    async fn run_tool(
        &self,
        tool: &str,
        arguments: Value,
        progress: Option<mpsc::Sender<String>>,
    ) -> Result<Outcome> {
        let tool = tools::find(tool)?;
        let cell = self.supervisor.cell().await.context("the cell cannot start")?;
        if cell.policy().hidden_tools.contains(&tool.name) {
            let why = anyhow!("the policy's tools.hide turns the tool `{}` off", tool.name);
            return Err(cell.recorder().refused(why));
        }
        let rights = Rights::of(&self.settings.principal, &cell)?;
        let (arguments, scope) = tools::split_scope(arguments)
            .with_context(|| format!("bad arguments for {}", tool.name))?;
        let call = Call {
            cwd: self.settings.folder.scoped(&cell, scope.as_deref()).await?,
            cell,
            rights,
            progress,
            jobs: Arc::clone(self.supervisor.jobs()),
            locks: Arc::clone(&self.locks),
            max_output: self.settings.max_output,
        };
        let ran = (tool.run)(arguments, &call).await;
        let mut outcome = ran.unwrap_or_else(|error| Outcome::failure(&error));
        call.cell.secrets().redact_text(&mut outcome.text);
        call.cell.secrets().redact_fields(&mut outcome.fields);
        Ok(outcome)
    }

    pub async fn exec(&self, exec: Exec) -> Result<Result<Running, CallError>> {
        let (cell, rights, folder) = self.enter().await?;
        rights.stream(&cell, self.supervisor.jobs(), &folder, exec).await
    }

    pub async fn run(
        &self,
        line: &str,
        exec: Exec,
        end: &CancellationToken,
    ) -> Result<Result<Finished, CallError>> {
        let (cell, rights, folder) = self.enter().await?;
        let exec = Exec { stdin: false, ..exec };
        let kept = KeptJob { line, exec, input: None, scope: None };
        let job = match rights.start(&cell, self.supervisor.jobs(), &folder, kept).await? {
            Ok(job) => job,
            Err(error) => return Ok(Err(error)),
        };
        let ending = KillOnDrop::new(&job);
        end.run_until_cancelled(job.result()).await;
        drop(ending);
        job.ended().await;
        Ok(Ok(Finished::of(&job, room(self.settings.max_output))))
    }

    pub async fn file(&self, request: FileRequest) -> Result<FileAnswer> {
        let (cell, rights, folder) = self.enter().await?;
        request.carry_out(&cell, &rights, &folder, self.settings.principal.role()).await
    }

    pub async fn attach(&self, id: JobId) -> Result<(Attachment, AttachInput)> {
        let unknown = |_| anyhow!("the cell has no job {id}\n`hotcell status` lists its jobs.");
        let job = self.supervisor.jobs().get(id).map_err(unknown)?;
        ensure!(
            !job.is_streamed(),
            "job {id} is attached to the `hotcell exec` or `run` that started it"
        );
        // Only a role needs the policy, so a lost cell is not started again just to show a job.
        let mut rights = None;
        if self.settings.principal.role().is_some() {
            rights.insert(self.enter().await?.1).check_may_handle(&job)?;
        }
        Ok(attachment::own(job, rights))
    }

    /// The cell, which is started if need be, with the principal's rights and folder in it.
    async fn enter(&self) -> Result<(Arc<Cell>, Rights, PathBuf)> {
        let cell = self.supervisor.cell().await?;
        let rights = Rights::of(&self.settings.principal, &cell)?;
        let folder = self.settings.folder.within(&cell.places().workspace);
        Ok((cell, rights, folder))
    }
}
