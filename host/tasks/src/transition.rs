//! What a loop puts on the record. This is a stored format, and `--json` prints it too.

use hotcell_store::Id;
use serde::{Deserialize, Serialize};

use super::Settings;
use super::graph::Task;

pub const VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub version: u32,
    /// From 1, through all the runs of one loop.
    pub n: u64,
    /// Of the loop's budget of time.
    pub used_ms: u64,
    /// One of its commands had a secret's value, which the record has a mark in place of.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub redacted: bool,
    #[serde(flatten)]
    pub transition: Transition,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Transition {
    Started {
        run: String,
        settings: Box<Settings>,
    },
    Resumed {
        run: String,
    },
    /// The agent's graph, which ends the step `split`.
    Split {
        tasks: Vec<Task>,
    },
    TaskStarted {
        task: String,
        checkpoint: Id,
    },
    StepStarted {
        task: Option<String>,
        step: Step,
    },
    /// A step goes on. One that can write has made the workspace what `checkpoint` holds.
    Progress {
        checkpoint: Option<Id>,
    },
    StepEnded {
        task: Option<String>,
        step: Step,
        result: Verdict,
        /// A plan, a reason or what a command printed.
        text: String,
        checkpoint: Option<Id>,
    },
    /// The workspace changed while no step is known to have been writing.
    Edited {
        from: Id,
        to: Id,
    },
    TaskDone {
        task: String,
    },
    /// The task has failed, and its `attempt` is about to be taken back to `checkpoint`.
    RollingBack {
        task: String,
        why: String,
        checkpoint: Id,
        attempt: Id,
    },
    TaskFailed {
        task: String,
        checkpoint: Id,
        /// On what the rollback left alone.
        notes: Vec<String>,
    },
    TaskSkipped {
        task: String,
        why: String,
    },
    /// It can be resumed.
    Stopped {
        why: String,
    },
    Finished {
        status: u8,
        why: Option<String>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Split,
    Plan,
    Execute,
    Review,
    Verify,
    Validate,
    /// One command of `[deliver]`.
    Deliver,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    Failed,
    /// The agent was asked something, and gave no answer that fits.
    Unusable,
}

impl Transition {
    /// The shell lines and the agent's arguments that it brings.
    pub fn commands(&self) -> Vec<&String> {
        match self {
            Self::Started { settings, .. } => {
                let verify = settings.tasks.iter().flat_map(|task| &task.verify);
                let deliver = settings.deliver.iter().flat_map(|delivery| &delivery.run);
                verify.chain(deliver).chain(&settings.arguments).collect()
            }
            Self::Split { tasks } => tasks.iter().flat_map(|task| &task.verify).collect(),
            _ => Vec::new(),
        }
    }
}

impl Step {
    pub fn name(self) -> &'static str {
        match self {
            Self::Split => "split",
            Self::Plan => "plan",
            Self::Execute => "execute",
            Self::Review => "review",
            Self::Verify => "verify",
            Self::Validate => "validate",
            Self::Deliver => "deliver",
        }
    }

    /// Whether it can change the workspace as part of an attempt.
    pub fn writes(self) -> bool {
        matches!(self, Self::Execute | Self::Verify)
    }
}
