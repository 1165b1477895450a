//! How a cell stands. This is also what `status --json` and `ls --json` print.

use std::time::Duration;

use hotcell_cell::grants::{GrantStatus, RequestStatus, State};
use hotcell_cell::jobs::{JobId, Summary};
use hotcell_cell::{Cell, enforcement_json};
use hotcell_protocol::message::{LeaseUsage, Usage};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::control::{Entry, Kind, Name};
use crate::supervisor::{Phase, Supervisor};
use crate::tools::ScopeTodos;

/// How long the hands get to measure. A cell that is too busy for it still has a status.
const MEASURING: Duration = Duration::from_secs(5);
/// How many ended jobs are listed.
const LISTED_ENDED: usize = 10;

/// A cell at one moment. What is not known is `None`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    /// The cell's name.
    pub name: Name,
    /// What made the cell.
    pub kind: Kind,
    /// `starting`, `running`, `failed`, `lost`, `stopping` or `unreachable`.
    pub state: String,
    /// Why it is failed, lost or unreachable.
    pub error: Option<String>,
    /// The folder that the cell works on.
    pub workspace: String,
    /// The id of the brain's process.
    pub pid: u32,
    /// How long ago the brain started.
    pub age_ms: u64,
    /// The policy in force.
    pub policy: Option<PolicyStatus>,
    /// The mechanisms that hold the walls and the limits.
    pub enforcement: Option<Value>,
    /// The limits in force.
    pub limits: Option<LimitsStatus>,
    /// What the live jobs use together.
    pub usage: Option<Used>,
    /// What the cell's `/tmp` holds.
    pub tmp_bytes: Option<u64>,
    /// The live jobs and the last that ended, the oldest first.
    pub jobs: Vec<JobStatus>,
    /// The todo lists of the whole workspace, the newest first.
    pub todos: Vec<ScopeTodos>,
    /// The grants in force.
    pub grants: Vec<GrantStatus>,
    /// The pending requests, the oldest first.
    pub requests: Vec<RequestStatus>,
    /// Whether a process may have outlived an access that was taken back.
    pub revocation_unconfirmed: bool,
}

/// Which policy a cell runs under.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PolicyStatus {
    /// A hash of all its settings.
    pub digest: String,
    /// A number that each grant, revocation and reload raises.
    pub revision: u64,
}

/// A cell's limits, of which `None` is no limit.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LimitsStatus {
    /// The most memory, in bytes.
    pub memory: Option<u64>,
    /// The most processes and threads.
    pub pids: u32,
    /// How many processors the cell may keep busy.
    pub cpus: Option<f64>,
    /// The size of `/tmp`, in bytes.
    pub tmp: Option<u64>,
    /// How long a lasting cell stays up unused.
    pub idle_ms: Option<u64>,
}

/// What one job uses, or several together.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Used {
    /// The memory in use.
    pub memory_bytes: u64,
    /// The number of processes and threads.
    pub tasks: u64,
    /// The processor time so far.
    pub cpu_ms: u64,
}

/// A job at one moment.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobStatus {
    /// The job's number.
    pub job: JobId,
    /// The start of the command line.
    pub command: String,
    /// `running`, `exited`, `killed`, `timed_out` or `lost`.
    pub state: String,
    /// The code that the command exited with.
    pub exit_code: Option<u8>,
    /// The signal that killed the command.
    pub signal: Option<u8>,
    /// Whether the command is over and processes that it started are not.
    pub left_running: bool,
    /// How long ago the job started.
    pub age_ms: u64,
    /// What the job uses, while it is live.
    pub usage: Option<Used>,
}

impl Status {
    /// A status with only what the registry can tell.
    pub fn bare(entry: &Entry, state: &str, error: Option<String>) -> Self {
        Self {
            name: entry.name.clone(),
            kind: entry.kind,
            state: state.to_owned(),
            error,
            workspace: entry.workspace().to_string_lossy().into_owned(),
            pid: entry.pid,
            age_ms: entry.started.elapsed().unwrap_or_default().as_millis() as u64,
            policy: None,
            enforcement: None,
            limits: None,
            usage: None,
            tmp_bytes: None,
            jobs: Vec::new(),
            todos: Vec::new(),
            grants: Vec::new(),
            requests: Vec::new(),
            revocation_unconfirmed: false,
        }
    }

