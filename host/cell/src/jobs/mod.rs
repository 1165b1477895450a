//! The table of a cell's commands. Every command is a job, and runs for a [`Principal`].
//!
//! Each job has a task that drains its lease, whether or not anybody reads. It
//! keeps the output in the spools, so that a caller can leave and come back, or
//! else streams it to one client. The table outlives a cell, so the jobs of one
//! that was lost can still be read.

pub(crate) mod excerpt;
mod job;
mod logged;
mod pattern;
pub(crate) mod plain;
mod principal;
pub(crate) mod spool;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow};
pub use excerpt::{Excerpt, Measure};
pub use job::{Job, Piece, State, Stream, StreamControl, Streamed, Summary};
use job::{JobSpec, StreamSender};
pub use pattern::Pattern;
pub use principal::{Owner, Principal};
use spool::Spools;

use super::lease::{Lease, LeaseControl};
use super::{CallError, Cell, Command};

/// A job's number. They count from 1.
pub type JobId = u64;

/// How many ended jobs are remembered once a caller has seen them end.
const KEPT_SEEN: usize = 100;
/// How many are remembered while nobody has.
const KEPT_UNSEEN: usize = 1024;

/// The jobs of a cell, and of the cells that were launched in its place.
#[derive(Default)]
pub struct Jobs {
    table: Mutex<Table>,
    spools: Arc<Mutex<Spools>>,
}

#[derive(Default)]
struct Table {
    last: JobId,
    jobs: BTreeMap<JobId, Arc<Job>>,
}

impl Jobs {
    /// Starts a job whose output is redacted and kept. `line` is how the job is listed.
    pub async fn start(
        &self,
        cell: &Arc<Cell>,
        owner: Owner,
        line: &str,
        command: Command,
    ) -> Result<Arc<Job>, CallError> {
        let (job, _) = self.admit(cell, JobSpec::of(owner, line, &command), command).await?;
        Ok(job)
    }

    /// Starts a job whose streams belong to the caller. None of its output is kept or dropped,
    /// and all of it is redacted unless `principal` is a person.
    pub async fn stream(
        &self,
        cell: &Arc<Cell>,
        principal: Principal,
        command: Command,
    ) -> Result<Streamed, CallError> {
        let (sender, progress) = StreamSender::new();
        let spec = JobSpec::of(principal.into(), &command.line(), &command).streamed(sender);
        let (job, lease) = self.admit(cell, spec, command).await?;
        Ok(Streamed::new(job, lease, progress))
    }

    async fn admit(
        &self,
        cell: &Arc<Cell>,
        spec: JobSpec,
        command: Command,
    ) -> Result<(Arc<Job>, LeaseControl), CallError> {
        let intent = logged::Intent::of(cell, &command);
        let lease = match Lease::start(Arc::clone(cell), command, spec.scope()).await {
            Ok(lease) => lease,
            Err(error) => {
                intent.failed(&error);
                return Err(error);
            }
        };
        locked(&self.spools)
            .overflow_into(&cell.places().state, cell.enforcement().limits.in_force.disk);
        let mut table = locked(&self.table);
        table.last += 1;
        lease.name_job(table.last);
        let (logged, control) = (intent.started(table.last), lease.control());
        let job = Job::start(table.last, spec, lease, logged, Arc::clone(&self.spools));
        table.jobs.insert(job.id(), Arc::clone(&job));
        // The sweep looks at every job, so it is not worth its cost at each start.
        if table.last.is_multiple_of(16) {
            table.forget_old();
        }
        Ok((job, control))
    }

    /// Finds a job. The error says whether it never was, or is forgotten.
    pub fn get(&self, id: JobId) -> Result<Arc<Job>> {
        let table = locked(&self.table);
        table.jobs.get(&id).cloned().ok_or_else(|| {
            let why = if (1..=table.last).contains(&id) {
                format!("job {id} ended long ago and is forgotten")
            } else {
                format!("unknown job {id}")
            };
            anyhow!("{why}\nThe action `list` shows the jobs.")
        })
    }

    /// Waits until every job that is live now has ended.
    pub async fn ended(&self) {
        let jobs: Vec<_> = locked(&self.table).jobs.values().cloned().collect();
        for job in jobs {
            job.ended().await;
        }
    }

    /// Summarises every job that is remembered, the oldest first.
    pub fn list(&self) -> Vec<Summary> {
        locked(&self.table).jobs.values().map(|job| job.summary()).collect()
    }
}

impl Table {
    fn forget_old(&mut self) {
        let ended = self.jobs.values().filter_map(|job| Some((job.retired()?, job.id())));
        for id in too_old(ended.collect()) {
            self.jobs.remove(&id);
        }
    }
}

/// Of jobs, each with when it ended and whether a caller has seen that.
fn too_old<T: Ord>(mut ended: Vec<((T, bool), JobId)>) -> Vec<JobId> {
    ended.sort_unstable();
    let beyond = |(is_seen, kept)| {
        ended.iter().rev().filter(move |((_, seen), _)| *seen == is_seen).skip(kept)
    };
    [(true, KEPT_SEEN), (false, KEPT_UNSEEN)].into_iter().flat_map(beyond).map(|it| it.1).collect()
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_whose_end_nobody_saw_are_kept_longer() {
        // The later a job began, the earlier it ended.
        let ended = |unseen, seen| (1..=unseen + seen).map(move |id| ((!id, id > unseen), id));
        assert!(too_old(ended(1024, 100).collect()).is_empty());
        assert_eq!(too_old(ended(1025, 100).collect()), [1025]);
        assert_eq!(too_old(ended(1024, 101).collect()), [1125]);
    }
}
