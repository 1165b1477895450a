//! What a principal may do in a cell. Roles are enforced here, and nowhere else.
//!
//! Every command of a client starts through [`Rights::start`] or [`Rights::stream`], and every
//! file tool works through [`Rights::file_call`].

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use hotcell_cell::jobs::{Job, Jobs, Owner};
use hotcell_cell::{CallError, Cell, Command};
use hotcell_policy::Role;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Fence, FileCall, FileOp, FileReply};
use hotcell_record::Recorder;

use crate::{Exec, Principal, Running};

/// A principal with its role, as the policy in force defines that. It serves one request, so a
/// reload takes effect with the next.
pub struct Rights {
    principal: Principal,
    role: Option<Role>,
    recorder: Recorder,
}

/// A command whose output is to be kept.
pub struct KeptJob<'a> {
    /// How the job is listed.
    pub line: &'a str,
    pub exec: Exec,
    /// Input that the command gets at once. Without a terminal, nothing follows it.
    pub input: Option<Vec<u8>>,
    /// The scope of the tool call that asks for the job.
    pub scope: Option<PathBuf>,
}

impl Rights {
    /// Fails if the policy has no role of the principal's name.
    pub fn of(principal: &Principal, cell: &Cell) -> Result<Self> {
        let role = principal.role().map(|name| cell.policy().role(name)).transpose()?;
        Ok(Self { principal: principal.clone(), role, recorder: cell.recorder().clone() })
    }

    /// Starts a job in `folder` whose output is kept. The inner error is the cell's word on it.
    pub async fn start(
        &self,
        cell: &Arc<Cell>,
        jobs: &Jobs,
        folder: &Path,
        KeptJob { line, exec, input, scope }: KeptJob<'_>,
    ) -> Result<Result<Arc<Job>, CallError>> {
        let mut command = self.admit(cell, folder, exec)?;
        if input.as_ref().is_some_and(|input| !input.is_empty()) {
            self.check_input()?;
        }
        // A kept job's input can stay open under any role, since each write to it is checked.
        let has_terminal = command.terminal.is_some();
        command.stdin |= input.is_some() || has_terminal;
        let owner = Owner { principal: self.principal.clone(), scope };
        let started = jobs.start(cell, owner, line, command).await;
        if let (Ok(job), Some(input)) = (&started, input) {
            job.write(input, !has_terminal).inspect_err(|_| job.kill())?;
        }
        Ok(started)
    }

    /// Starts a job in `folder` whose streams are the client's. The inner error is the cell's word
    /// on it.
    pub async fn stream(
        &self,
        cell: &Arc<Cell>,
        jobs: &Jobs,
        folder: &Path,
        exec: Exec,
    ) -> Result<Result<Running, CallError>> {
        let overdue_after = exec.overdue_after;
        let mut command = self.admit(cell, folder, exec)?;
        // Nothing checks what a client types into its own stream.
        command.terminal.take_if(|_| self.filtering_role().is_some());
        let (stdin, terminal) = (command.stdin, command.terminal);
        let started = jobs.stream(cell, self.principal.clone(), command).await;
        if let Some((streamed, wait)) = started.as_ref().ok().zip(overdue_after) {
            cell.detach_at_next_call(streamed.job().id());
            let (cell, job) = (Arc::downgrade(cell), streamed.job().id());
            tokio::spawn(async move {
                tokio::time::sleep(wait).await;
                cell.upgrade().inspect(|cell| cell.detach(job, false));
            });
        }
        Ok(started.map(|streamed| Running::own(streamed, stdin, terminal)))
    }

    /// Refuses `exec`, or gives the command that the role makes of it.
    fn admit(&self, cell: &Cell, folder: &Path, mut exec: Exec) -> Result<Command> {
        if let Some(role) = self.filtering_role() {
            role.check_program(&exec.program).map_err(|why| self.recorder.refused(why))?;
            if !exec.env.is_empty() {
                role.check_steering("variables").map_err(|why| self.recorder.refused(why))?;
            }
            (exec.offered, exec.stdin) = (Vec::new(), false);
        }
        let (mut env, plain) = (Vec::new(), exec.plain_variables());
        if !exec.offered.is_empty() {
            env = cell.policy().env.passed_from(exec.offered, cell.places())?;
            env.retain(|(name, value)| cell.secrets().may_pass(name, value));
        }
        env.extend(plain.chain(exec.env));
        exec.withheld.retain(|name| cell.policy().env.passes(name));
        Ok(Command {
            program: exec.program,
            cwd: exec.cwd.map_or_else(|| folder.to_owned(), |cwd| folder.join(cwd)),
            env,
            stdin: exec.stdin,
            terminal: exec.terminal,
            deadline: exec.deadline,
            deadline_outlives_command: exec.deadline_outlives_command,
            read_only: self.is_read_only(exec.fence.as_ref()),
            foreground: exec.foreground,
            job_control: exec.job_control,
            unset: exec.withheld,
            fence: exec.fence,
        })
    }

    /// Has the hands work on files from `folder`. The kernel refuses a read-only role's writes.
    pub async fn file(&self, cell: &Cell, folder: &Path, op: FileOp) -> Result<FileReply> {
        Ok(cell.file(self.file_call(folder, op, None)).await?)
    }

    /// The call that does `op` from `folder`, as far as the role and the `fence` allow.
    pub fn file_call(&self, folder: &Path, op: FileOp, fence: Option<Fence>) -> FileCall {
        let read_only = self.is_read_only(fence.as_ref());
        FileCall { read_only, fence, ..FileCall::new(WirePath::new(folder), op) }
    }

    fn is_read_only(&self, fence: Option<&Fence>) -> bool {
        self.read_only_role().is_some() || fence.is_some_and(|fence| !fence.allows_writes())
    }

    /// Refuses input for a command, if the role has a list of commands.
    pub fn check_input(&self) -> Result<()> {
        let Some(role) = &self.role else { return Ok(()) };
        role.check_steering("input").map_err(|why| self.recorder.refused(why))
    }

    /// Refuses a read-only role what the kernel cannot refuse it, since the hands write it.
    pub fn check_may_write(&self, what: &str) -> Result<()> {
        let Some(name) = self.read_only_role() else { return Ok(()) };
        let why = anyhow!("the role {name} is read-only, so it cannot change {what}");
        Err(self.recorder.refused(why))
    }

    /// Whether the principal may do more with `job` than read it. Through the job of another
    /// role, one could do what one's own forbids.
    pub fn may_handle(&self, job: &Job) -> bool {
        let is_limited = self.read_only_role().is_some() || self.filtering_role().is_some();
        !is_limited || job.owner().principal == self.principal
    }

    /// As [`Self::may_handle`], with the refusal.
    pub fn check_may_handle(&self, job: &Job) -> Result<()> {
        ensure!(
            self.may_handle(job),
            "job {} belongs to another role, so this one may only `read` it",
            job.id()
        );
        Ok(())
    }

    /// The name of the role, if it is read-only.
    pub fn read_only_role(&self) -> Option<&str> {
        self.role.as_ref().filter(|role| role.read_only).map(|role| role.name.as_str())
    }

    /// The note for a write that failed, if the role is the reason.
    pub fn read_only_note(&self) -> Option<String> {
        self.read_only_role().map(|name| {
            format!(
                "The role {name} is read-only (roles.{name}.read_only), so no file can be \
                 changed, not even in /tmp. Describe the change instead."
            )
        })
    }

    fn filtering_role(&self) -> Option<&Role> {
        self.role.as_ref().filter(|role| role.filters())
    }
}
