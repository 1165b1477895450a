//! A command's changes are a call's for as long as a call waits for it.

use std::sync::Arc;

use hotcell_checkpoint::roster::{EXEC, JOB, OVERDUE};

use super::{Shared, locked};
use crate::Cell;

/// A call's wait for a command in the foreground. It also ends if the call is cancelled.
struct Wait {
    shared: Arc<Shared>,
    job: u64,
}

impl Cell {
    /// The call that started `job` is about to return.
    pub async fn detach(&self, job: u64, is_background: bool) {
        let Some(shared) = self.listing(job, EXEC) else { return };
        if is_background {
            shared.roster.relist(job, EXEC, JOB);
        } else {
            Wait { shared, job }.end(self).await;
        }
    }

    /// If `job` outlasted its call, what changes during `waiting` is a call's change again.
    pub async fn attend<T>(&self, job: u64, waiting: impl Future<Output = T>) -> T {
        let Some(shared) = self.listing(job, OVERDUE) else { return waiting.await };
        self.catch_up(&shared).await;
        shared.roster.relist(job, OVERDUE, EXEC);
        let wait = Wait { shared, job };
        let result = waiting.await;
        wait.end(self).await;
        result
    }

    fn listing(&self, job: u64, tool: &str) -> Option<Arc<Shared>> {
        locked(&self.continuity.history.shared).clone().filter(|it| it.roster.runs_as(job, tool))
    }
}

impl Wait {
    async fn end(self, cell: &Cell) {
        if self.shared.roster.runs_as(self.job, EXEC) {
            cell.catch_up(&self.shared).await;
        }
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.shared.roster.relist(self.job, EXEC, OVERDUE);
    }
}
