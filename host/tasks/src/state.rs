//! Where a loop stands, which follows from its transitions alone, and what it does next.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hotcell_policy::format_duration;
use hotcell_store::Id;

use super::graph::Task;
use super::{Budgets, Entry, FAILED, REFUSED, Settings, Step, Transition, Verdict};

/// Where a loop stands. It follows from the transitions alone, so a resumed loop has the same.
#[derive(Debug, Clone, Default)]
pub struct State {
    /// What the loop was asked to do.
    pub settings: Settings,
    /// The id of the loop's latest run.
    pub run: String,
    /// How many transitions there were.
    pub count: u64,
    /// The time that the loop had used at its last transition.
    pub used_ms: u64,
    /// Every task with its status, in the order of the graph's list.
    pub tasks: Vec<(Task, TaskStatus)>,
    /// The work on the active task, if there is one.
    pub attempt: Option<Attempt>,
    /// The step that has started and not ended.
    pub running: Option<Step>,
    /// What was wrong with each answer to the present question.
    pub refusals: Vec<String>,
    /// The checkpoint from before the first task, and the latest.
    pub span: Option<(Id, Id)>,
    /// How many commands of the delivery have passed.
    pub(crate) delivered: usize,
    /// Whether a command of the delivery has failed in this run.
    pub(crate) is_undelivered: bool,
    /// The exit status, once the loop has finished.
    pub status: Option<u8>,
    /// Why the loop finished without any tasks.
    pub why_empty: Option<String>,
}

/// How far one task has come.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TaskStatus {
    /// The task has not started.
    Waiting,
    /// The agent is working on the task.
    Active,
    /// The task passed every step.
    Done,
    /// The task failed, and its changes are taken back.
    Failed {
        /// The reason.
        why: String,
        /// The checkpoint from before the task.
        checkpoint: Id,
        /// The checkpoint that holds the failed attempt.
        attempt: Id,
    },
    /// The task never started, for this reason.
    Skipped(String),
}

