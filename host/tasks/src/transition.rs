//! What a loop puts on the record. This is a stored format, and `--json` prints it too.

use hotcell_store::Id;
use serde::{Deserialize, Serialize};

use super::Settings;
use super::graph::Task;

pub const VERSION: u32 = 1;

/// A transition as the record stores it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The version of this format.
    pub version: u32,
    /// The entry's number, from 1 through all the runs of one loop.
    pub n: u64,
    /// How much of the loop's budget of time was used by then.
    pub used_ms: u64,
    /// Whether one of its commands had a secret's value, in place of which the record has a mark.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub redacted: bool,
    /// What happened.
    #[serde(flatten)]
    pub transition: Transition,
}

/// One thing that happened to a loop.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Transition {
    /// The loop began.
    Started {
        /// The id of its first run.
        run: String,
        /// What the loop was asked to do.
        settings: Box<Settings>,
    },
    /// The loop went on in a new run.
    Resumed {
        /// The id of that run.
        run: String,
    },
    /// The agent gave a graph, which ends the step `split`.
    Split {
        /// The graph's tasks.
        tasks: Vec<Task>,
    },
    /// Work on a task began.
    TaskStarted {
        /// The task's id.
        task: String,
        /// The workspace before the task.
        checkpoint: Id,
    },
    /// A step began.
    StepStarted {
        /// The id of the step's task. The split and the delivery have none.
        task: Option<String>,
        /// Which step it is.
        step: Step,
    },
    /// A step goes on.
    Progress {
        /// What the step has made of the workspace, if it can write and has changed something.
        checkpoint: Option<Id>,
    },
    /// A step came to a result.
    StepEnded {
        /// The id of the step's task. The split and the delivery have none.
        task: Option<String>,
        /// Which step it was.
        step: Step,
        /// How the step ended.
        result: Verdict,
        /// A plan, a reason or what a command printed.
        text: String,
        /// The workspace after a step that can write.
        checkpoint: Option<Id>,
    },
    /// The workspace changed while no step is known to have been writing.
    Edited {
        /// The workspace before the change.
        from: Id,
        /// The workspace after the change.
        to: Id,
    },
    /// A task passed every step, and its changes are on the disk.
    TaskDone {
        /// The task's id.
        task: String,
    },
    /// A task has failed, and its changes are about to be taken back.
    RollingBack {
        /// The task's id.
        task: String,
        /// Why the task failed.
        why: String,
        /// The workspace before the task.
        checkpoint: Id,
        /// The workspace as the failed attempt left it.
        attempt: Id,
    },
    /// A failed task's changes were taken back.
    TaskFailed {
        /// The task's id.
        task: String,
        /// The workspace after the rollback.
        checkpoint: Id,
        /// Sentences on what the rollback left alone.
        notes: Vec<String>,
    },
    /// A task will not be started.
    TaskSkipped {
        /// The task's id.
        task: String,
        /// Which need failed, or that the time is used up.
        why: String,
    },
    /// A run ended before the loop did, which can be resumed.
    Stopped {
        /// What stopped the run.
        why: String,
    },
    /// The loop is over.
    Finished {
        /// The exit status.
        status: u8,
        /// The reason, if the loop never had any tasks.
        why: Option<String>,
    },
}

/// A kind of work that the loop does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// The agent turns the outcome into tasks.
    Split,
    /// The agent plans a task, and cannot write.
    Plan,
    /// The agent carries the plan out.
    Execute,
    /// A fresh agent looks for faults in the task's changes.
    Review,
    /// The task's `verify` commands run.
    Verify,
    /// A fresh agent judges whether the changes achieve the task.
    Validate,
    /// One command of `[deliver]` runs.
    Deliver,
}

/// How a step ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The loop can go on to the next step.
    Passed,
    /// A command failed, or the agent found fault with the work.
    Failed,
    /// The agent was asked something, and gave no answer that fits.
    Unusable,
}

impl Transition {
    /// Lists the shell lines and the agent's arguments that the transition brings.
    pub(crate) fn commands(&self) -> Vec<&String> {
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
    /// Gives the word that the output and `HOTCELL_STEP` use.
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

    /// Whether the step can change the workspace as part of an attempt.
    pub(crate) fn writes(self) -> bool {
        matches!(self, Self::Execute | Self::Verify)
    }
}
