//! Commands whose output is kept, so that a caller can leave and come back.
//!
//! Each job has a task that drains its lease into the spools whether or not
//! anybody reads. The table outlives a cell, so the jobs of one that was lost
//! can still be read.

mod excerpt;
mod job;
mod logged;
mod pattern;
mod plain;
mod spool;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow};
pub use excerpt::Excerpt;
pub use job::{Job, Owner, Piece, State, Stream, Streamed, Summary};
pub use pattern::Pattern;
use spool::Spools;

use super::{CallError, Cell, Command};

pub type JobId = u64;

/// How many ended jobs are remembered once a caller has seen them end.
const KEPT_SEEN: usize = 100;
/// How many are remembered while nobody has.
const KEPT_UNSEEN: usize = 1024;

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
    /// `line` is how the job is listed.
    pub async fn start(
        &self,
        cell: &Arc<Cell>,
        line: &str,
        command: Command,
    ) -> Result<Arc<Job>, CallError> {
        self.admit(cell, job::Terms::of(line, &command), command).await
    }

    /// Starts a job whose streams belong to the caller. None of its output is kept or dropped.
    pub async fn stream(&self, cell: &Arc<Cell>, command: Command) -> Result<Streamed, CallError> {
        let (tap, progress) = job::Tap::new();
        let terms = job::Terms::of(&command.line(), &command).tapped(tap);
        Ok(Streamed::new(self.admit(cell, terms, command).await?, progress))
    }

    async fn admit(
        &self,
        cell: &Arc<Cell>,
        terms: job::Terms,
        command: Command,
    ) -> Result<Arc<Job>, CallError> {
        let intent = logged::Intent::of(cell, &command);
        let lease = match cell.spawn(command).await {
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
        let logged = intent.started(table.last);
        let job = Job::start(table.last, terms, lease, logged, Arc::clone(&self.spools));
        table.jobs.insert(job.id(), Arc::clone(&job));
        // The sweep looks at every job, so it is not worth its cost at each start.
        if table.last.is_multiple_of(16) {
            table.forget_old();
        }
        Ok(job)
    }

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

    /// Oldest first.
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
