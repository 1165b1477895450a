//! The one interface that front ends use, whoever keeps the cell.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow, ensure};
use hotcell_cell::CallError;
use hotcell_cell::jobs::JobId;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::control::{Client, KeepAlive, Name, NamedCell};
use crate::local::LocalSession;
use crate::supervisor::{Phase, Supervisor};
use crate::tools::Outcome;
use crate::{
    AccessCommand, AccessState, AttachInput, Attachment, CellConfig, Exec, FileAnswer, FileRequest,
    Finished, Principal, Running, Settings,
};

/// One principal's use of one cell. Clones are the same session.
///
/// Making a session starts nothing. Each request starts the cell if it is not running, and
/// starts it afresh if it was lost. [`OwnCell::session`](crate::OwnCell::session) makes a session
/// on a cell of this process.
#[derive(Clone)]
pub struct Session {
    settings: Settings,
    target: Arc<Target>,
}

/// Whose cell a session works in.
enum Target {
    Own(LocalSession),
    Named(NamedCell),
    /// With what keeps the cell from idling between `start` and the first command.
    Running(Client, Mutex<Option<KeepAlive>>),
}

/// Where one request goes.
enum Route<'a> {
    Local(&'a LocalSession),
    Socket(Client),
}

impl Session {
    /// A session on the cell `name`, which is started from `config` as a lasting cell if it is not
    /// running, and again if its brain crashes. The session keeps it from idling.
    pub fn named(name: Name, config: CellConfig, settings: Settings) -> Self {
        let cell = NamedCell::new(name, config, settings.connection.clone());
        Self { settings, target: Arc::new(Target::Named(cell)) }
    }

    /// A session on the running cell of `client`. Requests fail once that cell has ended.
    pub fn connect(client: Client, settings: Settings) -> Self {
        Self { settings, target: Arc::new(Target::Running(client, Mutex::default())) }
    }

    pub(crate) fn own(supervisor: &Arc<Supervisor>, settings: Settings) -> Self {
        let local = LocalSession::new(Arc::clone(supervisor), settings.clone());
        Self { settings, target: Arc::new(Target::Own(local)) }
    }

    /// The same principal on the same cell and with the same locks, but at work in `folder`.
    pub fn in_folder(&self, folder: &std::path::Path) -> Self {
        let settings = Settings { folder: folder.into(), ..self.settings.clone() };
        match &*self.target {
            Target::Own(local) => Self::own(&local.supervisor, settings),
            _ => Self { settings, target: Arc::clone(&self.target) },
        }
    }

    /// For whom the session acts.
    pub fn principal(&self) -> &Principal {
        &self.settings.principal
    }

    /// Starts or joins the cell ahead of a request, and waits until its start hooks have run.
    pub async fn start(&self) -> Result<()> {
        match &*self.target {
            Target::Own(local) => local.supervisor.cell().await.map(drop),
            Target::Named(cell) => cell.client().await.map(drop),
            Target::Running(client, _) => client.join().await.map(|it| self.keep_alive(Some(it))),
        }
    }

    /// Calls a tool, whose result is redacted for every principal. A call that waits sends a line
    /// to `progress` now and then. Cancelling it ends a command whose job it has not yet named.
    pub async fn call(
        &self,
        tool: &str,
        arguments: Value,
        cancel: &CancellationToken,
        progress: Option<mpsc::Sender<String>>,
    ) -> Outcome {
        let calling = async {
            let mut outcome = match self.route().await? {
                Route::Local(local) => local.call(tool, arguments, progress).await,
                Route::Socket(client) => {
                    client.call(self.settings.clone(), tool, arguments, progress).await?
                }
            };
            if let Target::Named(cell) = &*self.target {
                outcome.add_notes(cell.take_note());
            }
            Ok(outcome)
        };
        let called = cancel.run_until_cancelled(calling).await;
        let called = called.unwrap_or_else(|| Err(anyhow!("the call was cancelled")));
        called.unwrap_or_else(|error| Outcome::failure(&error))
    }

    /// The tools that the policy hides. A list is better too long than late, and the cell refuses
    /// a hidden tool anyway, so this is empty where the cell is slow to tell.
    pub async fn hidden_tools(&self) -> Vec<String> {
        match &*self.target {
            Target::Own(local) => local.supervisor.hidden_tools(),
            Target::Named(cell) => cell.hidden_tools().await,
            Target::Running(client, _) => {
                client.attend(None).await.map(|(hidden, _)| hidden).unwrap_or_default()
            }
        }
    }

    /// Starts a command whose streams are the caller's: nothing is kept or dropped, and a slow
    /// reader slows the command. A person gets the exact bytes, and an agent gets them with each
    /// exposed secret overwritten. The inner error is the cell's word on the command.
    pub async fn exec(&self, exec: Exec) -> Result<Result<Running, CallError>> {
        let started = match self.route().await? {
            Route::Local(local) => local.exec(exec).await,
            Route::Socket(client) => client.exec(self.settings.clone(), exec).await,
        };
        self.keep_alive(None);
        started
    }