    pub(crate) async fn of(entry: &Entry, supervisor: &Supervisor) -> Self {
        let (state, error, cell) = match supervisor.phase() {
            Phase::Starting(cell) => ("starting", None, cell),
            Phase::Running(cell) if cell.lost().is_some() => ("lost", cell.lost(), None),
            Phase::Running(cell) => ("running", None, Some(cell)),
            Phase::Failed(why) => ("failed", Some(why), None),
            Phase::Stopping => ("stopping", None, None),
        };
        let mut status = Self::bare(entry, state, error);
        let mut usage = None;
        if let Some(cell) = cell {
            status.describe(&cell);
            let (measured, todos) = tokio::join!(
                tokio::time::timeout(MEASURING, cell.usage()),
                tokio::time::timeout(MEASURING, ScopeTodos::all(&cell)),
            );
            usage = measured.ok().and_then(Result::ok);
            status.todos = todos.unwrap_or_default();
        }
        status.usage = usage.as_ref().map(|usage| Used::sum(&usage.leases));
        status.tmp_bytes = usage.as_ref().map(|usage| usage.tmp_bytes);
        let grants = supervisor.grants();
        (status.grants, status.requests) = (grants.list(), grants.requests());
        status.requests.retain(|request| request.state == State::Pending);
        status.revocation_unconfirmed = grants.is_unconfirmed();
        let mut ended = 0;
        for job in supervisor.jobs().list().iter().rev() {
            ended += usize::from(job.ending.is_some());
            if job.ending.is_none() || ended <= LISTED_ENDED {
                status.jobs.push(JobStatus::of(job, usage.as_ref()));
            }
        }
        status.jobs.reverse();
        status
    }

    fn describe(&mut self, cell: &Cell) {
        let (policy, limits) = (cell.policy(), &cell.enforcement().limits.in_force);
        self.policy =
            Some(PolicyStatus { digest: policy.digest(), revision: cell.grants().revision() });
        self.enforcement = Some(enforcement_json(cell.enforcement()));
        self.limits = Some(LimitsStatus {
            memory: limits.memory,
            pids: limits.pids,
            cpus: limits.millicpus.map(|milli| f64::from(milli) / 1000.0),
            tmp: limits.tmp,
            idle_ms: (self.kind == Kind::Lasting).then_some(policy.idle.as_millis() as u64),
        });
    }
}

impl Used {
    /// The figures are the hands', and so may be anything.
    fn sum<'a>(leases: impl IntoIterator<Item = &'a LeaseUsage>) -> Self {
        leases.into_iter().fold(Self::default(), |sum, lease| Self {
            memory_bytes: sum.memory_bytes.saturating_add(lease.memory_bytes),
            tasks: sum.tasks.saturating_add(lease.tasks.into()),
            cpu_ms: sum.cpu_ms.saturating_add(lease.cpu_ms),
        })
    }
}

impl JobStatus {
    pub(crate) fn of(job: &Summary, usage: Option<&Usage>) -> Self {
        let (exit_code, signal) = match job.status {
            Some(hotcell_cell::Status::Code(code)) => (Some(code), None),
            Some(hotcell_cell::Status::Signal(signal)) => (None, Some(signal)),
            None => (None, None),
        };
        let mut leases = usage.iter().flat_map(|usage| &usage.leases);
        Self {
            job: job.id,
            command: job.line.clone(),
            state: job.state.name().to_owned(),
            exit_code,
            signal,
            left_running: job.left_running,
            age_ms: job.age.as_millis() as u64,
            usage: leases.find(|lease| Some(lease.call) == job.lease).map(|it| Used::sum([it])),
        }
    }

    /// Whether any process of the job runs.
    pub fn is_live(&self) -> bool {
        self.state == "running" || self.left_running
    }
}
