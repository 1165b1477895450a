//! What a loop was asked to do: its flags and its tasks file. All of it goes on the record.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hotcell_policy::{lookalike_remedy, parse_duration};
use hotcell_text::{decode, escaped, escaped_path};
use serde::{Deserialize, Deserializer, Serialize};

use super::graph::{self, Task};

const FILE_VERSION: u32 = 1;
const LARGEST_FILE: u64 = 1 << 20;
/// The highest that a budget of tasks, revisions or new plans can be.
const HIGHEST_COUNT: u32 = 100;

/// All that a loop was asked to do. A resumed loop reads it from the record.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// What the whole loop is to achieve.
    pub outcome: Option<String>,
    /// The name of the agent that does the work.
    pub agent: String,
    /// Further arguments for the agent.
    pub arguments: Vec<String>,
    /// The flags that choose the policy.
    pub cell: CellChoice,
    /// How much the loop may do before it gives up.
    pub budgets: Budgets,
    /// The tasks. Without any, the agent splits the outcome.
    pub tasks: Vec<Task>,
    /// What runs once every task is done.
    pub deliver: Option<Delivery>,
}

/// The flags that choose the policy. Its files are read again for each cell.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CellChoice {
    /// The value of `--policy`.
    pub policy: Option<PathBuf>,
    /// The value of `--backend`.
    pub backend: Option<String>,
    /// The value of `--image`.
    pub image: Option<String>,
}

/// How much a loop may do before it gives up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budgets {
    /// The most tasks that the graph may have.
    pub tasks: u32,
    /// How often the work on one task may be revised.
    pub revisions: u32,
    /// How often one task may be planned anew.
    pub replans: u32,
    /// The time for one step.
    pub step_ms: u64,
    /// The time for the whole loop, through all its runs.
    pub run_ms: u64,
}

/// The `[deliver]` table: commands that run in a cell of their own once every task is done.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delivery {
    /// Shell lines.
    pub run: Vec<String>,
    /// Names of the policy's secrets. A tasks file can define none.
    #[serde(default)]
    pub secrets: Vec<String>,
}

/// The budgets that flags or a tasks file set. Each replaces one of the [`Budgets`].
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BudgetOverrides {
    /// Replaces [`Budgets::tasks`].
    #[serde(default, deserialize_with = "count")]
    pub tasks: Option<u32>,
    /// Replaces [`Budgets::revisions`].
    #[serde(default, deserialize_with = "count")]
    pub revisions: Option<u32>,
    /// Replaces [`Budgets::replans`].
    #[serde(default, deserialize_with = "count")]
    pub replans: Option<u32>,
    /// Replaces [`Budgets::step_ms`].
    #[serde(default, deserialize_with = "duration")]
    pub step_time: Option<Duration>,
    /// Replaces [`Budgets::run_ms`].
    #[serde(default, deserialize_with = "duration")]
    pub run_time: Option<Duration>,
}

/// The file that `--tasks` names. Flags win over what it sets.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TasksFile {
    #[serde(rename = "version")]
    _version: Option<u32>,
    /// What the whole loop is to achieve.
    pub outcome: Option<String>,
    /// The name of the agent.
    pub agent: Option<String>,
    /// The `[budgets]` table.
    #[serde(default)]
    pub budgets: BudgetOverrides,
    /// The `[[task]]` tables.
    #[serde(default, rename = "task")]
    pub tasks: Vec<Task>,
    /// The `[deliver]` table.
    pub deliver: Option<Delivery>,
}

impl Default for Budgets {
    fn default() -> Self {
        Self { tasks: 20, revisions: 2, replans: 1, step_ms: 15 * 60_000, run_ms: 2 * 3_600_000 }
    }
}

impl Budgets {
    /// Gives these budgets with the overrides laid over them.
    pub fn with(self, limits: BudgetOverrides) -> Self {
        let millis = |time: Duration| time.as_millis() as u64;
        Self {
            tasks: limits.tasks.unwrap_or(self.tasks),
            revisions: limits.revisions.unwrap_or(self.revisions),
            replans: limits.replans.unwrap_or(self.replans),
            step_ms: limits.step_time.map_or(self.step_ms, millis),
            run_ms: limits.run_time.map_or(self.run_ms, millis),
        }
    }
}

impl Settings {
    /// Refuses budgets, tasks and commands that no loop could work through.
    pub fn check(&self) -> Result<()> {
        let Budgets { tasks, revisions, replans, .. } = self.budgets;
        ensure!(tasks > 0, "the budget of tasks is 0");
        for (count, name) in [(tasks, "tasks"), (revisions, "revisions"), (replans, "new plans")] {
            ensure!(count <= HIGHEST_COUNT, "the budget of {name} is over {HIGHEST_COUNT}");
        }
        if let Some(outcome) = &self.outcome {
            graph::check_text(outcome).context("the outcome")?;
        }
        if !self.tasks.is_empty() || self.outcome.is_none() {
            graph::check(&self.tasks, tasks)?;
        }
        if let Some(Delivery { run, .. }) = &self.deliver {
            ensure!(!run.is_empty(), "[deliver] has no command to run");
            graph::check_commands(run).context("the commands of [deliver]")?;
        }
        Ok(())
    }

    /// Names the secrets that the delivery alone has.
    pub(crate) fn reserved(&self) -> &[String] {
        self.deliver.as_ref().map_or(&[], |delivery| &delivery.secrets)
    }
}

impl TasksFile {
    /// Reads and parses the file. An error names the line, and quotes none of it.
    pub fn read(path: &Path) -> Result<Self> {
        let (name, mut bytes) = (escaped_path(path), Vec::new());
        File::open(path)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(bytes.len() as u64 <= LARGEST_FILE, "{name} is over {} MiB", LARGEST_FILE >> 20);
        let text = decode(&bytes).with_context(|| format!("cannot read {name}"))?;
        // The parser's own report quotes the line, and the file may be a symlink to a private one.
        let blame = |error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.split('\n').count();
            let remedy = text.lines().nth(line - 1).and_then(lookalike_remedy).unwrap_or_default();
            anyhow!("{name}:{line}: {}{remedy}", escaped(error.message()))
        };
        let table: toml::Table = text.parse().map_err(blame)?;
        let version = table.get("version").and_then(toml::Value::as_integer).unwrap_or_default();
        ensure!(
            version <= FILE_VERSION.into(),
            "{name} is for a newer hotcell (version {version})"
        );
        toml::from_str(&text).map_err(blame)
    }
}

/// Reads a count which, as in a policy, may be in quotes.
fn count<'de, D: Deserializer<'de>>(source: D) -> Result<Option<u32>, D::Error> {
    let count = match toml::Value::deserialize(source)? {
        toml::Value::Integer(count) => count.try_into().ok(),
        toml::Value::String(text) => text.trim().parse().ok(),
        _ => None,
    };
    count.map(Some).ok_or_else(|| serde::de::Error::custom("expected a whole number, such as 2"))
}

fn duration<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Duration>, D::Error> {
    let cause = |error: anyhow::Error| error.to_string().replace('\n', ". ");
    let parsed = parse_duration(&String::deserialize(source)?);
    parsed.map(Some).map_err(|error| serde::de::Error::custom(cause(error)))
}