    /// Runs a command without input, as a job that is listed as `line`, and returns once every
    /// process of it is gone. `end` ends it early. The inner error is the cell's word on it.
    pub async fn run(
        &self,
        line: &str,
        exec: Exec,
        end: &CancellationToken,
    ) -> Result<Result<Finished, CallError>> {
        match self.route().await? {
            Route::Local(local) => local.run(line, exec, end).await,
            Route::Socket(client) => client.run(self.settings.clone(), line, exec, end).await,
        }
    }

    /// Performs one operation on a whole file or a name, behind the same walls as a command.
    pub async fn file(&self, request: FileRequest) -> Result<FileAnswer> {
        match self.route().await? {
            Route::Local(local) => local.file(request).await,
            Route::Socket(client) => client.file(self.settings.clone(), request).await,
        }
    }

    /// Follows a job's kept output, which is redacted, and gives the way to its input. The job
    /// never waits for the caller, and goes on when both halves are dropped.
    pub async fn attach(&self, job: JobId) -> Result<(Attachment, AttachInput)> {
        match self.route().await? {
            Route::Local(local) => local.attach(job).await,
            Route::Socket(client) => client.attach(self.settings.principal.clone(), job).await,
        }
    }

    /// Lists or changes the cell's access. An agent's session can only list it, and pass on what
    /// a person answered in the editor's dialog. It is carried out even if the future is dropped.
    pub async fn access(&self, command: AccessCommand) -> Result<AccessState> {
        ensure!(
            command.is_open_to(&self.settings.principal),
            "only a person changes what a cell has access to"
        );
        match &*self.target {
            Target::Own(local) => {
                let supervisor = Arc::clone(&local.supervisor);
                tokio::spawn(async move { command.carry_out(&supervisor).await }).await?
            }
            // A request for access ends with its cell, so no other cell is started for it.
            Target::Named(cell) => cell.current().await?.access(command).await,
            Target::Running(client, _) => client.access(command).await,
        }
    }

    /// Runs `suspend`, which stops this process and returns when that goes on. A cell that this
    /// process keeps has nobody to guard it meanwhile, so all its work is paused.
    pub async fn while_paused(&self, suspend: impl FnOnce()) {
        let cell = match &*self.target {
            Target::Own(local) => match local.supervisor.phase() {
                Phase::Running(cell) | Phase::Starting(Some(cell)) => Some(cell),
                _ => None,
            },
            Target::Named(_) | Target::Running(..) => None,
        };
        let Some(cell) = cell else { return suspend() };
        cell.pause().await;
        suspend();
        cell.resume().await;
    }

    /// Takes the sentences that no result has told yet. It starts no cell.
    pub async fn take_notes(&self) -> Vec<String> {
        match &*self.target {
            Target::Own(local) => local.supervisor.take_notes(),
            Target::Named(cell) => match cell.current().await {
                Ok(client) => client.take_notes().await,
                Err(_) => Vec::new(),
            },
            Target::Running(client, _) => client.take_notes().await,
        }
    }

    async fn route(&self) -> Result<Route<'_>> {
        Ok(match &*self.target {
            Target::Own(local) => Route::Local(local),
            Target::Named(cell) => Route::Socket(cell.client().await?),
            Target::Running(client, _) => Route::Socket(client.clone()),
        })
    }

    fn keep_alive(&self, connection: Option<KeepAlive>) {
        if let Target::Running(_, kept) = &*self.target {
            *kept.lock().unwrap_or_else(PoisonError::into_inner) = connection;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proposals::{self, Verdict};
    use crate::{AnswerSource, OwnCell};

    #[tokio::test]
    async fn only_a_person_changes_access() {
        let cell = OwnCell::refusing("no policy".into());
        let refusal = async |principal, command| {
            let result = cell.session(Settings::new(principal)).access(command).await;
            result.err().map(|error| error.to_string())
        };
        let agent = || Principal::Agent { role: None };
        let approve = |by| AccessCommand::Approve { id: "r1".into(), save: false, by };
        assert_eq!(refusal(agent(), AccessCommand::List).await, None);
        let record = proposals::Command::Record(Vec::new(), Verdict::Approve, AnswerSource::Top);
        assert!(refusal(agent(), AccessCommand::Proposals(record.clone())).await.is_some());
        assert_eq!(refusal(Principal::PERSON, AccessCommand::Proposals(record)).await, None);
        for command in [approve(AnswerSource::Command), AccessCommand::Reload] {
            let refused = refusal(agent(), command.clone()).await.unwrap();
            assert!(refused.starts_with("only a person"), "{refused}");
            let tried = refusal(Principal::PERSON, command).await.unwrap();
            assert!(!tried.starts_with("only a person"), "{tried}");
        }
    }
}