/// The work on the active task.
#[derive(Debug, Clone)]
pub struct Attempt {
    /// Its place in `tasks`.
    index: usize,
    phase: Phase,
    /// From before the task.
    pub checkpoint: Id,
    /// The workspace as it was last seen.
    pub latest: Id,
    /// The changes since `checkpoint` that may be a person's, oldest first.
    pub edits: Vec<(Id, Id)>,
    pub plan: Option<String>,
    /// The step that failed last, and what it said.
    pub setback: Option<(Step, String)>,
    /// Whether the workspace may hold half of an `execute`.
    pub was_interrupted: bool,
    pub revisions: u32,
    pub replans: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Phase {
    At(Step),
    Passed,
    Lost(String),
    RollingBack,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Next {
    Start(String),
    Step(Step),
    Complete,
    Fail(String),
    RollBack,
    Skip {
        task: String,
        why: String,
    },
    /// The delivery failed. A later run tries it again.
    Halt,
    Finish {
        status: u8,
        why: Option<String>,
    },
}

/// How often an agent is asked one question.
const ASKINGS: usize = 2;

impl State {
    /// Takes in the next transition, and refuses one that is out of order.
    pub fn apply(&mut self, entry: &Entry) -> Result<()> {
        ensure!(entry.n == self.count + 1, "transition {} is missing", self.count + 1);
        let is_start = matches!(entry.transition, Transition::Started { .. });
        ensure!(is_start == (entry.n == 1) && self.status.is_none(), "it is out of order");
        let waiting =
            |tasks: &[Task]| tasks.iter().map(|it| (it.clone(), TaskStatus::Waiting)).collect();
        match entry.transition.clone() {
            Transition::Started { run, settings } => {
                (self.run, self.tasks) = (run, waiting(&settings.tasks));
                self.settings = *settings;
            }
            Transition::Resumed { run } => {
                (self.run, self.is_undelivered) = (run, false);
                self.interrupt();
            }
            Transition::Stopped { .. } => self.interrupt(),
            Transition::Split { tasks } => {
                (self.tasks, self.running) = (waiting(&tasks), None);
                self.refusals.clear();
            }
            Transition::TaskStarted { task, checkpoint } => {
                let index = self.index_of(&task)?;
                self.tasks[index].1 = TaskStatus::Active;
                self.attempt = Some(Attempt::new(index, checkpoint));
                self.refusals.clear();
                self.saw(Some(checkpoint));
            }
            Transition::StepStarted { step, .. } => self.running = Some(step),
            Transition::Progress { checkpoint } => self.saw(checkpoint),
            Transition::StepEnded { step, result, text, checkpoint, .. } => {
                self.saw(checkpoint);
                self.end_step(step, result, text)?;
            }
            Transition::Edited { from, to } => {
                self.attempt_mut()?.edits.push((from, to));
                self.saw(Some(to));
            }
            Transition::TaskDone { task } => self.close(&task, Some(TaskStatus::Done))?,
            Transition::RollingBack { task, why, checkpoint, attempt } => {
                let index = self.index_of(&task)?;
                self.attempt_mut()?.phase = Phase::RollingBack;
                self.tasks[index].1 = TaskStatus::Failed { why, checkpoint, attempt };
            }
            Transition::TaskFailed { task, checkpoint, .. } => {
                self.saw(Some(checkpoint));
                self.close(&task, None)?;
            }
            Transition::TaskSkipped { task, why } => {
                self.close(&task, Some(TaskStatus::Skipped(why)))?
            }
            Transition::Finished { status, why } => {
                (self.status, self.why_empty) = (Some(status), why)
            }
        }
        (self.count, self.used_ms) = (entry.n, entry.used_ms);
        Ok(())
    }

    /// Says what the driver must do next.
    pub(crate) fn next(&self) -> Next {
        let run_ms = self.settings.budgets.run_ms;
        let late = (self.used_ms >= run_ms).then(|| {
            format!("the run used up its {}", format_duration(Duration::from_millis(run_ms)))
        });
        if let Some(attempt) = &self.attempt {
            return match (&attempt.phase, late) {
                (Phase::Passed, _) => Next::Complete,
                (Phase::RollingBack, _) => Next::RollBack,
                (_, Some(why)) => Next::Fail(why),
                (Phase::Lost(why), None) => Next::Fail(why.clone()),
                (Phase::At(step), None) => Next::Step(*step),
            };
        }
        if self.tasks.is_empty() {
            return match (late, self.refusals.get(ASKINGS - 1)) {
                (Some(why), _) => Next::Finish { status: FAILED, why: Some(why) },
                (None, Some(why)) => {
                    let why = format!("the agent gave no usable tasks in {ASKINGS} tries: {why}");
                    Next::Finish { status: REFUSED, why: Some(why) }
                }
                (None, None) => Next::Step(Step::Split),
            };
        }
        self.next_task(late).unwrap_or_else(|| {
            let is_whole = self.tasks.iter().all(|(_, status)| *status == TaskStatus::Done);
            match self.next_delivery() {
                _ if !is_whole => Next::Finish { status: FAILED, why: None },
                _ if self.is_undelivered => Next::Halt,
                Some(_) => Next::Step(Step::Deliver),
                None => Next::Finish { status: 0, why: None },
            }
        })
    }

    /// Gives the task that is being worked on.
    pub fn task(&self) -> Option<&Task> {
        self.attempt.as_ref().map(|attempt| &self.tasks[attempt.index].0)
    }

    /// Gives the first command of the delivery that has not passed.
    pub fn next_delivery(&self) -> Option<&String> {
        self.settings.deliver.as_ref()?.run.get(self.delivered)
    }

    fn next_task(&self, late: Option<String>) -> Option<Next> {
        let status_of = |id: &String| self.index_of(id).ok().map(|index| &self.tasks[index].1);
        let mut waiting = self.tasks.iter().filter(|(_, it)| *it == TaskStatus::Waiting);
        let hindrance = |need: &String| match status_of(need)? {
            TaskStatus::Failed { .. } => Some(format!("it needs {need}, which failed")),
            TaskStatus::Skipped(_) => Some(format!("it needs {need}, which was skipped")),
            _ => None,
        };
        let skipped = waiting.clone().find_map(|(task, _)| {
            let why = task.needs.iter().find_map(hindrance).or_else(|| late.clone())?;
            Some(Next::Skip { task: task.id.clone(), why })
        });
        let is_met = |need| status_of(need) == Some(&TaskStatus::Done);
        let ready = waiting.find(|(task, _)| task.needs.iter().all(is_met));
        skipped.or(ready.map(|(task, _)| Next::Start(task.id.clone())))
    }

    fn end_step(&mut self, step: Step, result: Verdict, text: String) -> Result<()> {
        self.running = None;
        if result == Verdict::Unusable {
            self.refusals.push(text);
            if let Some(attempt) = self.attempt.as_mut().filter(|_| self.refusals.len() >= ASKINGS)
            {
                let why = format!("{} got no usable reply in {ASKINGS} tries", step.name());
                attempt.phase = Phase::Lost(why);
            }
            return Ok(());
        }
        self.refusals.clear();
        let (budgets, has_passed) = (self.settings.budgets, result == Verdict::Passed);
        match step {
            Step::Deliver if has_passed => self.delivered += 1,
            Step::Deliver => self.is_undelivered = true,
            _ if has_passed => self.attempt_mut()?.advance(step, text)?,
            _ => self.attempt_mut()?.set_back(step, text, &budgets),
        }
        Ok(())
    }

    fn interrupt(&mut self) {
        if let (Some(Step::Execute), Some(attempt)) = (self.running.take(), &mut self.attempt) {
            attempt.was_interrupted = true;
        }
    }

    fn saw(&mut self, checkpoint: Option<Id>) {
        let Some(checkpoint) = checkpoint else { return };
        self.span = Some((self.span.map_or(checkpoint, |(first, _)| first), checkpoint));
        self.attempt.iter_mut().for_each(|attempt| attempt.latest = checkpoint);
    }

    fn close(&mut self, task: &str, status: Option<TaskStatus>) -> Result<()> {
        let index = self.index_of(task)?;
        if let Some(status) = status {
            self.tasks[index].1 = status;
        }
        self.attempt = None;
        Ok(())
    }

    fn index_of(&self, id: &str) -> Result<usize> {
        self.tasks.iter().position(|(task, _)| task.id == id).context("it names an unknown task")
    }

    fn attempt_mut(&mut self) -> Result<&mut Attempt> {
        self.attempt.as_mut().context("no task is active")
    }
}

impl Attempt {
    fn new(index: usize, checkpoint: Id) -> Self {
        Self {
            index,
            phase: Phase::At(Step::Plan),
            checkpoint,
            latest: checkpoint,
            edits: Vec::new(),
            plan: None,
            setback: None,
            was_interrupted: false,
            revisions: 0,
            replans: 0,
        }
    }

    fn advance(&mut self, step: Step, text: String) -> Result<()> {
        self.phase = match step {
            Step::Plan => {
                self.plan = Some(text);
                Phase::At(Step::Execute)
            }
            Step::Execute => Phase::At(Step::Review),
            Step::Review => Phase::At(Step::Verify),
            Step::Verify => Phase::At(Step::Validate),
            Step::Validate => Phase::Passed,
            Step::Split | Step::Deliver => bail!("{} is no step of a task", step.name()),
        };
        self.was_interrupted = false;
        Ok(())
    }

    /// Work that is faulty is revised first. Work that misses the outcome is planned anew first.
    fn set_back(&mut self, step: Step, text: String, budgets: &Budgets) {
        let may_revise = self.revisions < budgets.revisions;
        self.phase = if self.replans < budgets.replans && (step == Step::Validate || !may_revise) {
            self.replans += 1;
            Phase::At(Step::Plan)
        } else if may_revise {
            self.revisions += 1;
            Phase::At(Step::Execute)
        } else {
            Phase::Lost(format!("{} failed, and no revision or new plan is left", step.name()))
        };
        (self.setback, self.was_interrupted) = (Some((step, text)), false);
    }
}
