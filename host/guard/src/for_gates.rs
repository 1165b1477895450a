//! Answers a cell's gates, and takes what a cell without one has changed in its copy.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_protocol::message::{Question, Ruling};

use crate::rulings::Outcome;
use crate::version::Version;
use crate::{Activity, Changes, Guard};

/// The guard's answer to a gate.
#[derive(Debug)]
pub struct Answer {
    /// What the gate is to do, once the shields of `changes` stand.
    pub ruling: Ruling,
    /// The rule that refused the call, and the way on.
    pub refusal: Option<String>,
    /// What the caller must pass on.
    pub changes: Changes,
}

impl Guard {
    /// Rules on a call that work wants made. After an error the cell must end.
    pub fn rule(&mut self, question: &Question) -> Result<Answer> {
        let (ruled, changes) =
            self.refresh_and(Activity::Working, |judge| judge.answer(question))?;
        let (ruling, refusal) = match ruled {
            Ok(ruling) => (ruling, None),
            Err(refusal) => (Ruling::Refuse(refusal.errno.raw_os_error()), refusal.note),
        };
        Ok(Answer { ruling, refusal, changes })
    }

    /// Judges the version that a cell has at `path` in its copy, or the lack of one, and acts on
    /// the host. The inner error is a sentence that says why nothing was done.
    pub fn receive(
        &mut self,
        path: &Path,
        version: Option<&Version>,
    ) -> Result<(Result<Outcome, String>, Changes)> {
        let name = self.state.search.mounts.shown(path);
        self.refresh_and(Activity::Working, |judge| {
            let outcome = judge.submit(path, version);
            outcome.map_err(|it| {
                it.note.unwrap_or_else(|| format!("{name} was not changed: {}.", it.errno))
            })
        })
    }

    /// The version that waits as a proposal for `path`, which a cell is to see in the host's stead.
    pub fn proposed_version(&mut self, path: &Path) -> Result<(Option<Version>, Changes)> {
        self.refresh_and(Activity::Working, |judge| judge.proposed_version(path))
    }

    /// The paths whose proposal has come or gone by another's hand since the last call.
    pub fn take_answered(&mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.ledger.answered).into_iter().collect()
    }

    /// The cell has ended. Judges what it left open, and takes its stand-ins off the host.
    pub fn close(&mut self) -> Result<Changes> {
        let close = |judge: &mut crate::rulings::Judge| {
            judge.settle();
            judge.close();
        };
        Ok(self.refresh_and(Activity::Idle, close)?.1)
    }
}
