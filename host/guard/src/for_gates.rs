//! Answers a cell's gates.

use anyhow::Result;
use hotcell_protocol::message::{Question, Ruling};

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

    /// The cell has ended. Judges what it left open, and takes its stand-ins off the host.
    pub fn close(&mut self) -> Result<Changes> {
        let close = |judge: &mut crate::rulings::Judge| {
            judge.settle();
            judge.close();
        };
        Ok(self.refresh_and(Activity::Idle, close)?.1)
    }
}
